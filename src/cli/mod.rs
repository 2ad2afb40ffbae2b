//! `evenhand`: the command line.

mod access;
mod apply;
mod batch;
mod cell;
mod client;
mod demo;
mod dev;
mod doctor;
mod failures;
mod fleet;
mod job;
mod limit;
mod pool_list;
mod quota;
mod reload;
mod schedule;
mod setting_flags;
mod submit;
mod submit_file;
mod tenant;
mod top;
mod upgrade;
mod usage;
mod watch;
mod worker;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::client::Client;
use crate::output::say;
use crate::simulate;

/// A fair, multi-tenant job scheduler over Redis. Try `evenhand dev --demo`.
#[derive(Parser)]
#[command(name = "evenhand", version)]
pub struct Flags {
    /// The scheduler's address
    #[arg(long, global = true, default_value = "http://127.0.0.1:7420", help_heading = "Global")]
    url: String,
    /// The admin token, or an API key
    #[arg(long, global = true, help_heading = "Global")]
    token: Option<String>,
    /// Print JSON, and not tables
    #[arg(long, global = true, help_heading = "Global")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a private Redis, a scheduler and a worker, all in one
    Dev(dev::Flags),
    /// Submit a job, or a file of them
    Submit(submit::Flags),
    /// Watch who has the workers and who waits; q quits
    Top(top::Flags),
    /// Follow, cancel and retry jobs
    #[command(subcommand)]
    Job(job::Command),
    /// List failed jobs by cause, or show one cause with a traceback
    Failures(failures::Flags),
    /// Submit, follow and cancel batches
    #[command(subcommand)]
    Batch(batch::Command),
    /// Jobs that are made again and again
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// See, limit, quarantine, move and purge tenants
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// Settings that many tenants share
    #[command(subcommand)]
    Plan(tenant::PlanCommand),
    /// Outside limits that tenants share fairly
    #[command(subcommand)]
    Quota(quota::Command),
    /// Pools of workers, and their rules
    Pool(fleet::InCell<fleet::PoolCommand>),
    /// See, pause and resume tasks
    Task(fleet::InCell<fleet::TaskCommand>),
    /// See, cordon and drain workers
    #[command(subcommand)]
    Worker(worker::Command),
    /// See, add and remove cells, for when one Redis is not enough
    #[command(subcommand)]
    Cell(cell::Command),
    /// Make and revoke API keys
    #[command(subcommand)]
    Key(access::KeyCommand),
    /// Make the settings match a TOML file
    Apply(apply::Flags),
    /// Report usage by tenant, plan, day or task
    Usage(usage::Flags),
    /// Show who changed what, newest first
    Audit(access::AuditFlags),
    /// Check a live store and its Redis
    Doctor(doctor::Flags),
    /// Bring every cell to the newest data format, while it goes on working
    Upgrade(upgrade::Flags),
    /// Replay a trace of jobs under each fairness rule
    Simulate(simulate::Flags),
    /// Succeed if the scheduler and its Redis can take work
    Ready,
    /// Print the script that makes a shell complete these commands
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    DemoWorker(demo::WorkerFlags),
}

pub async fn run(flags: Flags) -> Result<()> {
    let client = || Client::new(&flags.url, flags.token.as_deref(), flags.json);
    match flags.command {
        Command::Dev(command) => dev::run(command).await,
        Command::Submit(command) => submit::run(&client()?, command).await,
        Command::Job(command) => job::run(&client()?, command).await,
        Command::Failures(command) => failures::run(&client()?, command).await,
        Command::Batch(command) => batch::run(&client()?, command).await,
        Command::Schedule(command) => schedule::run(&client()?, command).await,
        Command::Tenant(command) => tenant::run(&client()?, command).await,
        Command::Plan(command) => tenant::run_plan(&client()?, command).await,
        Command::Quota(command) => quota::run(&client()?, command).await,
        Command::Pool(command) => fleet::run_pool(&client()?, command).await,
        Command::Task(command) => fleet::run_task(&client()?, command).await,
        Command::Worker(command) => worker::run(&client()?, command).await,
        Command::Cell(command) => cell::run(&client()?, command).await,
        Command::Key(command) => access::run_key(&client()?, command).await,
        Command::Apply(command) => apply::run(&client()?, command).await,
        Command::Usage(command) => usage::run(&client()?, command).await,
        Command::Audit(command) => access::run_audit(&client()?, command).await,
        Command::Doctor(command) => doctor::run(command, flags.json).await,
        Command::Upgrade(command) => upgrade::run(command, flags.json).await,
        Command::Simulate(command) => simulate::run(command, flags.json).await,
        Command::Top(command) => top::run(&client()?, command).await,
        Command::Ready => {
            let client = client()?;
            client.print(&client.readiness().send().await?, |_: serde_json::Value| "ready".into())
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Flags::command(), "evenhand", &mut script);
            say(&String::from_utf8_lossy(&script))
        }
        Command::DemoWorker(command) => demo::run_worker(command).await,
    }
}
