//! Evenhand beside its peers, in alternating rounds on one Redis.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, Parser, ValueEnum};
use evenhand_scheduler::NewJob;
use futures_util::{TryStreamExt, stream};

use crate::queues::{Apalis, BULK, BullMq, Evenhand, Floor, Queue};
use crate::rig::{Rig, quantile, until};

const IN_FLIGHT: usize = 64;
const LATENCY_JOBS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Peer {
    Evenhand,
    /// Every job has a time-out
    EvenhandTimeout,
    /// Every job has metadata, and so leaves the fast path
    EvenhandMetadata,
    Bullmq,
    Apalis,
    /// With its locks and events off
    ApalisBare,
    Floor,
}

impl Peer {
    /// What Evenhand is given, but for the payload and the tenant.
    fn job(self) -> NewJob {
        let mut job = NewJob::new("noop");
        job.timeout_ms = (self == Self::EvenhandTimeout).then_some(60_000);
        job.metadata = (self == Self::EvenhandMetadata).then(|| [("source".into(), "bench".into())].into());
        job
    }
}

#[derive(Clone, Copy)]
pub enum Test {
    Drain,
    Singles,
    Latency,
}

#[derive(Args)]
pub struct Flags {
    #[arg(long, default_value_t = 50_000)]
    jobs: usize,
    /// Evenhand's; the others have no tenants
    #[arg(long, default_value_t = 100)]
    tenants: usize,
    #[arg(long, default_value_t = 256)]
    slots: usize,
    #[arg(long, default_value = "everysec", value_parser = ["everysec", "always"])]
    appendfsync: String,
    /// Redis's hash-max-listpack-value. A larger one makes BullMQ's jobs smaller and faster
    #[arg(long, default_value = "64")]
    listpack: String,
    /// How many bulk requests are under way at once
    #[arg(long, default_value_t = 4)]
    requests: usize,
    /// How many times each runs, in turn
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    #[arg(long, value_delimiter = ',', default_value = "evenhand,bullmq")]
    peers: Vec<Peer>,
}

impl Flags {
    pub fn of(words: &str) -> Self {
        #[derive(Parser)]
        struct Line {
            #[command(flatten)]
            flags: Flags,
        }
        Line::parse_from(["bench"].into_iter().chain(words.split_whitespace())).flags
    }
}

async fn drain(rig: &Rig, queue: impl Queue, flags: &Flags) -> Result<Vec<f64>> {
    let (jobs, memory_before, started) = (flags.jobs as f64, rig.memory().await?, Instant::now());
    let requests = stream::iter((0..flags.jobs).step_by(BULK).map(Ok));
    requests
        .try_for_each_concurrent(flags.requests, |from| queue.submit_bulk(from..flags.jobs.min(from + BULK)))
        .await?;
    let submit_rate = jobs / started.elapsed().as_secs_f64();
    queue.prepare().await?;
    let (bytes, cpu_before, started) =
        (rig.memory().await? - memory_before, rig.cpu_s().await?, Instant::now());
    let starts = Arc::new(AtomicUsize::new(0));
    let counter = starts.clone();
    let _working =
        queue.work(flags.slots, Arc::new(move || _ = counter.fetch_add(1, Ordering::Relaxed))).await?;
    // Asking Redis all along would cost some queues more than others.
    until(async || Ok(starts.load(Ordering::Relaxed) >= flags.jobs)).await?;
    until(async || Ok(queue.finished().await? >= flags.jobs)).await?;
    let drain_rate = jobs / started.elapsed().as_secs_f64();
    Ok(vec![drain_rate, (rig.cpu_s().await? - cpu_before) * 1e6 / jobs, submit_rate, bytes / jobs])
}

async fn singles(queue: impl Queue, flags: &Flags) -> Result<Vec<f64>> {
    let (numbers, started) = (stream::iter((0..flags.jobs).map(Ok)), Instant::now());
    numbers.try_for_each_concurrent(IN_FLIGHT, |number| queue.submit(number)).await?;
    Ok(vec![flags.jobs as f64 / started.elapsed().as_secs_f64()])
}

async fn latency(queue: impl Queue, flags: &Flags) -> Result<Vec<f64>> {
    let ((started, mut starts), mut waits) = (tokio::sync::mpsc::unbounded_channel(), Vec::new());
    let _working = queue.work(flags.slots, Arc::new(move || _ = started.send(Instant::now()))).await?;
    for number in 0..LATENCY_JOBS + flags.tenants {
        tokio::time::sleep(Duration::from_millis(5)).await;
        let asked = Instant::now();
        queue.submit(number).await?;
        waits.extend(starts.recv().await.map(|at| (at - asked).as_secs_f64() * 1e6));
    }
    // The first round makes the tenants, and warms everything up.
    Ok([0.5, 0.99].map(|part| quantile(waits[flags.tenants..].to_vec(), part)).into())
}

async fn measure(test: Test, rig: &Rig, queue: impl Queue, flags: &Flags) -> Result<Vec<f64>> {
    match test {
        Test::Drain => drain(rig, queue, flags).await,
        Test::Singles => singles(queue, flags).await,
        Test::Latency => latency(queue, flags).await,
    }
}

pub async fn run(test: Test, flags: Flags) -> Result<()> {
    let rig = &Rig::with(&flags.appendfsync, &flags.listpack).await?;
    let (flags, mut runs) = (&flags, vec![Vec::new(); flags.peers.len()]);
    for _ in 0..flags.rounds {
        for (peer, runs) in flags.peers.iter().zip(&mut runs) {
            runs.push(match peer {
                Peer::Evenhand | Peer::EvenhandTimeout | Peer::EvenhandMetadata => {
                    measure(test, rig, Evenhand::open(rig, flags.tenants, peer.job()).await?, flags).await
                }
                Peer::Bullmq => measure(test, rig, BullMq::open(rig).await?, flags).await,
                Peer::Apalis | Peer::ApalisBare => {
                    measure(test, rig, Apalis::open(rig, *peer != Peer::Apalis).await?, flags).await
                }
                Peer::Floor => measure(test, rig, Floor::open(rig).await?, flags).await,
            }?);
            rig.clear().await?;
        }
    }
    let headings: &[&str] = match test {
        Test::Drain => &["drained/s", "Redis µs a job", "bulk submitted/s", "bytes queued"],
        Test::Singles => &["submitted/s"],
        Test::Latency => &["start p50, µs", "start p99, µs"],
    };
    let Flags { jobs, tenants, slots, appendfsync, rounds, .. } = flags;
    let jobs = if matches!(test, Test::Latency) { LATENCY_JOBS } else { *jobs };
    println!(
        "\n{jobs} jobs, {tenants} tenants, {slots} slots, appendfsync {appendfsync}: medians of {rounds}, and ratios to BullMQ"
    );
    println!("{:<18}{}", "", headings.iter().map(|heading| format!("{heading:>20}")).collect::<String>());
    let median = |runs: &[Vec<f64>], at: usize| quantile(runs.iter().map(|run| run[at]), 0.5);
    let base = flags.peers.iter().position(|peer| *peer == Peer::Bullmq).map(|at| &runs[at]);
    for (peer, runs) in flags.peers.iter().zip(&runs) {
        let cell = |at| {
            let ratio =
                base.map_or(String::new(), |base| format!(" ({:.2}×)", median(runs, at) / median(base, at)));
            format!("{:>20}", format!("{:.0}{ratio}", median(runs, at)))
        };
        println!("{:<18}{}", format!("{peer:?}"), (0..headings.len()).map(cell).collect::<String>());
    }
    println!("Evenhand's slowest Lua call: {}", rig.slowest_call().await?);
    Ok(())
}
