//! `evenhand pool` and `task`.

use anyhow::Result;
use clap::{Args, Subcommand};
use evenhand_scheduler::{Booking, NewBooking, Page, Pool, PoolSettings, Timestamp};
use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Client, Reply};
use super::limit::Limit;
use super::pool_list::all_pools;
use super::setting_flags::{SettingFlags, Why};
use crate::flag_values::{amount, millis, moment};
use crate::output::{self, Column};

#[derive(Args)]
pub struct InCell<C: Subcommand> {
    /// Only in this cell [default: in all; for `demand`, in the home]
    #[arg(long, global = true, value_name = "NAME")]
    cell: Option<String>,
    #[command(subcommand)]
    command: C,
}

#[derive(Subcommand)]
pub enum PoolCommand {
    /// List pools by name
    List(Limit),
    /// Show a pool
    Show(PoolName),
    /// Show a pool's demand, and the workers that it should have
    Demand(PoolName),
    /// Make or change a pool
    Set {
        name: String,
        #[command(flatten)]
        settings: SettingFlags<PoolSettings>,
    },
    /// Delete a pool that has no workers, jobs or bookings
    Delete(PoolAction),
    /// Start no more jobs in a pool. Submissions are still accepted
    Pause(PoolAction),
    /// Let a paused pool go on
    Resume(PoolAction),
    /// Book a window of capacity for a tenant, and print the booking's id
    Book(Book),
    /// Cancel a booking
    Unbook {
        name: String,
        id: String,
        #[command(flatten)]
        why: Why,
    },
}

#[derive(Args)]
pub struct Book {
    name: String,
    /// Whom it is for
    #[arg(long)]
    tenant: String,
    /// When it begins: a time in RFC 3339, or a duration from now
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Timestamp,
    /// When it ends, likewise
    #[arg(long, value_name = "TIME", value_parser = moment)]
    to: Timestamp,
    /// How many slots
    #[arg(long, value_name = "N")]
    slots: u64,
    /// A resource besides those
    #[arg(long, value_name = "NAME=AMOUNT", value_parser = amount)]
    resource: Vec<(String, f64)>,
    /// For this long beforehand, no job starts that might still hold the capacity [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = millis)]
    lead: Option<u64>,
    #[command(flatten)]
    why: Why,
}

#[derive(Args)]
pub struct PoolName {
    #[arg(default_value = "default")]
    name: String,
}

#[derive(Args)]
pub struct PoolAction {
    name: String,
    #[command(flatten)]
    why: Why,
}

#[derive(Subcommand)]
pub enum TaskCommand {
    /// List the tasks that workers offer, and those that are paused
    List,
    /// Start no more jobs of a task. Submissions are still accepted, and tenants can read the reason
    Pause(TaskPause),
    /// Let a paused task go on
    Resume(TaskPause),
}

#[derive(Args)]
pub struct TaskPause {
    task: String,
    /// The pool in which to do it
    #[arg(long, default_value = "default")]
    pool: String,
    #[command(flatten)]
    why: Why,
}

const POOL_COLUMNS: &[Column] = &[
    ("POOL", "/name"),
    ("CELL", "/cell"),
    ("FAIRNESS", "/fairness"),
    ("PAUSED", "/paused"),
    ("WORKERS", "/workers"),
    ("SLOTS", "/slots"),
    ("RUNNING", "/counts/running"),
    ("QUEUED", "/counts/queued"),
    ("WARNINGS", "/warnings"),
];

const TASK_COLUMNS: &[Column] = &[
    ("POOL", "/pool"),
    ("CELL", "/cell"),
    ("TASK", "/name"),
    ("WORKERS", "/workers"),
    ("PAUSED", "/paused/reason"),
];

async fn set_paused(
    client: &Client,
    path: &[&str],
    cell: Option<String>,
    paused: bool,
    why: Why,
) -> Result<()> {
    let request = client
        .request(Method::PATCH, path)
        .param("cell", cell)
        .param("reason", why.reason)
        .body(&json!({"paused": paused}));
    let name = path.last().copied().unwrap_or_default();
    client.print(&request.send().await?, |pool: Pool| {
        let is_unserved =
            path.len() > 2 && !pool.tasks.iter().any(|task| task.name == name && task.workers > 0);
        let warning =
            if is_unserved { " No live worker of this pool offers it; is the name right?" } else { "" };
        format!("{name} is {}.{warning}", if paused { "paused" } else { "running" })
    })
}

pub async fn run_pool(client: &Client, InCell { cell, command }: InCell<PoolCommand>) -> Result<()> {
    let pauses = matches!(command, PoolCommand::Pause(_));
    match command {
        PoolCommand::List(_) if cell.is_some() => {
            let reply = Reply(json!(Page::whole(all_pools(client, cell.as_deref()).await?)).to_string());
            client.print(&reply, |page: Page<Value>| output::rows(&page.items, "pools", POOL_COLUMNS))
        }
        PoolCommand::List(limit) => client.get(&["pools"]).list(limit.get(), "pools", POOL_COLUMNS).await,
        PoolCommand::Show(PoolName { name }) => {
            client.show(&client.get(&["pools", &name]).param("cell", cell).send().await?)
        }
        PoolCommand::Demand(PoolName { name }) => {
            client.show(&client.get(&["pools", &name, "demand"]).param("cell", cell).send().await?)
        }
        PoolCommand::Book(Book { name, tenant, from, to, slots, resource, lead, why }) => {
            let mut booking = NewBooking::new(tenant, from, to, slots);
            (booking.resources, booking.lead_ms) = (Some(resource.into_iter().collect()), lead);
            let request =
                client.post(&["pools", &name, "bookings"]).param("cell", cell).param("reason", why.reason);
            client.print(&request.body(&booking).send().await?, |booking: Booking| booking.id.to_string())
        }
        PoolCommand::Delete(PoolAction { name, why }) => {
            let request = client.request(Method::DELETE, &["pools", &name]).param("cell", cell);
            request.param("reason", why.reason).send().await?;
            client
                .print(&Reply(json!({"deleted": name}).to_string()), |_: Value| format!("{name} is deleted."))
        }
        PoolCommand::Unbook { name, id, why } => {
            let request =
                client.request(Method::DELETE, &["pools", &name, "bookings", &id]).param("cell", cell);
            client.print(&request.param("reason", why.reason).send().await?, |_: Value| {
                "The booking is cancelled.".into()
            })
        }
        PoolCommand::Set { name, settings } => settings.send(client, &["pools", &name], cell).await,
        PoolCommand::Pause(PoolAction { name, why }) | PoolCommand::Resume(PoolAction { name, why }) => {
            // A change would make the pool, if its name were mistyped.
            client.get(&["pools", &name]).param("cell", cell.as_ref()).send().await?;
            set_paused(client, &["pools", &name], cell, pauses, why).await
        }
    }
}

pub async fn run_task(client: &Client, InCell { cell, command }: InCell<TaskCommand>) -> Result<()> {
    let pauses = matches!(command, TaskCommand::Pause(_));
    match command {
        TaskCommand::List => {
            let pools = all_pools(client, cell.as_deref()).await?;
            let tasks = pools.iter().flat_map(|pool| pool.tasks.iter().map(move |task| (pool, task)));
            let row = |(pool, task): (&Pool, &evenhand_scheduler::Task)| json!({"pool": pool.name, "cell": pool.cell, "name": task.name, "workers": task.workers, "paused": task.paused});
            let reply = Reply(json!(Page::whole(tasks.map(row).collect())).to_string());
            client.print(&reply, |page: Page<Value>| output::rows(&page.items, "tasks", TASK_COLUMNS))
        }
        TaskCommand::Pause(TaskPause { task, pool, why })
        | TaskCommand::Resume(TaskPause { task, pool, why }) => {
            set_paused(client, &["pools", &pool, "tasks", &task], cell, pauses, why).await
        }
    }
}
