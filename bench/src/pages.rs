//! The dashboard's pages and the metrics, with 8,000 tenants and a million jobs, while 256 slots work.

use std::time::Instant;

use anyhow::Result;
use evenhand_scheduler::{Json, NewBatch, NewJob, Stage, Store};

use crate::rig::{Http, Rig, quantile, serve, sleeper, submit_all, until};

const TENANTS: usize = 8000;
const JOBS: usize = 1_000_000;
const READS: usize = 20;

pub async fn time_pages(http: &Http, paths: &[&str]) -> Result<()> {
    println!("The median and the longest of {READS} reads, in ms:");
    for path in paths {
        let mut times = Vec::new();
        for _ in 0..READS {
            let asked = Instant::now();
            http.get(path).await?;
            times.push(asked.elapsed().as_secs_f64() * 1000.0);
        }
        println!("{path:<48}{:>7.1}{:>7.1}", quantile(times.clone(), 0.5), quantile(times, 1.0));
    }
    Ok(())
}

pub async fn run() -> Result<()> {
    let rig = Rig::start("everysec").await?;
    let store = Store::connect(&rig.url).await?;
    let (http, _upkeep) = (Http::serve(&store).await?, serve(&store, 0));
    submit_all(&store, (0..2000).map(|at| NewJob::new("fail").tenant(format!("t{at}")).max_attempts(1)))
        .await?;
    // One tenant has half of the jobs.
    let tenant = |at: usize| format!("t{}", if at < JOBS / 2 { at % TENANTS } else { 0 });
    submit_all(&store, (0..JOBS).map(|at| sleeper(&tenant(at), 200))).await?;
    let batch =
        store.submit_batch(&NewBatch::new("t1", [Stage::repeat("noop", 5000, Json::null())])).await?.id;
    let (job, _working) = (store.submit(sleeper("t0", 200)).await?.id, serve(&store, 256));
    until(async || Ok(store.activity("default").await?.samples.iter().any(|sample| sample.used > 100.0)))
        .await?;
    let paths = [
        "/",
        "/tenants",
        "/tenants?search=7999",
        "/tenants/t0",
        "/jobs",
        "/jobs?state=running",
        "/jobs?state=succeeded",
        "/jobs?task=none",
        &format!("/jobs/{job}"),
        "/batches",
        &format!("/batches/{batch}"),
        "/trouble",
        "/trouble?task=none",
        "/workers",
        "/audit",
        "/metrics",
    ];
    println!("\n{TENANTS} tenants and {JOBS} jobs.");
    time_pages(&http, &paths).await?;
    let metrics = String::from_utf8(http.get("/metrics").await?)?;
    println!("The metrics have {} series.", metrics.lines().filter(|line| !line.starts_with('#')).count());
    println!("The slowest Lua call: {}", rig.slowest_call().await?);
    Ok(())
}
