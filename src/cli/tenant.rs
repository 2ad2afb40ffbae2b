//! `evenhand tenant` and `evenhand plan`.

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use evenhand_scheduler::{Page, Settings, Tenant};
use reqwest::Method;
use serde_json::{Value, json};

use super::client::Client;
use super::limit::Limit;
use super::setting_flags::{SettingFlags, Why};
use crate::output::{self, Column, printable};
use crate::programs::variables::EXPLICIT;

#[derive(Subcommand)]
pub enum Command {
    /// List tenants by name
    List {
        /// Only those whose names contain this
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show a tenant: its status, its limits, and how much of them it uses
    Show { name: String },
    /// Say what a tenant's jobs are waiting for
    Why { name: String },
    /// Make a tenant, or change its own settings
    Set {
        name: String,
        #[command(flatten)]
        settings: SettingFlags<Settings>,
    },
    /// Hold a tenant's work. Nothing is deleted, and its submissions are still accepted
    Quarantine {
        name: String,
        /// Why; the tenant can read it
        #[arg(long)]
        reason: String,
        /// Stop its running jobs too, and put them back in its queue
        #[arg(long)]
        stop_running: bool,
    },
    /// End a tenant's quarantine
    Release {
        name: String,
        #[command(flatten)]
        why: Why,
    },
    /// Move a tenant to another cell, while it goes on working, and wait until it is there
    Move {
        name: String,
        /// The cell that it is to live in
        #[arg(long, alias = "to", value_name = "NAME", help_heading = EXPLICIT)]
        cell: String,
        /// Only begin the move; the schedulers carry it through in any case
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        why: Why,
    },
    /// Delete a tenant, with its jobs, batches and keys. Its usage and the audit trail stay
    Purge {
        name: String,
        /// Do not ask first
        #[arg(long, help_heading = EXPLICIT)]
        yes: bool,
        #[command(flatten)]
        why: Why,
    },
}

#[derive(Subcommand)]
pub enum PlanCommand {
    /// List plans by name
    List(Limit),
    /// Show a plan
    Show { name: String },
    /// Make or change a plan. `default` is the plan of every tenant that names no other
    Set {
        name: String,
        #[command(flatten)]
        settings: SettingFlags<Settings>,
    },
}

const MOVE_POLL: std::time::Duration = std::time::Duration::from_millis(200);

const TENANT_COLUMNS: &[Column] = &[
    ("TENANT", "/name"),
    ("STATUS", "/status"),
    ("CELL", "/cell"),
    ("PLAN", "/plan"),
    ("WEIGHT", "/weight"),
    ("RUNNING", "/counts/running"),
    ("QUEUED", "/counts/queued"),
    ("SCHEDULED", "/counts/scheduled"),
    ("SUCCEEDED", "/counts/succeeded"),
    ("FAILED", "/counts/failed"),
];

const WAITING_COLUMNS: &[Column] =
    &[("JOBS", "/jobs"), ("TASK", "/task"), ("REASON", "/waiting/reason"), ("DETAIL", "/waiting/detail")];

const PLAN_COLUMNS: &[Column] = &[
    ("PLAN", "/name"),
    ("WEIGHT", "/weight"),
    ("FLOOR", "/floor"),
    ("LIMIT", "/limit"),
    ("BUDGET", "/budget"),
    ("OUTSTANDING", "/outstanding_cost"),
    ("ENFORCEMENT", "/enforcement"),
];

fn summary(tenant: Tenant) -> String {
    let (counts, waiting) = (tenant.counts, tenant.counts.queued + tenant.counts.scheduled);
    format!(
        "{} is {}, with {} job(s) running and {waiting} waiting.",
        tenant.name, tenant.status, counts.running
    )
}

fn confirm_purge(name: &str) -> Result<()> {
    ensure!(std::io::stdin().is_terminal(), "a purge cannot be undone; pass --yes to go ahead");
    eprint!("This deletes every job of {}, for good. Type its name to go ahead: ", printable(name));
    std::io::stderr().flush()?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(answer.trim() == name, "nothing was purged");
    Ok(())
}

pub async fn run(client: &Client, command: Command) -> Result<()> {
    let request = match command {
        Command::List { search, limit } => {
            return client
                .get(&["tenants"])
                .param("search", search)
                .list(limit.get(), "tenants", TENANT_COLUMNS)
                .await;
        }
        Command::Show { name } => return client.show(&client.get(&["tenants", &name]).send().await?),
        Command::Why { name } => {
            let reply = client.get(&["tenants", &name, "waiting"]).send().await?;
            return client.print(&reply, |page: Page<Value>| {
                output::rows(&page.items, "waiting jobs", WAITING_COLUMNS)
            });
        }
        Command::Set { name, settings } => return settings.send(client, &["tenants", &name], None).await,
        Command::Quarantine { name, reason, stop_running } => client
            .post(&["tenants", &name, "quarantine"])
            .body(&json!({"reason": reason, "stop_running": stop_running})),
        Command::Release { name, why } => {
            client.post(&["tenants", &name, "release"]).body(&json!({"reason": why.reason}))
        }
        Command::Move { name, cell, no_wait, why } => {
            let request =
                client.post(&["tenants", &name, "move"]).body(&json!({"cell": cell, "reason": why.reason}));
            let mut reply = request.send().await?;
            while !no_wait && reply.parse::<Tenant>()?.moving_to.is_some() {
                tokio::time::sleep(MOVE_POLL).await;
                reply = client
                    .get(&["tenants", &name])
                    .send()
                    .await
                    .context("the move goes on, and cannot be followed")?;
            }
            return client.print(&reply, |tenant: Tenant| match tenant.moving_to {
                Some(cell) => format!("{name} is moving from cell {} to {cell}.", tenant.cell),
                None => format!("{name} is in cell {}.", tenant.cell),
            });
        }
        Command::Purge { name, yes, why } => {
            if !yes {
                confirm_purge(&name)?;
            }
            client.request(Method::DELETE, &["tenants", &name]).param("reason", why.reason)
        }
    };
    client.print(&request.send().await?, summary)
}

pub async fn run_plan(client: &Client, command: PlanCommand) -> Result<()> {
    match command {
        PlanCommand::List(limit) => client.get(&["plans"]).list(limit.get(), "plans", PLAN_COLUMNS).await,
        PlanCommand::Show { name } => client.show(&client.get(&["plans", &name]).send().await?),
        PlanCommand::Set { name, settings } => settings.send(client, &["plans", &name], None).await,
    }
}
