//! The groups of failures, with a million failed jobs whose messages all differ.

use std::time::Duration;

use anyhow::Result;
use evenhand_scheduler::{
    Author, Change, FailureFilter, NewJob, Paging, PoolSettings, Scope, Settings, Store,
};
use evenhand_worker::{TaskError, Worker};
use tokio::task::JoinSet;

use crate::pages::time_pages;
use crate::rig::{Http, Rig, serve, submit_all, until};

const JOBS: usize = 1_000_000;
const TENANTS: usize = 200;
const TASKS: usize = 600;
const WORKERS: usize = 3;

/// In letters, since digits would be masked.
fn word(number: usize) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')).collect()
}

pub async fn run() -> Result<()> {
    let rig = Rig::start("everysec").await?;
    let (store, by) = (Store::connect(&rig.url).await?, Author::new("bench"));
    let (http, _upkeep) = (Http::serve(&store).await?, serve(&store, 0));
    store.set_plan("default", &Change::<Settings>::with(|plan| plan.breaker_failures = Some(0)), &by).await?;
    store
        .set_pool("default", &Change::<PoolSettings>::with(|pool| pool.retention_bytes = Some(8 << 30)), &by)
        .await?;
    let fail =
        async |number: usize, _| Err::<(), _>(TaskError::permanent(format!("no account {}", word(number))));
    let worker = |number: usize| {
        let worker = Worker::new(store.clone()).slots(256).drain(Duration::ZERO);
        let tasks = (number..TASKS).step_by(WORKERS).map(|task| format!("task-{task}"));
        tasks.fold(worker, |worker, task| worker.task(task, fail)).run(std::future::pending())
    };
    // Each tenant has three tasks of its own, so that the groups reach their bound.
    let job = |at: usize| {
        NewJob::new(format!("task-{}", at % TASKS)).tenant(format!("t{}", at % TENANTS)).payload(&at)
    };
    submit_all(&store, (0..JOBS).map(job).collect::<Result<Vec<_>, _>>()?).await?;
    let (began_s, mut working) = (rig.cpu_s().await?, JoinSet::from_iter((0..WORKERS).map(worker)));
    tokio::select! {
        done = until(async || Ok(store.pool("default").await?.counts.failed == JOBS as i64)) => done?,
        Some(ended) = working.join_next() => return Ok(ended??),
    }
    println!("\nFailing cost Redis {:.0} µs a job.", (rig.cpu_s().await? - began_s) * 1e6 / JOBS as f64);

    let (mut groups, mut cursor) = (Vec::new(), None);
    while groups.is_empty() || cursor.is_some() {
        let page =
            store.failures(&Scope::all(), &FailureFilter::default(), &Paging::new(100, cursor)).await?;
        groups.extend(page.items);
        cursor = page.next_cursor;
    }
    println!("{} jobs are in {} groups.", groups.iter().map(|group| group.count).sum::<u64>(), groups.len());
    let largest = format!("/failures/{}", groups[0].id);
    time_pages(&http, &["/", "/trouble", "/tenants/t0", &largest, "/v1/failures", "/metrics"]).await?;
    println!("The slowest Lua call: {}", rig.slowest_call().await?);
    Ok(())
}
