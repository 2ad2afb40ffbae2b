//! Evenhand's HTTP API, as the `evenhand-scheduler` program serves it.
//!
//! The routes are what is promised. This crate's Rust items are a detail of that program.

mod allowances;
mod auth;
mod base_path;
mod cors;
mod dashboard;
mod extract;
mod openapi;
mod problem;
mod routes;
mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::serve::ListenerExt;
use evenhand_scheduler::{Cells, Error};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::auth::Gate;
use crate::problem::Problem;

/// How long requests that are under way get to finish at shutdown.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

/// What every route has at hand.
#[derive(Clone)]
struct App {
    cells: Cells,
    gate: Arc<Gate>,
    base_path: Arc<str>,
    /// Where browsers reach it, if that is not where its callers do.
    public_url: Option<Arc<str>>,
    /// Ends long polls and event streams.
    shutdown: CancellationToken,
}

/// The API on a listener.
pub struct Server {
    listener: TcpListener,
    cells: Cells,
    gate: Gate,
    base_path: String,
    public_url: Option<Arc<str>>,
    origins: Vec<String>,
}

impl Server {
    /// Without an admin token every caller is an admin, so the listener must then be on loopback.
    pub fn new(listener: TcpListener, cells: Cells, admin_token: Option<&str>) -> Result<Self, Error> {
        let address = listener.local_addr().map_err(|error| Error::Setup(error.to_string()))?;
        if admin_token.is_some_and(|token| token.trim().is_empty()) {
            return Err(Error::Setup("the admin token is empty".into()));
        } else if admin_token.is_none() && !address.ip().is_loopback() {
            let problem =
                format!("{address} can be reached from other machines, so it needs an --admin-token");
            return Err(Error::Setup(problem));
        }
        let gate = Gate::new(admin_token);
        Ok(Self { listener, cells, gate, base_path: String::new(), public_url: None, origins: Vec::new() })
    }

    /// Sets the path at which a proxy shows it, such as `/queue`.
    pub fn base_path(self, path: &str) -> Result<Self, Error> {
        Ok(Self { base_path: base_path::check(path)?, ..self })
    }

    /// Sets what watch URLs begin with, such as `https://example.com/queue`.
    pub fn public_url(self, url: Option<&str>) -> Result<Self, Error> {
        let is_plain = |url: &url::Url| {
            matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.fragment().is_none()
        };
        let check = |text: &str| {
            url::Url::parse(text).ok().filter(is_plain).map(|url| url.as_str().trim_end_matches('/').into())
        };
        let problem = || Error::Setup("the public URL must be like https://example.com/queue".into());
        Ok(Self { public_url: url.map(|url| check(url).ok_or_else(problem)).transpose()?, ..self })
    }

    /// Lets pages of these origins call it from a browser.
    pub fn cors_origins(self, origins: &[String]) -> Result<Self, Error> {
        Ok(Self {
            origins: origins.iter().map(|origin| cors::check(origin)).collect::<Result<_, _>>()?,
            ..self
        })
    }

    /// Serves, and sends webhooks, until `shutdown` is cancelled.
    pub async fn run(self, shutdown: CancellationToken) -> std::io::Result<()> {
        let webhooks =
            self.cells.for_each_cell("the sending of webhooks", |store| webhooks::deliver(store.fork()));
        let is_open = self.gate.is_open();
        let app = App {
            cells: self.cells.clone(),
            gate: Arc::new(self.gate),
            base_path: self.base_path.as_str().into(),
            public_url: self.public_url,
            shutdown: shutdown.clone(),
        };
        let (router, document) = routes::all().split_for_parts();
        let router = router
            .layer(axum::Extension(openapi::finish(document, &self.base_path)))
            .merge(dashboard::routes(&app))
            .fallback(async || {
                Problem::new(StatusCode::NOT_FOUND, "not_found", "no such route; see /openapi.json")
            })
            .method_not_allowed_fallback(async || {
                Problem::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "method_not_allowed",
                    "the route has no such method",
                )
            })
            .layer(axum::middleware::from_fn_with_state(app.clone(), auth::refuse_foreign_pages))
            .with_state(app);
        let router = cors::allow(router, self.origins, is_open);
        let listener = self.listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let serving = axum::serve(listener, base_path::mount(router, &self.base_path))
            .with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let patience = async {
            shutdown.cancelled().await;
            tokio::time::sleep(SHUTDOWN_PATIENCE).await;
        };
        tokio::select! { outcome = serving => outcome, () = patience => Ok(()), never = webhooks => match never {} }
    }
}
