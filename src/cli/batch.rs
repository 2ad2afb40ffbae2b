//! `evenhand batch`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use evenhand_scheduler::{Batch, NewBatch, State};

use super::client::{Client, Reply};
use super::limit::Limit;
use super::watch;
use crate::files;
use crate::flag_values::word;
use crate::output::{Column, progress_bar};

#[derive(Subcommand)]
pub enum Command {
    /// Submit the batch in a JSON file, or in - for standard input
    Submit {
        file: PathBuf,
        /// Whose batch it is, if the file does not say
        #[arg(long)]
        tenant: Option<String>,
        /// Makes a repeat of this command give the first batch
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
        /// Keep slots across each barrier for the jobs that come after it
        #[arg(long)]
        hold_slots: bool,
        /// A name for batches like it, under which a speed-up curve is fitted
        #[arg(long, value_name = "NAME")]
        profile: Option<String>,
        /// Wait for the end, and fail unless every job succeeds
        #[arg(long)]
        wait: bool,
    },
    /// List batches, newest first
    List {
        /// Only this tenant's
        #[arg(long)]
        tenant: Option<String>,
        /// scheduled, queued, running, succeeded, failed or cancelled
        #[arg(long, value_parser = word::<State>)]
        state: Option<State>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show a batch
    Show {
        id: String,
        /// Wait for it to end first
        #[arg(long)]
        wait: bool,
    },
    /// Print a URL through which a browser follows a batch, with no API key
    Watch(watch::Flags),
    /// List the results of one stage, in order
    Results {
        id: String,
        /// From 1 [default: the last]
        #[arg(long, value_name = "N")]
        stage: Option<u32>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Cancel a batch, with its queued and running jobs
    Cancel { id: String },
    /// Retry all of a batch's failed and cancelled jobs, with its stages in order
    Retry { id: String },
}

const COLUMNS: &[Column] = &[
    ("ID", "/id"),
    ("TENANT", "/tenant"),
    ("STATE", "/state"),
    ("JOBS", "/size"),
    ("SUCCEEDED", "/counts/succeeded"),
    ("FAILED", "/counts/failed"),
    ("CREATED", "/created_at"),
];

async fn follow(client: &Client, id: &str) -> Result<Reply> {
    let bar = progress_bar(0, "Waiting");
    loop {
        let reply = client.get(&["batches", id]).param("wait_ms", Some(500)).send().await?;
        let batch: Batch = reply.parse()?;
        if batch.state.is_final() {
            bar.finish_and_clear();
            return Ok(reply);
        }
        bar.set_length(batch.size);
        bar.set_position(batch.size.saturating_add_signed(-batch.counts.live()));
    }
}

pub async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Submit { file, tenant, idempotency_key, hold_slots, profile, wait } => {
            let text = files::text::read(&file)?;
            let mut batch =
                NewBatch::from_json(text.as_bytes()).with_context(|| file.display().to_string())?;
            batch.tenant = batch.tenant.or(tenant);
            (batch.hold_slots, batch.profile) =
                (hold_slots.then_some(true).or(batch.hold_slots), profile.or(batch.profile));
            batch.idempotency_key = idempotency_key.or(batch.idempotency_key);
            let reply = client.post(&["batches"]).body(&batch).send().await?;
            if !wait {
                return client.print(&reply, |batch: Batch| batch.id.to_string());
            }
            let reply = follow(client, &reply.parse::<Batch>()?.id.to_string()).await?;
            let batch: Batch = reply.parse()?;
            client.show(&reply)?;
            ensure!(batch.state == State::Succeeded, "batch {} ended as {}", batch.id, batch.state);
            Ok(())
        }
        Command::List { tenant, state, limit } => {
            client
                .get(&["batches"])
                .param("tenant", tenant)
                .param("state", state)
                .list(limit.get(), "batches", COLUMNS)
                .await
        }
        Command::Show { id, wait: true } => client.show(&follow(client, &id).await?),
        Command::Show { id, .. } => client.show(&client.get(&["batches", &id]).send().await?),
        Command::Results { id, stage, limit } => {
            let columns = [
                ("INDEX", "/index"),
                ("ID", "/id"),
                ("STATE", "/state"),
                ("RESULT", "/result"),
                ("ERROR", "/error/code"),
            ];
            client
                .get(&["batches", &id, "results"])
                .param("stage", stage)
                .list(limit.get(), "results", &columns)
                .await
        }
        Command::Watch(flags) => watch::run(client, "batches", flags).await,
        Command::Retry { id } => client.show(&client.post(&["batches", &id, "retry"]).send().await?),
        Command::Cancel { id } => client.show(&client.post(&["batches", &id, "cancel"]).send().await?),
    }
}
