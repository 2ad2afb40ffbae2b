//! Quarantine, circuit breakers, pauses and purges.

use crate::support::lab::{ids, tenants};
use crate::support::*;

#[tokio::test]
async fn quarantine_holds_everything_and_loses_nothing() {
    for stop_running in [false, true] {
        let mut lab = Lab::new().await;
        let (mut worker, jobs) = (lab.worker(1).await, lab.submit_many(2, json!({"max_attempts": 1})).await);
        let grants = worker.claim().await;
        let tenant = lab
            .store
            .quarantine("default", stop_running, &Author::new("support").because("a runaway query"))
            .await
            .unwrap();
        assert_eq!(
            (tenant.status, &*tenant.quarantine.unwrap().reason),
            (TenantStatus::Quarantined, "a runaway query")
        );
        assert_eq!(worker.renew(&grants).await.len(), usize::from(stop_running));
        worker.finish(&grants[0], if stop_running { Ending::Stopped } else { success() }).await;

        let (late, other) = (lab.submit(json!({})).await, lab.submit(json!({"tenant": "other"})).await);
        assert_eq!(ids(&worker.drain().await), [other]);
        assert!(lab.job(late).await.waiting.unwrap().detail.contains("a runaway query"));
        lab.store.release("default", &by()).await.unwrap();
        assert_eq!(ids(&worker.drain().await), [jobs[0], jobs[1], late][usize::from(!stop_running)..]);
    }
}

async fn fail_one(lab: &mut Lab, worker: &mut Puppet, after_ms: i64) -> String {
    lab.pass(after_ms).await;
    let grant = worker.claim_one().await;
    worker.finish(&grant, failure()).await;
    grant.tenant
}

#[tokio::test]
async fn the_breaker_holds_a_tenant_that_keeps_failing_then_probes_and_closes() {
    let mut lab = Lab::new().await;
    lab.set_plan(
        "default",
        json!({"breaker_failures": 3, "breaker_after_ms": 1000, "breaker_cooldown_ms": 5000}),
    )
    .await;
    let mut worker = lab.worker(4).await;
    lab.submit_many(20, json!({"max_attempts": 1})).await;
    for after_ms in [0, 0, 0, 0, 1000] {
        assert_eq!(
            lab.tenant("default").await.status,
            TenantStatus::Active,
            "a quick burst does not trip it"
        );
        fail_one(&mut lab, &mut worker, after_ms).await;
    }
    assert!(lab.tenant("default").await.quarantine.unwrap().automatic && worker.claim().await.is_empty());
    fail_one(&mut lab, &mut worker, 5000).await;
    assert!(worker.claim().await.is_empty());

    lab.pass(5000).await;
    let probes = worker.claim().await;
    worker.finish_all(&probes, success()).await;
    assert_eq!((probes.len(), worker.claim().await.len()), (1, 4));
    let trail = lab.store.audit(&Paging::new(2, None)).await.unwrap().items;
    assert_eq!(
        [&*trail[0].action, &*trail[1].action, &*trail[1].actor],
        ["tenant.release", "tenant.quarantine", "circuit breaker"]
    );
}

#[tokio::test]
async fn a_task_that_fails_for_many_tenants_is_held_and_they_are_not() {
    let mut lab = Lab::new().await;
    lab.set_plan("default", json!({"breaker_failures": 3, "breaker_after_ms": 0})).await;
    let mut worker = lab.worker_of("default", &["work", "other"], 4).await;
    for _ in 0..20 {
        lab.store
            .submit_many(["a", "b", "c"].map(|tenant| job(json!({"tenant": tenant, "max_attempts": 1}))))
            .await;
        lab.jump(1).await;
    }
    for _ in 0..20 {
        fail_one(&mut lab, &mut worker, 600).await;
    }
    let (healthy, unrelated) =
        (lab.submit(json!({"tenant": "d"})).await, lab.submit(json!({"tenant": "a", "task": "other"})).await);
    assert_eq!(
        (ids(&worker.drain().await), lab.fate(healthy).await),
        (vec![unrelated], "queued task_paused".into())
    );
    assert_eq!(lab.tenant("a").await.status, TenantStatus::Active);

    let mut probed = Vec::new();
    while !probed.contains(&"d".to_owned()) {
        lab.pass(10_000).await;
        let probes = worker.claim().await;
        assert!(
            probes.len() == 1 && !probed.contains(&probes[0].tenant),
            "{:?} after {probed:?}",
            tenants(&probes)
        );
        worker.finish(&probes[0], if probes[0].tenant == "d" { success() } else { failure() }).await;
        probed.push(probes[0].tenant.clone());
    }
    assert_eq!(worker.claim().await.len(), 4);
}

#[tokio::test]
async fn a_paused_pool_or_task_still_accepts_jobs() {
    let mut lab = Lab::new().await;
    let mut worker = lab.worker(1).await;
    lab.set_pool(json!({"paused": true})).await;
    lab.store.set_task_paused("default", "work", true, &by()).await.unwrap();
    let id = lab.submit(json!({})).await;
    assert_eq!((worker.claim().await.len(), lab.fate(id).await), (0, "queued pool_paused".into()));
    lab.set_pool(json!({"paused": false})).await;
    assert_eq!((worker.claim().await.len(), lab.fate(id).await), (0, "queued task_paused".into()));
    lab.store.set_task_paused("default", "work", false, &by()).await.unwrap();
    assert_eq!(ids(&worker.claim().await), [id]);
}

#[tokio::test]
async fn a_purge_leaves_nothing_of_a_tenant_but_its_usage() {
    let mut lab = Lab::new().await;
    let (mut worker, kept) = (lab.worker(2).await, lab.submit(json!({"task": "other"})).await);
    let key = lab.store.create_key(&NewKey::for_tenant("doomed"), &by()).await.unwrap();
    lab.submit_many(5, json!({"tenant": "doomed", "payload": "x".repeat(2000)})).await;
    lab.submit(
        json!({"tenant": "doomed", "delay_ms": 9000, "deadline": lab.time(99_000), "idempotency_key": "k"}),
    )
    .await;
    lab.submit_batch(json!({"tenant": "doomed", "stages": [{"task": "work"}, {"task": "work"}]})).await;
    let grants = worker.claim().await;
    worker.finish(&grants[0], success()).await;

    lab.store.purge("doomed", &by()).await.unwrap();
    assert!(lab.store.submit(NewJob::new("work").tenant("doomed")).await.unwrap_err().is("conflict"));
    lab.upkeep().await;
    assert_eq!(
        (worker.renew(&grants[1..]).await.len(), lab.tenant("doomed").await.status),
        (1, TenantStatus::Purging)
    );
    worker.finish(&grants[1], Ending::Stopped).await;
    lab.pass(1000).await;

    assert!(lab.store.tenant("doomed").await.unwrap_err().is("not_found"));
    assert!(lab.store.authenticate(&key.token).await.unwrap().is_none());
    let keys = async |pattern| redis::<Vec<String>>(&lab.url, &["KEYS", pattern]).await.unwrap();
    let left = keys("*doomed*").await;
    assert!(left.len() == 2 && left.iter().all(|key| key.contains("usage:")), "{left:?}");
    assert_eq!(keys("*-*-*-*-*").await, [format!("{{evenhand:main}}:job:{kept}")]);
    assert_consistent(&lab.store).await;
}
