//! `evenhand job`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use evenhand_scheduler::internal::span;
use evenhand_scheduler::{Cancelled, Job, Logs, Retried, State, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};

use super::client::Client;
use super::limit::Limit;
use super::watch;
use crate::flag_values::{past_moment, word};
use crate::output::{self, Column, printable, say};
use crate::programs::variables::{EXPLICIT, KEYS};

#[derive(Subcommand)]
pub enum Command {
    /// List jobs, newest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// The job that this key made
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show a job, with its attempts
    Show {
        id: String,
        /// Wait for it to end first
        #[arg(long)]
        wait: bool,
    },
    /// Say what a job is waiting for
    Why { id: String },
    /// Print a URL through which a browser follows a job, with no API key
    Watch(watch::Flags),
    /// Print a job's log
    Logs {
        id: String,
        /// Keep printing until the job ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Cancel jobs: by id, or with --all those that match a filter
    ///
    /// With --failure, it cancels the jobs that wait to be tried again after that error, and takes the failed ones out
    /// of the group. They stay failed.
    Cancel {
        #[arg(value_name = "ID", required_unless_present_any = ["all", "failure"])]
        ids: Vec<String>,
        #[command(flatten)]
        filter: Filter,
        /// Every job that matches
        #[arg(long, help_heading = EXPLICIT, conflicts_with = "ids")]
        all: bool,
    },
    /// Queue failed or cancelled jobs again: by id, or all that match a filter
    Retry {
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        filter: Filter,
        /// Every failed job
        #[arg(long, help_heading = EXPLICIT)]
        all: bool,
    },
}

#[derive(Args, Default, PartialEq, Serialize)]
pub struct Filter {
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// scheduled, queued, running, succeeded, failed or cancelled
    #[arg(long, value_parser = word::<State>)]
    state: Option<State>,
    /// Only those of this task
    #[arg(long)]
    task: Option<String>,
    /// Only those in this pool
    #[arg(long)]
    pool: Option<String>,
    /// Only those in this batch
    #[arg(long, value_name = "ID")]
    batch: Option<String>,
    /// Only this job's children
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Only those that take turns at this key
    #[arg(long, help_heading = KEYS)]
    key: Option<String>,
    /// Only those in this group of `evenhand failures`
    #[arg(long, value_name = "ID", help_heading = EXPLICIT)]
    failure: Option<String>,
    /// Only those with this error, such as timed_out
    #[arg(long, value_name = "CODE")]
    error_code: Option<String>,
    /// Only those that ended since then, or are live and were made since: a time, or a length such as 2h
    #[arg(long, value_name = "WHEN", value_parser = past_moment)]
    since: Option<Timestamp>,
    /// The same, for those before then
    #[arg(long, value_name = "WHEN", value_parser = past_moment)]
    until: Option<Timestamp>,
    /// Only running jobs that seem to get nowhere
    #[arg(long)]
    stuck: bool,
}

const COLUMNS: &[Column] = &[
    ("ID", "/id"),
    ("TENANT", "/tenant"),
    ("TASK", "/task"),
    ("STATE", "/state"),
    ("CREATED", "/created_at"),
    ("ERROR", "/error/code"),
];

fn describe(job: Job) -> String {
    let mut fields = json!(job);
    // These are shown as the JSON that they are.
    fields["payload"] = job.payload.map(|payload| payload.to_string()).into();
    fields["result"] = job.result.map(|result| result.to_string()).into();
    fields["stuck"] = job.stuck.then_some(true).into();
    fields["cancel_requested"] = job.cancel_requested.then_some(true).into();
    let attempts = fields["attempts"].take();
    let columns = [
        ("ATTEMPT", "/number"),
        ("WORKER", "/worker"),
        ("NAME", "/worker_name"),
        ("STARTED", "/started_at"),
        ("FINISHED", "/finished_at"),
        ("OUTCOME", "/outcome"),
        ("CPU MS", "/measured/cpu_ms"),
        ("PEAK RESIDENT BYTES", "/measured/peak_resident_bytes"),
        ("ERROR", "/error/message"),
        ("VERSION", "/version"),
    ];
    let attempts = attempts.as_array().map_or(&[][..], Vec::as_slice);
    format!("{}\n\n{}", output::fields(&fields), output::rows(attempts, "attempts yet", &columns))
}

fn explain(job: &Job) -> String {
    let state = job.state;
    match (&job.waiting, &job.error, job.attempts.last()) {
        (Some(waiting), ..) => {
            let until = waiting.until.map_or(String::new(), |until| format!(", until {until}"));
            let position = waiting
                .position
                .map_or(String::new(), |position| format!("\nIt is number {position} in its tenant's line"));
            let start = waiting.estimated_start.map_or(String::new(), |start| {
                format!(
                    ", and may start in {}",
                    span(start.since(std::time::SystemTime::now().into()).as_millis() as i64)
                )
            });
            format!("{state} ({}): {}{until}{position}{start}", waiting.reason, waiting.detail)
        }
        (_, Some(error), _) => format!("{state} ({}): {}", error.code, error.message),
        (.., Some(attempt)) if state == State::Running => {
            let stopping = if job.cancel_requested { ", and has been told to stop" } else { "" };
            format!("{state}: it started on worker {} at {}{stopping}", attempt.worker, attempt.started_at)
        }
        _ => format!("{state}: it waits for nothing"),
    }
}

async fn print_logs(client: &Client, id: &str, follow: bool) -> Result<()> {
    let (mut cursor, mut entries, mut truncated) = (None, Vec::new(), false);
    loop {
        let logs: Logs = client.get(&["jobs", id, "logs"]).param("cursor", cursor).send().await?.parse()?;
        let is_caught_up = logs.items.is_empty();
        truncated |= logs.truncated;
        if logs.truncated && !client.json {
            say("[truncated: the start of the log was dropped]")?;
        }
        for entry in logs.items {
            match (client.json, follow) {
                (false, _) => write!(std::io::stdout(), "{}", printable(&entry.text))?,
                (true, true) => say(&json!(entry).to_string())?,
                (true, false) => entries.push(entry),
            }
        }
        std::io::stdout().flush()?;
        cursor = logs.next_cursor;
        if cursor.is_none() || (is_caught_up && !follow) {
            break;
        } else if is_caught_up {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
    if client.json && !follow {
        say(&json!({"items": entries, "truncated": truncated}).to_string())
    } else {
        Ok(())
    }
}

async fn retry_matching(client: &Client, filter: &Filter) -> Result<()> {
    let (mut total, mut body) = (Retried::default(), json!(filter));
    loop {
        let step: Retried = client.post(&["jobs", "retry"]).body(&body).send().await?.parse()?;
        (total.retried, total.refused) = (total.retried + step.retried, total.refused + step.refused);
        total.first_refusal = total.first_refusal.or(step.first_refusal);
        let Some(cursor) = step.next_cursor else { break };
        body["cursor"] = Value::String(cursor);
    }
    say(&if client.json { json!(total).to_string() } else { format!("Retried {} job(s).", total.retried) })?;
    match total.first_refusal {
        Some(refusal) => bail!("{} job(s) were not retried; the first: {refusal}", total.refused),
        None => Ok(()),
    }
}

async fn cancel_matching(client: &Client, filter: &Filter) -> Result<()> {
    let (mut total, mut body) = (Cancelled::default(), json!(filter));
    loop {
        let step: Cancelled = client.post(&["jobs", "cancel"]).body(&body).send().await?.parse()?;
        (total.cancelled, total.dismissed) =
            (total.cancelled + step.cancelled, total.dismissed + step.dismissed);
        let Some(cursor) = step.next_cursor else { break };
        body["cursor"] = Value::String(cursor);
    }
    say(&match total.dismissed {
        _ if client.json => json!(total).to_string(),
        0 => format!("Cancelled {} job(s).", total.cancelled),
        dismissed => format!(
            "Cancelled {} job(s), and took {dismissed} failed job(s) out of the group.",
            total.cancelled
        ),
    })
}

async fn act_on_each(client: &Client, ids: &[String], action: &str) -> Result<()> {
    for id in ids {
        let reply = client.post(&["jobs", id, action]).send().await?;
        client.print(&reply, |job: Job| match job.cancel_requested {
            true => format!("{} has been told to stop", job.id),
            false => format!("{} is {}", job.id, job.state),
        })?;
    }
    Ok(())
}

pub async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::List { filter, idempotency_key, limit } => {
            let request = client.get(&["jobs"]).param("tenant", filter.tenant).param("state", filter.state);
            let request =
                request.param("task", filter.task).param("pool", filter.pool).param("batch", filter.batch);
            request
                .param("parent", filter.parent)
                .param("key", filter.key)
                .param("failure", filter.failure)
                .param("error_code", filter.error_code)
                .param("since", filter.since)
                .param("until", filter.until)
                .param("stuck", filter.stuck.then_some(true))
                .param("idempotency_key", idempotency_key)
                .list(limit.get(), "such jobs", COLUMNS)
                .await
        }
        Command::Show { id, wait: true } => client.print(&client.await_end("jobs", &id).await?, describe),
        Command::Show { id, .. } => client.print(&client.get(&["jobs", &id]).send().await?, describe),
        Command::Why { id } => client.print(&client.get(&["jobs", &id]).send().await?, |job| explain(&job)),
        Command::Logs { id, follow } => print_logs(client, &id, follow).await,
        Command::Watch(flags) => watch::run(client, "jobs", flags).await,
        Command::Cancel { ids, filter, .. } if ids.is_empty() => cancel_matching(client, &filter).await,
        Command::Cancel { ids, .. } => act_on_each(client, &ids, "cancel").await,
        Command::Retry { ids, .. } if !ids.is_empty() => act_on_each(client, &ids, "retry").await,
        Command::Retry { filter, all, .. } if all || filter != Filter::default() => {
            retry_matching(client, &filter).await
        }
        Command::Retry { .. } => bail!("say which jobs to retry: ids, a filter such as --tenant, or --all"),
    }
}
