//! From version 0.1.0 to this one, with the real programs of both.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use evenhand_scheduler::internal::Bundle;
use rustix::process::Signal;

use crate::support::process::{EVENHAND, Ran, run};
use crate::support::service::{SECRET, Service, respond};
use crate::support::*;

const ADMIN: &str = "an-admin-token-that-is-long-enough";
/// So many that the upgrade takes hundreds of steps.
const BACKLOG: usize = 20_000;

struct Site {
    released: PathBuf,
    redis: RedisServer,
}

impl Site {
    async fn old_scheduler(&self) -> (Process, Api) {
        let args = ["--redis-url", &self.redis.url, "--listen", "127.0.0.1:0", "--admin-token", ADMIN];
        let scheduler = Process::start(self.released.join("evenhand-scheduler"), &args);
        let api = Api::new(scheduler.word_after("listening on ").await).with_token(ADMIN);
        eventually!(api.get("/readyz").await.status == 200);
        (scheduler, api)
    }

    /// Its task `mark` writes the job's id in a file, and `block` runs until another file is there.
    async fn worker(&self, program: PathBuf, cell: &str, name: &str) -> Process {
        let folder = self.redis.data.path().display();
        let mark = format!("mark=echo $EVENHAND_JOB_ID >> '{folder}/marks'");
        let block = format!("block=until [ -e '{folder}/go' ]; do sleep 0.05; done");
        let own =
            ["--redis-url", &self.redis.url, "--cell", cell, "--name", name, "--drain", "0s", "--slots", "8"];
        let tasks = ["--builtins", "--exec", &mark, "--exec", &block, "--exec", "fail=exit 65"];
        let worker = Process::start(program, &[&own[..], &tasks].concat());
        worker.word_after("the worker is ready").await;
        worker
    }

    async fn upgrade(&self, flags: &[&str]) -> Ran {
        run(EVENHAND, &[&["upgrade", "--redis-url", &self.redis.url], flags].concat()).await
    }

    async fn format(&self, cell: &str) -> u8 {
        redis(&self.redis.url, &["GET", &format!("{{evenhand:{cell}}}:format")]).await.unwrap()
    }

    async fn fcall(&self, fields: &[&str]) -> String {
        let words = [&["FCALL", "evenhand_submit", "1", "{evenhand:main}"], fields].concat();
        redis(&self.redis.url, &words).await.unwrap()
    }
}

async fn accepted(api: &Api, method: &str, path: &str, body: Value) -> Value {
    let answer = api.send(method, path, body).await;
    assert!(answer.status < 300, "{method} {path}: {answer:?}");
    answer.json
}

async fn stop(mut process: Process) {
    process.signal(Signal::TERM);
    process.exit().await;
}

/// What some paths show, but for the estimates that change with time.
async fn read(api: &Api, paths: &[String]) -> Vec<Value> {
    let mut shown = Vec::new();
    for path in paths {
        let mut json = accepted(api, "GET", path, Value::Null).await;
        json.as_object_mut().unwrap().retain(|name, _| !matches!(&**name, "waiting" | "expected_runtime_ms"));
        shown.push(as_released(json));
    }
    shown
}

/// New programs show fields that old ones lack. An old record has no value for most of them.
fn as_released(json: Value) -> Value {
    match json {
        Value::Object(fields) => {
            let stated = fields.into_iter().filter(|(name, value)| {
                !value.is_null() && !matches!(&**name, "failure" | "worker_name" | "error_messages")
            });
            stated.map(|(name, value)| (name, as_released(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(as_released).collect(),
        other => other,
    }
}

fn keyed_job() -> Value {
    json!({"task": "echo", "tenant": "acme", "payload": "p".repeat(2000), "metadata": {"a": "b"}, "idempotency_key": "once"})
}

fn keyed_batch() -> Value {
    let stages = json!([{"task": "noop", "count": 3}, {"task": "noop", "count": 2, "gang": true}]);
    json!({"tenant": "acme", "idempotency_key": "batch", "stages": stages})
}

/// Leaves jobs in every state. It gives the paths of what is at rest, and of what is under way.
async fn fill(api: &Api, hook: &str) -> (Vec<String>, Vec<String>) {
    let rate = json!({"per_second": 10_000, "burst": 100_000});
    accepted(api, "PATCH", "/v1/plans/gold", json!({"weight": 3, "submit_rate": rate})).await;
    let settings = json!({"plan": "gold", "webhook_url": hook, "webhook_secret": SECRET});
    accepted(api, "PATCH", "/v1/tenants/acme", settings).await;
    let submit = async |kind: &str, body: Value, state: &str| {
        let path = format!(
            "/v1/{kind}/{}",
            accepted(api, "POST", &format!("/v1/{kind}"), body).await["id"].as_str().unwrap()
        );
        eventually!(api.get(&path).await.json["state"] == state);
        path
    };
    let gang = |task| json!({"stages": [{"task": task, "count": 2, "gang": true}, {"task": "noop"}]});
    let at_rest = vec![
        submit("jobs", keyed_job(), "succeeded").await,
        submit("jobs", json!({"task": "fail", "payload": "p".repeat(500)}), "failed").await,
        submit("jobs", json!({"task": "noop", "delay_ms": 86_400_000}), "scheduled").await,
        submit("jobs", json!({"task": "rare", "priority": "high"}), "queued").await,
        submit("batches", keyed_batch(), "succeeded").await,
        submit("jobs", json!({"task": "rare"}), "queued").await,
    ];
    accepted(api, "POST", &format!("{}/cancel", at_rest[5]), json!({})).await;
    let under_way = vec![
        submit("jobs", json!({"task": "block"}), "running").await,
        submit("batches", gang("block"), "running").await,
    ];
    for _ in 0..BACKLOG / 1000 {
        let jobs =
            Vec::from_iter((0..1000).map(|at| json!({"task": "rare", "tenant": format!("t{}", at % 20)})));
        accepted(api, "POST", "/v1/jobs/bulk", json!({"jobs": jobs})).await;
    }
    (at_rest, under_way)
}

#[tokio::test]
async fn a_store_of_the_released_programs_is_shared_with_new_ones_and_then_upgraded_under_load() {
    let Some(released) = released() else { return };
    let (site, hooks) = (
        Site { released, redis: RedisServer::start(&[]).await },
        Service::start(|_, _| respond(200, &[], "")).await,
    );
    let (old_program, new_program) = (site.released.join("evenhand-worker"), PathBuf::from(process::WORKER));
    let (old_scheduler, old) = site.old_scheduler().await;
    let old_worker = site.worker(old_program.clone(), "main", "veteran").await;
    let (at_rest, mut under_way) = fill(&old, &hooks.url).await;
    let token =
        accepted(&old, "POST", "/v1/keys", json!({"role": "tenant", "tenant": "acme"})).await["token"].take();
    // A move that cannot end while its tenant's job runs.
    for task in ["block", "rare"] {
        let path = format!("/v1/jobs/{}", old.submit(json!({"task": task, "tenant": "mover"})).await);
        eventually!(task == "rare" || old.get(&path).await.json["state"] == "running");
        under_way.extend((task == "block").then_some(path));
    }
    let before = read(&old, &at_rest).await;

    // Side by side. What the new programs add, a cell too, the old ones can use.
    let (_scheduler, new) = fleet::start_scheduler(&site.redis.url, &["--admin-token", ADMIN]).await;
    let (new, _worker) = (new.with_token(ADMIN), site.worker(new_program.clone(), "main", "recruit").await);
    accepted(&new, "PUT", "/v1/cells/away", json!({})).await;
    accepted(&old, "POST", "/v1/tenants/mover/move", json!({"cell": "away"})).await;
    assert_eq!((site.format("main").await, site.format("away").await), (1, 1));
    assert_eq!(read(&new, &at_rest).await, before);
    let mut marked = vec![site.fcall(&["task", "mark"]).await];
    for api in [&old, &new].repeat(20) {
        marked.push(api.submit(json!({"task": "mark", "metadata": {"a": "b"}})).await.to_string());
    }
    for id in &marked {
        assert_eq!(old.get(&format!("/v1/jobs/{id}?wait_ms=30000")).await.json["state"], "succeeded");
    }
    let doctor = run(EVENHAND, &["doctor", "--redis-url", &site.redis.url]).await;
    assert!(doctor.ok && doctor.out.contains("run `evenhand upgrade`"), "{doctor:?}");
    for flags in [&["--dry-run"][..], &[]] {
        let refused = site.upgrade(flags).await;
        let said = format!("{}{}", refused.out, refused.err);
        assert!(!refused.ok && said.contains("veteran") && !said.contains("recruit"), "{refused:?}");
    }

    // The new worker takes over what the old one hands back. With its tenant's job stopped, the move could end.
    stop(old_scheduler).await;
    let pinned = format!("/v1/jobs/{}", new.submit(json!({"task": "block", "tenant": "late"})).await);
    stop(old_worker).await;
    eventually!(new.get(&pinned).await.json["state"] == "running");
    accepted(&new, "POST", "/v1/tenants/late/move", json!({"cell": "away"})).await;
    under_way.push(pinned);
    assert!(site.upgrade(&["--dry-run"]).await.ok);
    assert_eq!(site.format("main").await, 1);

    let is_over = AtomicBool::new(false);
    let load = async {
        while !is_over.load(Ordering::Relaxed) {
            marked.push(new.submit(json!({"task": "mark", "payload": "p".repeat(100)})).await.to_string());
            marked.push(site.fcall(&["task", "mark"]).await);
        }
    };
    let upgrade = async {
        let mut first = Process::start(EVENHAND, &["upgrade", "--redis-url", &site.redis.url]);
        eventually!(site.format("main").await == 2);
        first.kill();
        let plan: Value = serde_json::from_str(&site.upgrade(&["--dry-run", "--json"]).await.out).unwrap();
        assert_eq!((&plan["cells"][0]["was_needed"], site.format("away").await), (&json!(true), 1), "{plan}");
        assert_eq!(read(&new, &at_rest).await, before);
        let resumed = site.upgrade(&[]).await;
        assert!(resumed.ok && resumed.out.contains("main has finished its upgrade"), "{resumed:?}");
        is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(load, upgrade);

    assert!(site.upgrade(&[]).await.out.contains("nothing to do"));
    let strings = ["SCAN", "0", "MATCH", "*:job:*", "TYPE", "string", "COUNT", "1000000"];
    assert_eq!(redis::<(u64, Vec<String>)>(&site.redis.url, &strings).await.unwrap(), (0, vec![]));
    assert_eq!(read(&new, &at_rest).await, before);
    let tenant = new.with_token(token.as_str().unwrap());
    assert_eq!(tenant.post("/v1/jobs", keyed_job()).await.json["id"], before[0]["id"]);
    assert_eq!(tenant.post("/v1/batches", keyed_batch()).await.json["id"], before[4]["id"]);
    assert_eq!(tenant.post("/v1/jobs", json!({"task": "echo", "idempotency_key": "once"})).await.status, 422);

    let _away = site.worker(new_program, "away", "abroad").await;
    std::fs::write(site.redis.data.path().join("go"), "").unwrap();
    for path in under_way.into_iter().chain(marked.iter().map(|id| format!("/v1/jobs/{id}"))) {
        eventually!(new.get(&path).await.json["state"] == "succeeded");
    }
    let mut marks = BTreeMap::new();
    for id in std::fs::read_to_string(site.redis.data.path().join("marks")).unwrap().lines() {
        *marks.entry(id.to_owned()).or_insert(0) += 1;
    }
    assert_eq!(marks, marked.into_iter().map(|id| (id, 1)).collect());
    for (name, queued) in [("mover", 1), ("late", 0)] {
        let path = format!("/v1/tenants/{name}");
        eventually!(new.get(&path).await.json["cell"] == "away");
        assert_eq!(new.get(&path).await.json["counts"]["queued"], queued);
    }
    eventually!(new.get("/v1/tenants/acme").await.json["webhooks"]["delivered"] == 2);
    assert!(run(EVENHAND, &["doctor", "--redis-url", &site.redis.url]).await.ok);
    let too_late = run(old_program, &["--redis-url", &site.redis.url, "--builtins"]).await;
    assert!(!too_late.ok && too_late.err.contains("upgrade the program"), "{too_late:?}");
}

#[tokio::test]
async fn a_move_between_cells_of_different_formats_waits_for_the_upgrade() {
    let home = Lab::of_format_1(Bundle::stepped()).await;
    let (cells, id) = (Cells::new(home.store.clone()), home.submit(json!({"tenant": "mover"})).await);
    redis::<()>(&home.url, &["SET", "{evenhand:away}:clock", &home.now.to_string()]).await.unwrap();
    cells.put_cell("away", &CellEntry::default(), &by()).await.unwrap();
    home.store.upgrade(|_| ()).await.unwrap();
    cells.move_tenant("mover", "away", &by()).await.unwrap();
    let checks = async {
        // The carrier pings both cells each time that it tries.
        let before = home.commands_run().await;
        eventually!(home.commands_run().await > before + 1000);
        assert_eq!(home.fate(id).await, "queued no_worker");
        cells.upgrade(|_, _| ()).await.unwrap();
        eventually!(cells.tenant("mover").await.is_ok_and(|tenant| tenant.cell == "away"));
    };
    tokio::select! { () = checks => {}, () = cells.run_upkeep() => {} }
    assert_eq!(cells.job(&all(), id).await.unwrap().state, State::Queued);
}

#[tokio::test]
async fn dev_upgrades_its_own_store() {
    let Some(released) = released() else { return };
    let data = tempfile::tempdir().unwrap();
    let args = ["dev", "--listen", "127.0.0.1:0", "--data", data.path().to_str().unwrap()];
    let old = Process::start(released.join("evenhand"), &args);
    let id = Api::new(old.word_after("listening on ").await).submit(json!({"task": "rare"})).await;
    stop(old).await;
    let new = Process::start(EVENHAND, &args);
    let (url, key) = (new.word_after("Redis is at ").await, format!("{{evenhand:main}}:job:{id}"));
    eventually!(redis::<String>(&url, &["HGET", &key, "state"]).await.is_ok_and(|state| state == "queued"));
    stop(new).await;
}
