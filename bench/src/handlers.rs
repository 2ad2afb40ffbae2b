//! Python and Node handlers that do nothing, beside Celery and dramatiq.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use evenhand_scheduler::{NewJob, Scope, Store};

use crate::programs::{Running, python, python_path};
use crate::rig::{Rig, all_jobs, quantile, serve, submit_all, until, wait_ms};
use crate::workload::Payload;

const JOBS: usize = 15_000;
const WAITING_JOBS: usize = 1000;
const ROUNDS: usize = 3;
/// As each one's docs advise for many short tasks. Neither stores results.
const CELERY: &str = "-m celery -A on_celery worker -c 2 --prefetch-multiplier 128 --without-gossip --without-mingle --without-heartbeat";
const DRAMATIQ: &str = "-m dramatiq on_dramatiq --processes 2 --threads 8";

/// Jobs a second, from a tenth of the backlog to nine tenths, which leaves out starting up.
async fn rate(mut left: impl AsyncFnMut() -> Result<usize>) -> Result<f64> {
    let mut marks = Vec::new();
    for most in [JOBS * 9 / 10, JOBS / 10] {
        until(async || Ok(left().await? <= most)).await?;
        marks.push((left().await?, Instant::now()));
    }
    Ok((marks[0].0 - marks[1].0) as f64 / (marks[1].1 - marks[0].1).as_secs_f64())
}

fn lambda_worker(rig: &Rig) -> Result<Running> {
    let task = format!("python=exec {} -m awslambdaric on_lambda.handler", python_path());
    Running::program("evenhand-worker", rig, &["--slots", "16", "--builtins", "--lambda", &task])
}

fn app_worker(rig: &Rig, command: &str, processes: &str, slots: &str) -> Result<Running> {
    Running::program("evenhand-worker", rig, &["--app", command, "--processes", processes, "--slots", slots])
}

fn python_app() -> String {
    format!("exec {} -m evenhand on_evenhand:app", python_path())
}

async fn evenhand(rig: &Rig, task: &str, worker: impl FnOnce() -> Result<Running>) -> Result<f64> {
    let (store, job) = (Store::connect(&rig.url).await?, NewJob::new(task).payload(&Payload::default())?);
    submit_all(&store, std::iter::repeat_n(job, JOBS)).await?;
    let _running = (serve(&store, 0), worker()?);
    let rate = rate(async || Ok(store.pool("default").await?.counts.live() as usize)).await;
    ensure!(store.pool("default").await?.counts.failed == 0, "the handler failed");
    rate
}

async fn peer(rig: &Rig, module: &str, worker: &str, count: &[&str]) -> Result<f64> {
    ensure!(python(rig, &format!("-m {module} {JOBS}")).status().await?.success(), "{module} cannot submit");
    let _running = Running::start(&mut python(rig, worker))?;
    rate(async || rig.command(count).await).await
}

/// The median time from submitting one job on an idle pool to having its result, in ms.
async fn round_trip(store: &Store, task: &str) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..500 {
        let asked = Instant::now();
        let id = store.submit(NewJob::new(task)).await?.id;
        store.wait(&Scope::all(), id, Duration::from_secs(60)).await?;
        times.push(asked.elapsed().as_secs_f64() * 1000.0);
    }
    Ok(quantile(times, 0.5))
}

/// Jobs that each wait a second, all at once in one process.
async fn waiting(rig: &Rig) -> Result<()> {
    let (store, job) = (Store::connect(&rig.url).await?, NewJob::new("wait").payload(&Payload::default())?);
    let worker = app_worker(rig, &python_app(), "1", &WAITING_JOBS.to_string())?;
    until(async || Ok(store.pool("default").await.is_ok_and(|pool| pool.slots > 0))).await?;
    let (began, mut most) = (Instant::now(), 0);
    submit_all(&store, std::iter::repeat_n(job, WAITING_JOBS)).await?;
    until(async || {
        let counts = store.pool("default").await?.counts;
        most = most.max(counts.running);
        Ok(counts.succeeded as usize == WAITING_JOBS)
    })
    .await?;
    let (seconds, megabytes) = (began.elapsed().as_secs_f64(), worker.peak_megabytes_of_children()?);
    println!(
        "{WAITING_JOBS} async jobs of 1 s: {most} at once, all ended in {seconds:.2} s, in a process of {megabytes:.0} MB."
    );
    Ok(())
}

/// Lambda handlers have an instance for each tenant, so tenants that come in turn cost starts.
async fn many_tenants(rig: &Rig) -> Result<()> {
    const JOBS: usize = 2000;
    for tenants in [1, 100, 500] {
        rig.clear().await?;
        let (store, _worker) = (Store::connect(&rig.url).await?, lambda_worker(rig)?);
        until(async || Ok(store.pool("default").await.is_ok_and(|pool| pool.slots > 0))).await?;
        submit_all(&store, (0..JOBS).map(|at| NewJob::new("python").tenant(format!("t{}", at % tenants))))
            .await?;
        until(async || Ok(store.pool("default").await?.counts.succeeded as usize == JOBS)).await?;
        let median_ms = quantile(all_jobs(&store).await?.iter().map(wait_ms), 0.5);
        println!(
            "{JOBS} Lambda jobs of {tenants} tenant(s), from cold: the median wait is {:.1} s.",
            median_ms / 1000.0
        );
    }
    Ok(())
}

pub async fn run() -> Result<()> {
    const NAMES: [&str; 7] = [
        "dramatiq, 2 processes of 8 threads",
        "Celery, 2 processes",
        "Python, 2 processes, 16 slots",
        "Python, 2 processes, 128 slots",
        "Python, async, 2 processes, 128 slots",
        "Node, 1 process, 128 slots",
        "Python, 16 warm Lambda handlers",
    ];
    const NODE: &str = "exec node ../../sdk/node/src/main.js ../node/on_evenhand.mjs";
    let (rig, mut rates, app) =
        (&Rig::start("everysec").await?, [const { Vec::new() }; NAMES.len()], python_app());
    for (at, _) in (0..ROUNDS).flat_map(|_| NAMES.iter().enumerate()) {
        rates[at].push(match at {
            0 => peer(rig, "on_dramatiq", DRAMATIQ, &["HLEN", "dramatiq:default.msgs"]).await?,
            1 => peer(rig, "on_celery", CELERY, &["LLEN", "celery"]).await?,
            2 => evenhand(rig, "nothing", || app_worker(rig, &app, "2", "16")).await?,
            3 => evenhand(rig, "nothing", || app_worker(rig, &app, "2", "128")).await?,
            4 => evenhand(rig, "nothing_async", || app_worker(rig, &app, "2", "128")).await?,
            5 => evenhand(rig, "nothing", || app_worker(rig, NODE, "1", "128")).await?,
            _ => evenhand(rig, "python", || lambda_worker(rig)).await?,
        });
        rig.clear().await?;
    }
    println!("\nHandlers, {JOBS} jobs: medians of {ROUNDS}, and ratios to dramatiq");
    let medians = rates.map(|rates| quantile(rates, 0.5));
    for (name, median) in NAMES.into_iter().zip(medians) {
        println!("{name:<40}{median:>8.0} jobs/s ({:.2}×)", median / medians[0]);
    }
    waiting(rig).await?;
    let (store, worker) = (Store::connect(&rig.url).await?, lambda_worker(rig)?);
    let (python, built_in) = (round_trip(&store, "python").await?, round_trip(&store, "noop").await?);
    println!(
        "Submit to result: {python:.2} ms warm, which is {:.2} ms more than a built-in task.",
        python - built_in
    );
    println!("Evenhand's slowest Lua call: {}", rig.slowest_call().await?);
    drop(worker);
    many_tenants(rig).await
}
