//! `evenhand schedule`.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use evenhand_scheduler::{Job, Json, NewJob, NewSchedule, Overlap, Timestamp};
use reqwest::Method;

use super::client::{Client, Request};
use super::limit::Limit;
use super::submit;
use crate::flag_values::{millis, word};
use crate::output::{Column, printable, say};
use crate::programs::variables::TIMES;

#[derive(Subcommand)]
pub enum Command {
    /// List a tenant's schedules by name
    List {
        /// Whose they are
        #[arg(long, default_value = "default")]
        tenant: String,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show a schedule, with its next runs and its last outcome
    Show {
        #[command(flatten)]
        target: Target,
        /// Show the runs that follow this time, in RFC 3339
        #[arg(long, value_name = "TIME", help_heading = TIMES)]
        from: Option<Timestamp>,
    },
    /// Make a schedule or replace it
    Set(Box<Definition>),
    /// Make its job now
    Run(Target),
    /// Stop it making jobs
    Pause(Target),
    /// Let it go on, from its next tick
    Resume(Target),
    /// Delete it, and leave its jobs alone
    Delete(Target),
}

#[derive(Args)]
pub struct Target {
    name: String,
    /// Whose it is
    #[arg(long, default_value = "default")]
    tenant: String,
}

#[derive(Args)]
pub struct Definition {
    name: String,
    /// The task of its jobs
    task: String,
    /// Their payload, in JSON
    #[arg(allow_negative_numbers = true)]
    payload: Option<String>,
    /// Minute, hour, day, month and weekday, such as "30 2 * * *"; or @daily and the like
    #[arg(long, value_name = "EXPRESSION", required_unless_present = "every", help_heading = TIMES)]
    cron: Option<String>,
    /// The zone of --cron, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", help_heading = TIMES)]
    time_zone: Option<String>,
    /// The time between ticks, in place of --cron
    #[arg(long, value_name = "DURATION", value_parser = millis, help_heading = TIMES)]
    every: Option<u64>,
    /// What a tick does while the last job is live [default: skip]
    #[arg(long, value_name = "skip|queue|allow", value_parser = word::<Overlap>, help_heading = TIMES)]
    overlap: Option<Overlap>,
    /// How many of the latest missed ticks are made up [default: 1]
    #[arg(long, value_name = "N", help_heading = TIMES)]
    catch_up: Option<u64>,
    /// Put every tick off by a fixed time of its own, below this
    #[arg(long, value_name = "DURATION", value_parser = millis, help_heading = TIMES)]
    spread_over: Option<u64>,
    /// Make no jobs until it is resumed
    #[arg(long, help_heading = TIMES)]
    paused: bool,
    #[command(flatten)]
    options: submit::Options,
}

const COLUMNS: &[Column] = &[
    ("SCHEDULE", "/name"),
    ("TASK", "/job/task"),
    ("CRON", "/cron"),
    ("ZONE", "/time_zone"),
    ("EVERY MS", "/every_ms"),
    ("PAUSED", "/paused"),
    ("NEXT RUN", "/next_runs/0"),
    ("LAST TICK", "/last_tick/outcome"),
    ("LAST JOB", "/last_job_state"),
];

impl Target {
    fn request<'a>(&self, client: &'a Client, method: Method, action: Option<&str>) -> Request<'a> {
        let path = ["tenants", &self.tenant, "schedules", &self.name].into_iter().chain(action);
        client.request(method, &Vec::from_iter(path))
    }
}

async fn set(client: &Client, stated: Definition) -> Result<()> {
    let mut schedule = NewSchedule::default();
    schedule.job = NewJob::new(stated.task);
    schedule.job.payload =
        stated.payload.map(Json::from_text).transpose().context("the payload is not JSON")?;
    stated.options.fill(&mut schedule.job);
    (schedule.cron, schedule.time_zone, schedule.every_ms) = (stated.cron, stated.time_zone, stated.every);
    (schedule.overlap, schedule.catch_up) = (stated.overlap, stated.catch_up);
    (schedule.spread_ms, schedule.paused) = (stated.spread_over, Some(stated.paused));
    let target =
        Target { name: stated.name, tenant: schedule.job.tenant.take().unwrap_or_else(|| "default".into()) };
    client.show(&target.request(client, Method::PUT, None).body(&schedule).send().await?)
}

pub async fn run(client: &Client, command: Command) -> Result<()> {
    let post = |target: Target, action| target.request(client, Method::POST, Some(action));
    match command {
        Command::List { tenant, limit } => {
            client
                .get(&["tenants", &tenant, "schedules"])
                .list(limit.get(), &format!("schedules of tenant `{tenant}`"), COLUMNS)
                .await
        }
        Command::Show { target, from } => {
            client.show(&target.request(client, Method::GET, None).param("from", from).send().await?)
        }
        Command::Set(stated) => set(client, *stated).await,
        Command::Run(target) => {
            client.print(&post(target, "run").send().await?, |job: Job| job.id.to_string())
        }
        Command::Pause(target) => client.show(&post(target, "pause").send().await?),
        Command::Resume(target) => client.show(&post(target, "resume").send().await?),
        Command::Delete(target) => {
            target.request(client, Method::DELETE, None).send().await?;
            say(&if client.json {
                "{}".into()
            } else {
                format!("Schedule {} is deleted.", printable(&target.name))
            })
        }
    }
}
