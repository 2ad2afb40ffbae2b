//! Every release opens what earlier ones have stored. `tests/fixtures/formats/` has a store of each data format, as an
//! append-only file of plain commands. A released format's files never change; `WRITE_FORMAT=N` writes
//! those of the newest.

use evenhand_scheduler::internal::{Bundle, Note};

use crate::support::*;

/// Gives the commands that would make every key of a Redis again. Unlike a dump, any server can read them.
const EXPORT: &str = r"
local commands, keys = {}, redis.call('KEYS', '*')
table.sort(keys)
local function add(...) commands[#commands + 1] = { ... } end
for _, key in ipairs(keys) do
  local kind = redis.call('TYPE', key).ok
  if kind == 'string' then add('SET', key, redis.call('GET', key))
  elseif kind == 'list' then add('RPUSH', key, unpack(redis.call('LRANGE', key, 0, -1)))
  elseif kind == 'hash' then add('HSET', key, unpack(redis.call('HGETALL', key)))
  elseif kind == 'zset' then
    local flat = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
    for i = 1, #flat, 2 do add('ZADD', key, flat[i + 1], flat[i]) end
  else
    for _, entry in ipairs(redis.call('XRANGE', key, '-', '+')) do add('XADD', key, entry[1], unpack(entry[2])) end
  end
end
return commands";

fn fixture(format: u64, kind: &str) -> String {
    format!("{ROOT}/tests/fixtures/formats/{format}.{kind}")
}

/// The stepped clock's cell `away` on the same Redis.
fn away_of(lab: &Lab) -> Store {
    let mut options = StoreOptions::new(&lab.url);
    (options.cell, options.bundle) = ("away".into(), Some(Bundle::stepped()));
    Store::new(options).unwrap()
}

/// Fills a store with a little of everything, and gives what a reader should find in it.
async fn fill(lab: &mut Lab) -> Value {
    lab.set_plan("gold", json!({"weight": 3, "submit_rate": {"per_second": 100, "burst": 100}})).await;
    lab.set_tenant(
        "acme",
        json!({"plan": "gold", "webhook_url": "http://127.0.0.1:1/", "webhook_secret": service::SECRET}),
    )
    .await;
    let key = lab.store.create_key(&NewKey::for_tenant("acme"), &by()).await.unwrap();
    let mut worker = lab.machine(json!({"slots": 16, "resources": {"gpu": 2}})).await;
    let mut jobs = json!({});
    for (fate, options, ending) in [
        (
            "succeeded",
            json!({"idempotency_key": "once", "payload": "p".repeat(2000)}),
            Some(Ending::Succeeded(Json::null())),
        ),
        ("failed handler_error", json!({"max_attempts": 1}), Some(failure())),
        ("scheduled backoff", json!({"backoff_ms": 5000, "key": "account"}), Some(failure())),
        ("scheduled sleep", json!({}), Some(suspended(Some(5000)))),
        ("scheduled children", json!({}), Some(suspended(None))),
        ("running", json!({"resources": {"gpu": 1}, "preemptible": true}), None),
    ] {
        let id = lab.store.submit(job(options).tenant("acme")).await.unwrap().id;
        let grant = worker.claim().await.remove(0);
        let note =
            Note { number: 1, log: Some("a line\n".into()), checkpoint: Some(vec![7]), progress: None };
        lab.store.note(&worker.lease(&grant), &note).await.unwrap();
        if fate == "scheduled children" {
            lab.store.record_step(&worker.lease(&grant), 0, &Json::null()).await.unwrap();
            lab.store.spawn(&worker.lease(&grant), vec![job(json!({"task": "rare"}))]).await.unwrap();
        }
        lab.jump(100).await;
        if let Some(ending) = ending {
            worker.finish(&grant, ending).await;
        }
        jobs[id.to_string()] = json!(fate);
    }
    let split = json!({"task": "work", "split": {"items": 10, "parts": 2, "rounds": 2}});
    let stages = json!([{"task": "work", "count": 2}, {"task": "work", "count": 2, "gang": true}, split]);
    let batch = lab.submit_batch(json!({"tenant": "staged", "hold_slots": true, "stages": stages})).await;
    let first_stage = worker.claim().await;
    worker.finish(&first_stage[0], success()).await;
    for (fate, options) in [
        ("queued pool_full", json!({})),
        ("queued key", json!({"tenant": "acme", "key": "account"})),
        ("queued no_worker", json!({"task": "rare", "priority": "high"})),
        ("scheduled delay", json!({"delay_ms": 5000, "metadata": {"a": "b"}})),
        ("queued quarantined", json!({"tenant": "held"})),
        ("cancelled cancelled", json!({})),
    ] {
        let id = lab.submit(options).await;
        if fate.starts_with("cancelled") {
            lab.store.cancel(&all(), id).await.unwrap();
        }
        jobs[id.to_string()] = json!(fate);
    }
    lab.store.put_schedule("acme", "yearly", &schedule(json!({"cron": "@yearly"}))).await.unwrap();
    lab.store.quarantine("held", false, &by()).await.unwrap();
    redis::<()>(&lab.url, &["XADD", "{evenhand:main}:inbox", "*", "task", "work"]).await.unwrap();

    // A move whose first parcel has been packed, and not delivered.
    let (travelling, cells) = (lab.submit(json!({"tenant": "mover"})).await, Cells::new(lab.store.clone()));
    away_of(lab).set_clock(lab.now).await.unwrap();
    cells.put_cell("away", &CellEntry::default(), &by()).await.unwrap();
    lab.store
        .move_out(&cells.move_tenant("mover", "away", &by()).await.unwrap().unwrap(), None)
        .await
        .unwrap();
    json!({"now": lab.now, "jobs": jobs, "batch": batch, "travelling": travelling, "token": key.token})
}

async fn write(format: u64) {
    let mut lab = Lab::new().await;
    let (facts, mut file) = (fill(&mut lab).await, redis::pipe());
    for words in redis::<Vec<Vec<Vec<u8>>>>(&lab.url, &["EVAL", EXPORT, "0"]).await.unwrap() {
        file.add_command(redis::Cmd::new()).arg(words);
    }
    std::fs::write(fixture(format, "aof"), file.get_packed_pipeline()).unwrap();
    std::fs::write(fixture(format, "json"), format!("{facts:#}\n")).unwrap();
}

/// Format 1 keeps no account of bytes, no schedules, and no stage on a job.
fn as_format_1(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(as_format_1).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(name, _)| {
                !["stored_bytes", "max_schedules", "stage", "failure", "worker_name"].contains(&&**name)
            });
            kept.map(|(name, field)| (name, as_format_1(field))).collect()
        }
        other => other,
    }
}

/// All that a reader can see of the home cell.
async fn everything(cells: &Cells) -> Value {
    let (store, paging, mut jobs) = (cells.home(), Paging::default(), Vec::new());
    for job in all_jobs(store, &JobFilter::default()).await {
        jobs.push(json!([
            store.job(&all(), job.id).await.unwrap(),
            store.logs(&all(), job.id, None).await.unwrap()
        ]));
    }
    json!([
        jobs,
        store.batches(&all(), &paging).await.unwrap(),
        store.tenants(&paging).await.unwrap(),
        store.plans(&paging).await.unwrap(),
        store.pools(&paging).await.unwrap(),
        store.workers(&paging).await.unwrap(),
        store.keys(&paging).await.unwrap(),
        store.audit(&paging).await.unwrap(),
        store.usage(&UsageQuery::default()).await.unwrap(),
        store.demand("default").await.unwrap(),
    ])
}

/// With `upgrades`, the store is upgraded first.
async fn carry_on_from(format: u64, upgrades: bool) {
    let facts: Value = serde_json::from_slice(&std::fs::read(fixture(format, "json")).unwrap()).unwrap();
    let (mut lab, id) = (Lab::new().await, |name: &str| facts[name].as_str().unwrap().parse::<Id>().unwrap());
    redis::<()>(&lab.url, &["FLUSHALL"]).await.unwrap();
    let load = format!("{} -s \"$0\" --pipe < \"$1\"", redis_server::cli());
    let loaded =
        process::run("sh", &["-c", &load, lab.url.trim_start_matches("unix://"), &fixture(format, "aof")])
            .await;
    assert!(loaded.out.contains("errors: 0"), "{loaded:?}");
    lab.now = facts["now"].as_i64().unwrap();

    let cells = Cells::new(lab.store.clone());
    cells.check().await.unwrap();
    assert!(cells.doctor(false, |_, _| ()).await.unwrap().consistent);
    if upgrades {
        let before = everything(&cells).await;
        assert!(cells.upgrade(|_, _| ()).await.unwrap().iter().all(|upgrade| upgrade.was_needed));
        assert_eq!(as_format_1(everything(&cells).await), as_format_1(before));
        let diagnosis = cells.doctor(false, |_, _| ()).await.unwrap();
        assert!(diagnosis.consistent && diagnosis.advice.iter().all(|advice| advice.topic != "format"));
    }

    let jobs = facts["jobs"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(id, fate)| (id.parse().unwrap(), fate.as_str().unwrap()));
    let jobs: Vec<(Id, _)> = jobs.collect();
    for (id, fate) in &jobs {
        assert_eq!(lab.fate(*id).await, *fate);
    }
    let key = cells.authenticate(facts["token"].as_str().unwrap()).await.unwrap().unwrap();
    let (tenant, once) = (lab.tenant(&key.tenant.unwrap()).await, jobs[0].0);
    assert_eq!((tenant.settings.weight, tenant.webhooks.unwrap().pending), (Some(3.0), 2));
    let again = job(json!({"tenant": "acme", "idempotency_key": "once", "payload": "p".repeat(2000)}));
    assert_eq!(cells.submit(again).await.unwrap().id, once);
    assert_eq!(cells.logs(&all(), once, None).await.unwrap().items[0].text, "a line\n");

    if format >= 2 {
        let yearly = cells.schedule(&all(), "acme", "yearly", None).await.unwrap();
        assert_eq!(yearly.next_runs[0].to_string(), "2027-01-01T00:00:00.000Z");
    }

    lab.store.release("held", &by()).await.unwrap();
    lab.store.retry(&all(), jobs[1].0).await.unwrap();
    lab.pass(20_000).await;
    let machine = lab::machine(json!({"slots": 4, "resources": {"gpu": 1}}));
    let tasks = vec!["work".into(), "rare".into()];
    let mut worker = lab.enlist(internal::Registration { pool: "default".into(), tasks, ..machine }).await;
    for _ in 0..8 {
        lab.pass(500).await;
        worker.drain().await;
    }
    for (id, fate) in jobs {
        assert_eq!(
            lab.fate(id).await,
            if fate.starts_with("cancelled") { fate } else { "succeeded" },
            "it was {fate}"
        );
    }
    let totals = if format == 1 { (15, 21) } else { (19, 27) };
    let starts: u64 = cells.usage(&UsageQuery::default()).await.unwrap().iter().map(|row| row.starts).sum();
    assert_eq!((lab.pool().await.counts.succeeded as u64, starts), totals);
    assert_eq!(lab.batch(id("batch")).await.state, State::Succeeded);

    let arrived =
        async { eventually!(cells.tenant("mover").await.is_ok_and(|tenant| tenant.cell == "away")) };
    tokio::select! { () = arrived => {}, () = cells.run_upkeep() => {} }
    assert_eq!(cells.job(&all(), id("travelling")).await.unwrap().state, State::Queued);
    assert!(cells.doctor(false, |_, _| ()).await.unwrap().consistent);
}

#[tokio::test]
async fn a_store_of_each_format_opens_whole_and_work_goes_on_from_it() {
    if let format @ 1.. = number_from_env("WRITE_FORMAT", 0) {
        write(format).await;
    }
    let newest = redis(&Lab::new().await.url, &["GET", "{evenhand:main}:format"]).await.unwrap();
    for format in 1..=newest {
        carry_on_from(format, false).await;
        if format < newest {
            carry_on_from(format, true).await;
        }
    }
}
