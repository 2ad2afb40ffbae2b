//! `evenhand-scheduler`: the HTTP API and the store's upkeep.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Parser};
use evenhand_api::Server;
use evenhand_scheduler::{Cells, Error};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::autoscale::SchedulerConfig;
use super::log_flags::LogFlags;
use super::redis_flags::HomeFlags;
use super::signals::shutdown_on_signal;

/// Serves Evenhand's HTTP API and dashboard, and does the store's upkeep. It keeps no state: run as many as you like.
#[derive(Parser)]
#[command(name = "evenhand-scheduler", version)]
pub struct Flags {
    #[command(flatten)]
    http: HttpFlags,
    /// A TOML file with the command that scales each pool
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    home: HomeFlags,
    #[command(flatten)]
    logs: LogFlags,
}

#[derive(Args)]
pub struct HttpFlags {
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: String,
    /// The token that may do everything. Without one, only loopback is served, and every caller is an admin
    #[arg(long, value_name = "TOKEN")]
    pub admin_token: Option<String>,
    /// The path at which a proxy shows it, such as /queue
    #[arg(long, value_name = "PATH")]
    base_path: Option<String>,
    /// Where browsers reach it, for watch URLs [default: the address that asked for the URL]
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Lets pages of this origin, such as https://app.example.com, use watch URLs and the API. Give it once for each
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    cors_origin: Vec<String>,
}

impl HttpFlags {
    /// Gives the server and its URL.
    pub async fn bind(&self, cells: Cells) -> Result<(Server, String)> {
        let listener = TcpListener::bind(&self.listen)
            .await
            .with_context(|| format!("cannot listen on {}", self.listen))?;
        let url = format!("http://{}", listener.local_addr()?);
        let server = Server::new(listener, cells, self.admin_token.as_deref())?;
        let server = server.public_url(self.public_url.as_deref())?.cors_origins(&self.cors_origin)?;
        Ok((server.base_path(self.base_path.as_deref().unwrap_or_default())?, url))
    }
}

/// False if Redis is away.
async fn check(cells: &Cells) -> Result<bool> {
    match cells.check().await {
        Err(error @ Error::Unavailable(_)) => {
            tracing::warn!("{error}; trying again");
            Ok(false)
        }
        outcome => Ok(outcome.map(|()| true)?),
    }
}

/// While Redis is away it answers 503, and checks Redis once it is there.
pub async fn serve(
    server: Server,
    cells: &Cells,
    mut is_checked: bool,
    shutdown: CancellationToken,
) -> Result<()> {
    let upkeep = async {
        while !is_checked {
            tokio::time::sleep(Duration::from_millis(250)).await;
            is_checked = check(cells).await?;
        }
        cells.run_upkeep().await;
        Ok(())
    };
    tokio::select! { outcome = server.run(shutdown) => Ok(outcome?), outcome = upkeep => outcome }
}

pub async fn run(flags: Flags) -> Result<()> {
    flags.logs.start()?;
    let config = flags.config.as_deref().map(SchedulerConfig::read).transpose()?.unwrap_or_default();
    let (shutdown, cells) = (shutdown_on_signal()?, flags.home.open()?);
    let (server, url) = flags.http.bind(cells.clone()).await?;
    let is_checked = check(&cells).await?;
    tracing::info!("listening on {url}");
    let scalers = config.autoscale.into_iter().map(|(pool, scaler)| scaler.run(cells.clone(), pool));
    let mut scalers: tokio::task::JoinSet<_> = scalers.collect();
    tokio::select! {
        outcome = serve(server, &cells, is_checked, shutdown) => outcome,
        Some(error) = scalers.join_next() => Err(error?),
    }
}
