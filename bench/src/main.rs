//! Evenhand's benchmarks. Each starts a Redis of its own on loopback, and prints what it measured.

mod batches;
mod cells;
mod compare;
mod failures;
mod fairness;
mod footprint;
mod handlers;
mod keys;
mod neighbour;
mod neighbours;
mod options;
mod pages;
mod placement;
mod programs;
mod queues;
mod quotas;
mod recovery;
mod rig;
mod schedules;
mod waiting;
mod workload;

use anyhow::Result;
use clap::Parser;

use self::compare::{Flags, Test};

#[derive(Parser)]
enum Command {
    /// Every comparison with peers
    Peers,
    /// Submit a backlog of no-op jobs in bulk, and drain it
    Drain(Flags),
    /// Submit jobs one by one, 64 at a time
    Singles(Flags),
    /// The time from submitting a job on an idle pool to its start
    Latency(Flags),
    /// What Redis spends on jobs of 20 to 80 ms that come one at a time, 400 a second
    Trickle(Flags),
    /// What each option of a job or a plan adds to an everyday job's cost
    Options(options::Flags),
    /// Python and Node handlers beside Celery and dramatiq
    #[command(alias = "python")]
    Handlers,
    /// The programs' memory, the cost of idle workers, and what commands leave behind
    Footprint,
    /// Four backlogged tenants' shares of time, and a newcomer's wait behind a flood
    Fairness,
    /// Keys beside one that has a million jobs, and what a million keys leave behind
    Keys,
    /// Four tenants and a rate-limited service, with a quota and without
    Quotas,
    /// Gathers of up to 50,000 children, and what 100,000 sleeping jobs cost
    Waiting,
    /// 100,000 schedules that are due at one moment, beside a quiet tenant
    Schedules,
    /// How soon a killed worker's job starts again
    Recovery,
    /// 8,000 quiet tenants beside a burst; then cancelling and quarantining a burst
    Neighbour,
    /// A quiet tenant beside each kind of heavy one, and beside all of them together
    Neighbours(neighbours::Flags),
    /// The dashboard and the metrics, with 8,000 tenants and a million jobs
    Pages,
    /// The groups of failures, with a million failed jobs whose messages all differ
    Failures,
    /// How soon preemption gives a floor back, and placement on 500 workers
    Placement,
    /// Each way to finish batches sooner, beside its baseline and its paper's figure
    Batches,
    /// What a job costs Redis with one cell and with six
    Cells,
    #[command(hide = true)]
    Victim { url: String },
}

const COMPARISONS: [(Test, &str); 11] = [
    (Test::Drain, ""),
    (Test::Drain, "--workers 8 --slots 8"),
    (Test::Trickle, "--workers 8 --slots 8 --jobs 4000"),
    (Test::Singles, ""),
    (Test::Latency, "--jobs 1000"),
    (Test::Drain, "--appendfsync always"),
    (Test::Drain, "--tenants 8000"),
    (Test::Drain, "--workers 1 --slots 8 --jobs 20000"),
    (Test::Drain, "--jobs 500000 --rounds 1"),
    (Test::Drain, "--kind bare --tenants 100 --peers evenhand,bullmq,apalis,apalis-bare,floor"),
    (Test::Drain, "--kind bare --tenants 100 --listpack 1024"),
];

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Peers => {
            for (test, flags) in COMPARISONS {
                compare::run(test, Flags::of(flags)).await?;
            }
            handlers::run().await
        }
        Command::Drain(flags) => compare::run(Test::Drain, flags).await,
        Command::Singles(flags) => compare::run(Test::Singles, flags).await,
        Command::Latency(flags) => compare::run(Test::Latency, flags).await,
        Command::Trickle(flags) => compare::run(Test::Trickle, flags).await,
        Command::Options(flags) => options::run(flags).await,
        Command::Handlers => handlers::run().await,
        Command::Footprint => footprint::run().await,
        Command::Fairness => fairness::run().await,
        Command::Keys => keys::run().await,
        Command::Quotas => quotas::run().await,
        Command::Waiting => waiting::run().await,
        Command::Schedules => schedules::run().await,
        Command::Recovery => recovery::run().await,
        Command::Neighbour => neighbour::run().await,
        Command::Neighbours(flags) => neighbours::run(flags).await,
        Command::Placement => placement::run().await,
        Command::Batches => batches::run().await,
        Command::Cells => cells::run().await,
        Command::Failures => failures::run().await,
        Command::Pages => pages::run().await,
        Command::Victim { url } => recovery::victim(&url).await,
    }
}
