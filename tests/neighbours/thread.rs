//! Redis's thread is shared like the slots. These tests count what calls do; `scripts/bench neighbours` times them.

use std::time::Duration;

use futures_util::future::join_all;

use super::*;

async fn stat(url: &str, name: &str) -> u64 {
    redis::<redis::InfoDict>(url, &["INFO", "stats"]).await.unwrap().get(name).unwrap()
}

async fn lua_calls(url: &str) -> u64 {
    let info: redis::InfoDict = redis(url, &["INFO", "commandstats"]).await.unwrap();
    info.get::<String>("cmdstat_fcall").unwrap()["calls=".len()..].split(',').next().unwrap().parse().unwrap()
}

/// Runs upkeep until it has nothing to do, and gives the most commands that one step took.
async fn dearest_step(lab: &Lab) -> u64 {
    let (mut from, mut most) = (0, 0);
    loop {
        let before = lab.commands_run().await;
        let step = lab.store.upkeep_step(from).await.unwrap();
        (from, most) = (step.next, most.max(lab.commands_run().await - before));
        if !step.worked {
            return most;
        }
    }
}

#[tokio::test]
async fn no_call_deals_with_more_than_a_few_of_many_wide_gangs() {
    let mut lab = lab().await;
    let resources = Value::from_iter((0..8).map(|number| (format!("r{number}"), json!(1))));
    let _worker = lab.machine(json!({"slots": 8, "resources": resources})).await;
    let stage = json!({"task": "work", "count": 64, "gang": true, "resources": resources, "deadline": lab.time(1000)});
    for _ in 0..40 {
        lab.store.submit_batch(&batch(json!({"tenant": "heavy", "stages": [stage]}))).await.unwrap();
    }
    let making = dearest_step(&lab).await;
    lab.jump(1000).await;
    let ending = dearest_step(&lab).await;
    assert!(making < 1000 && ending < 1500, "{making} and {ending} commands");
    assert_eq!(lab.pool().await.counts.live(), 0);

    let before = lua_calls(&lab.url).await;
    let (mut filter, all) = (JobFilter::default(), all());
    filter.tenant = Some("heavy".into());
    assert!(lab.store.retry_matching(&all, &filter, None).await.unwrap().retried > 0);
    assert!(lua_calls(&lab.url).await - before >= lab.pool().await.counts.queued as u64 / 192);
}

#[tokio::test]
async fn long_polls_make_no_call_while_nothing_changes_and_notice_a_purge() {
    let mut lab = lab().await;
    let id = lab.submit(json!({"tenant": "heavy", "payload": "x".repeat(1_000_000)})).await;
    let (store, scope, before) = (lab.store.clone(), all(), stat(&lab.url, "total_net_output_bytes").await);
    let polls = join_all((0..60).map(|_| store.wait(&scope, id, PATIENCE)));
    let watch = async {
        // The tail asks whether the job is still there once a second, which serves as a clock.
        let looks = async || {
            let info: redis::InfoDict = redis(&lab.url, &["INFO", "commandstats"]).await.unwrap();
            info.get::<String>("cmdstat_exists").map(|stats| stats.split(',').next().unwrap().to_owned())
        };
        let mut calls = Vec::new();
        for _ in 0..4 {
            let last = looks().await;
            while looks().await == last {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            calls.push(lua_calls(&lab.url).await);
        }
        assert_eq!(calls[2], calls[3]);
        assert!(stat(&lab.url, "total_net_output_bytes").await - before < 1_000_000);
        purge(&mut lab, "heavy").await;
    };
    let (answers, ()) = tokio::join!(polls, watch);
    assert!(answers.into_iter().all(|answer| answer.unwrap_err().is("not_found")));
}

#[tokio::test]
async fn a_key_past_its_reads_in_flight_gets_429_and_other_keys_are_served() {
    let fleet = Fleet::on(RedisServer::start(&[]).await, &["--admin-token", "secret"]).await;
    let admin = fleet.api.with_token("secret");
    let made = admin.post("/v1/keys", json!({"role": "tenant", "tenant": "quiet"})).await;
    let quiet = fleet.api.with_token(made.json["token"].as_str().unwrap());
    let path = format!("/v1/jobs/{}", quiet.submit(json!({"task": "work"})).await);
    fleet.redis.run(&["CLIENT", "PAUSE", "2000"]).await;
    let (answers, served) = tokio::join!(join_all((0..200).map(|_| admin.get(&path))), quiet.get(&path));
    let refused = Vec::from_iter(answers.iter().filter(|answer| answer.status != 200));
    assert!(
        (1..=200 - 128).contains(&refused.len()) && served.status == 200,
        "{} were refused",
        refused.len()
    );
    assert!(refused.iter().all(|answer| {
        answer.status == 429 && answer.headers["retry-after"] == "1" && answer.json["limit"] == "reads"
    }));
    assert_eq!(admin.get(&path).await.status, 200);
}

#[tokio::test]
async fn a_tenant_with_hundreds_of_lanes_takes_few_commands_a_call_and_keeps_its_order() {
    let (mut lab, tasks) = (lab().await, Vec::from_iter((0..200).map(|number| format!("t{number}"))));
    let mut worker = lab.worker_of("default", &Vec::from_iter(tasks.iter().map(String::as_str)), 128).await;
    let mut expected = [const { Vec::new() }; 3];
    for number in 0..1200 {
        let priority = ["high", "normal", "low"][number / 200 % 3];
        lab.jump(1).await;
        let id =
            lab.submit(json!({"tenant": "heavy", "task": tasks[number % 200], "priority": priority})).await;
        expected[number / 200 % 3].push(id);
    }
    let before = lab.commands_run().await;
    assert_eq!(lab::ids(&worker.drain().await), expected.concat());
    let commands = (lab.commands_run().await - before) / 1200;
    // One is for its usage by task, of which a share has room for 17.
    assert!(commands <= 13, "{commands} commands a job");
}

#[tokio::test]
async fn one_tenants_deadlines_do_not_make_anothers_late() {
    let mut lab = lab().await;
    lab.submit_many(5000, json!({"tenant": "heavy", "deadline": lab.time(1000)})).await;
    let id = lab.submit(json!({"tenant": "quiet", "deadline": lab.time(1001)})).await;
    lab.jump(1001).await;
    lab.store.upkeep_step(0).await.unwrap();
    assert_eq!(lab.fate(id).await, "failed deadline_exceeded");
}

#[tokio::test]
async fn a_rounds_results_are_read_once_for_all_the_parts_of_a_worker() {
    let mut lab = lab().await;
    let mut worker = lab.worker(64).await;
    let stage = json!({"task": "work", "split": {"items": 640, "parts": 64, "rounds": 3}});
    let id = lab.submit_batch(json!({"tenant": "heavy", "stages": [stage]})).await;
    for round in 1..=3 {
        let (grants, before) = (worker.claim().await, stat(&lab.url, "total_net_output_bytes").await);
        for grant in &grants {
            let input = lab.store.input(&worker.lease(grant)).await.unwrap().payload.unwrap();
            assert_eq!(input.as_str().len() / 1_000_000, if round > 1 { 3 } else { 0 });
        }
        assert!(stat(&lab.url, "total_net_output_bytes").await - before < 5_000_000);
        for grants in grants.chunks(8) {
            worker.finish_all(grants, Ending::Succeeded(text_of(60_000))).await;
        }
    }
    assert_eq!(lab.batch(id).await.state, State::Succeeded);
}

#[tokio::test]
async fn long_histories_are_listed_a_few_to_a_call_and_no_turn_reads_them() {
    let mut lab = lab().await;
    let mut worker = lab.worker(30).await;
    let ids = lab.submit_many(30, json!({"tenant": "heavy", "max_attempts": 20, "backoff_ms": 0})).await;
    for _ in 0..20 {
        let grants = worker.claim().await;
        worker.finish_all(&grants, error_of(8000)).await;
    }
    let record: usize =
        redis(&lab.url, &["HSTRLEN", &format!("{{evenhand:main}}:job:{}", ids[0]), "trail"]).await.unwrap();
    let before = lua_calls(&lab.url).await;
    let listed = all_jobs(&lab.store, &JobFilter::default()).await;
    assert!(record < 9000 && lua_calls(&lab.url).await - before >= 15);
    assert!(
        listed.len() == 30
            && listed.iter().all(|job| job.attempts[19].error.as_ref().unwrap().message.len() == 8000)
    );
}

#[tokio::test]
async fn long_payloads_in_the_inbox_are_checked_outside_redis() {
    let lab = Lab::with(internal::Bundle::stepped().patched(
        "admission.json",
        "  local parsed,",
        "  assert(#text < 5000)\n  local parsed,",
    ))
    .await;
    let (wide, deep) =
        (format!("[{}[]]", "[],".repeat(300_000)), format!("{}{}", "[".repeat(5000), "]".repeat(5000)));
    for payload in [&wide, &wide[1..], &deep, "1"] {
        add_to_inbox(&lab, &["task", "work", "payload", payload]).await;
    }
    lab.upkeep().await;
    let rejected: Vec<(String, Vec<String>)> =
        redis(&lab.url, &["XRANGE", "{evenhand:main}:rejected", "-", "+"]).await.unwrap();
    let reasons = Vec::from_iter(rejected.iter().map(|(_, fields)| &*fields[5]));
    assert_eq!(reasons, ["`payload` must be valid JSON", "`payload` must be nested at most 64 deep"]);
    assert_eq!(lab.pool().await.counts.queued, 2);
}
