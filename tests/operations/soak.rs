//! Two schedulers and four workers under load, with a random fault every few seconds. The jobs are everyday ones,
//! some with keys, quotas and waits, beside schedules. `SOAK_JOBS` sets its size.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::support::process::{SCHEDULER, WORKER};
use crate::support::redis_server::free_port;
use crate::support::*;

const BULK: usize = 250;
/// How far the producer may run ahead of the jobs that have been seen to end.
const BACKLOG: usize = 4000;
/// A long run keeps ended jobs for a time. A limit in bytes would take the largest tenant's before they were checked.
const LONG_RUN: usize = 100_000;
const KEPT_MS: u64 = 45_000;
const PARENT_EVERY: usize = 200;
const SETTINGS: [&str; 4] = ["--appendfsync", "always", "--repl-diskless-sync-delay", "0"];
const PARENT: &str = r#"parent=if [ ! -e "$EVENHAND_CHECKPOINT" ]; then echo 1 >"$EVENHAND_CHECKPOINT"; echo '{"wait_ms": 50}'
elif [ ! -s "$EVENHAND_RESULTS" ]; then
  printf '{"children": [{"task": "noop", "idempotency_key": "%s", "max_lost": 1000}], "wait": "children"}\n' $EVENHAND_JOB_ID
fi >"$EVENHAND_CONTROL""#;

fn start(args: &[String]) -> Process {
    Process::start(&args[0], &args[1..].iter().map(String::as_str).collect::<Vec<_>>())
}

fn numbered(number: usize) -> Value {
    let tenant = 1000f64.powf(fastrand::Rng::with_seed(number as u64).f64()) as u64;
    json!({
        "task": if number.is_multiple_of(PARENT_EVERY) { "parent" } else { "sleep" },
        "tenant": format!("t{tenant}"),
        "payload": {"ms": number % 10, "number": number, "text": "x".repeat(2000)},
        "metadata": {"user": number.to_string(), "source": "soak"},
        "priority": (["high", "normal", "low"][number % 3]),
        "idempotency_key": number.to_string(),
        "timeout_ms": 600_000,
        "max_lost": 1000,
        "key": (number % 10 == 1).then(|| (number % 70).to_string()),
        "quota": (number % 10 == 2).then_some("calls"),
    })
}

/// Waits for an acknowledged job, and gives whether it ran more than it asked to.
async fn check(store: &Store, number: usize, id: Id) -> bool {
    let job = store.wait(&all(), id, 4 * PATIENCE).await.unwrap();
    let count = |outcome: &str| outcomes(&job).iter().filter(|other| *other == outcome).count();
    assert!(
        job.state == State::Succeeded && count("succeeded") == 1,
        "{number}: {:?}",
        (job.state, &job.waiting, &job.error)
    );
    assert_eq!(
        (job.idempotency_key.clone(), job.children),
        (Some(number.to_string()), (job.task == "parent").then_some(1))
    );
    job.attempts.len() > 1 + count("suspended")
}

/// Submits by either scheduler until every job has been acknowledged and has ended. It gives how many ran again.
async fn produce(apis: &[Api], store: &Store, total: usize) -> usize {
    let (mut unchecked, mut sent, mut repeats) = (VecDeque::new(), 0, 0);
    for api in apis.iter().cycle() {
        if unchecked.len() >= BACKLOG || sent == total {
            let oldest =
                unchecked.drain(..BULK.min(unchecked.len())).map(|(number, id)| check(store, number, id));
            match &join_all(oldest).await[..] {
                [] => break,
                checked => repeats += checked.iter().filter(|has_run_again| **has_run_again).count(),
            }
            continue;
        }
        let body = json!({"jobs": Vec::from_iter((sent..total.min(sent + BULK)).map(numbered))});
        let request =
            api.request("POST", "/v1/jobs/bulk").timeout(Duration::from_secs(4)).body(body.to_string());
        let items =
            Api::try_send(request).await.map(|answer| answer.json["items"].clone()).unwrap_or_default();
        for id in items.as_array().into_iter().flatten().map_while(|item| item["id"].as_str()?.parse().ok()) {
            unchecked.push_back((sent, id));
            sent += 1;
        }
        sleep(Duration::from_millis(5)).await;
    }
    repeats
}

struct Victims {
    redis: RedisServer,
    replica: RedisServer,
    commands: Vec<Vec<String>>,
    processes: Vec<Process>,
}

impl Victims {
    async fn harm(&mut self, random: &mut fastrand::Rng, faults: &Mutex<Vec<String>>) {
        let is_first = faults.lock().unwrap().is_empty();
        let (target, freezes) = if is_first { (7, false) } else { (random.usize(..8), random.bool()) };
        let fault = format!(
            "{} {}",
            if freezes { "freeze" } else { "kill" },
            ["scheduler", "worker", "worker", "Redis"][target / 2]
        );
        faults.lock().unwrap().push(if target == 7 && !freezes { "failover".into() } else { fault });
        if freezes {
            let process = self.processes.get(target).unwrap_or(&self.redis.process);
            process.signal(Signal::STOP);
            sleep(Duration::from_millis(random.u64(500..3000))).await;
            process.signal(Signal::CONT);
        } else if target < self.processes.len() {
            self.processes[target].kill();
            self.processes[target] = start(&self.commands[target]);
        } else {
            if target == 7 {
                let heir = std::mem::replace(&mut self.replica, RedisServer::start(&SETTINGS).await);
                self.redis.fail_over_to(heir).await;
            } else {
                self.redis.restart().await;
            }
            self.replica.follow(&self.redis).await;
        }
    }
}

/// A failover may undo an ending that had not been acknowledged, and whose event had been read.
async fn watch_endings(mut events: EventStream, faults: &Mutex<Vec<String>>) {
    let mut ended = HashMap::new();
    loop {
        if let Ok(Notice::Event { event, .. }) = events.next().await
            && event.state.is_final()
        {
            let faults = faults.lock().unwrap();
            let may_repeat =
                |since: usize| faults[since.saturating_sub(1)..].iter().any(|fault| fault == "failover");
            assert!(ended.insert(event.id, faults.len()).is_none_or(may_repeat), "{} ended twice", event.id);
        }
    }
}

/// The times of the schedule's jobs that are still kept.
async fn kept_ticks(store: &Store) -> Vec<i64> {
    let mut filter = JobFilter::default();
    filter.tenant = Some("clock".into());
    all_jobs(store, &filter).await.iter().map(|job| job.scheduled_for.unwrap().as_millis()).collect()
}

#[tokio::test]
async fn no_acknowledged_job_is_lost_or_ends_twice() {
    let total = number_from_env("SOAK_JOBS", 10_000) as usize;
    let (redis, replica) = (RedisServer::start(&SETTINGS).await, RedisServer::start(&SETTINGS).await);
    replica.follow(&redis).await;
    let (store, addresses) = (
        fleet::patient_store(&redis.url),
        [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}")),
    );
    let pool = json!({"lease_ms": 1500, "retention_ms": (total > LONG_RUN).then_some(KEPT_MS)});
    store.set_pool("default", &change(pool), &by()).await.unwrap();
    let quota = json!({"rates": {"requests": {"per_second": 1000, "burst": 100}}, "concurrency": 50});
    store.set_quota("calls", &change(quota), &by()).await.unwrap();
    let each_second = schedule(
        json!({"every_ms": 1000, "overlap": "allow", "catch_up": 1000, "job": {"task": "noop", "max_lost": 1000}}),
    );
    let first_tick =
        store.put_schedule("clock", "tick", &each_second).await.unwrap().next_runs[0].as_millis();

    let flags = ["--redis-url", &redis.url, "--wait-replicas", "1"];
    let schedulers = addresses.iter().map(|address| [&[SCHEDULER, "--listen", address][..], &flags].concat());
    let workers = std::iter::repeat_n(
        [&[WORKER, "--builtins", "--slots=64", "--exec", PARENT][..], &flags].concat(),
        4,
    );
    let commands: Vec<Vec<_>> =
        schedulers.chain(workers).map(|args| args.into_iter().map(String::from).collect()).collect();
    let mut victims =
        Victims { processes: commands.iter().map(|args| start(args)).collect(), commands, redis, replica };
    let (apis, faults) = (addresses.map(|address| Api::new(format!("http://{address}"))), Mutex::default());

    let (events, is_over) = (store.events(None).await.unwrap(), tokio_util::sync::CancellationToken::new());
    let mut ticks = BTreeSet::new();
    let harming = async {
        let mut random = fastrand::Rng::with_seed(number_from_env("SOAK_SEED", 1));
        // A larger store takes longer to load and to copy.
        let rest = |ms| sleep(Duration::from_millis(ms * (1 + total as u64 / 250_000)));
        while is_over.run_until_cancelled(rest(random.u64(500..2500))).await.is_some() {
            ticks.extend(kept_ticks(&store).await);
            victims.harm(&mut random, &faults).await;
        }
    };
    let producing = async { (produce(&apis, &store, total).await, is_over.cancel()).0 };
    let (repeats, ()) = tokio::select! {
        done = async { tokio::join!(producing, harming) } => done,
        () = watch_endings(events, &faults) => unreachable!(),
    };
    ticks.extend(kept_ticks(&store).await);
    store.set_schedule_paused(&all(), "clock", "tick", true).await.unwrap();
    eventually!(store.pool("default").await.unwrap().counts.live() == 0);
    victims.redis.restart().await;

    ticks.extend(kept_ticks(&store).await);
    assert_eq!(ticks, (first_tick..).step_by(1000).take(ticks.len()).collect());
    let usage = store.usage(&UsageQuery::default()).await.unwrap();
    let succeeded = usage.iter().map(|row| row.succeeded).sum::<u64>() as usize;
    assert_eq!(succeeded, total + total.div_ceil(PARENT_EVERY) + ticks.len(), "a job or a tick ran twice");
    assert_consistent(&store).await;
    let mut counts = std::collections::BTreeMap::<_, usize>::new();
    faults.into_inner().unwrap().into_iter().for_each(|fault| *counts.entry(fault).or_default() += 1);
    assert!(counts.contains_key("failover") && !ticks.is_empty());
    println!("{total} jobs and {} ticks, {repeats} run again, through these faults: {counts:?}", ticks.len());
}
