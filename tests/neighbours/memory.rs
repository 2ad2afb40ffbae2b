//! When memory is short, it is the heaviest tenant that is refused, is trimmed, and loses its history.

use evenhand_scheduler::internal::Note;

use super::*;

const MB: u64 = 1 << 20;

/// A lab of that many megabytes, and a quiet tenant's finished jobs.
async fn lab_of(megabytes: u64) -> (Lab, Puppet, Vec<Id>) {
    let mut lab = lab().await;
    redis::<()>(&lab.url, &["CONFIG", "SET", "maxmemory", &(megabytes * MB).to_string()]).await.unwrap();
    lab.pass(500).await;
    let (mut worker, ids) = (lab.worker(128).await, lab.submit_many(20, json!({"tenant": "quiet"})).await);
    worker.drain().await;
    (lab, worker, ids)
}

async fn assert_quiet_is_unharmed(lab: &mut Lab, results: &[Id], megabytes: u64) {
    lab.pass(500).await;
    lab.submit_many(100, json!({"tenant": "quiet", "task": "later"})).await;
    for id in results {
        assert_eq!(lab.fate(*id).await, "succeeded");
    }
    assert!(used_memory(lab).await < megabytes * MB);
    assert_consistent(&lab.store).await;
}

#[tokio::test]
async fn idempotency_keys_that_outlive_their_jobs_are_their_tenants_and_go_with_it() {
    let (mut lab, mut worker, _) = lab_of(32).await;
    lab.set_pool(json!({"retention_ms": 1000})).await;
    for round in 0.. {
        let keyed =
            |number| job(json!({"tenant": "heavy", "idempotency_key": format!("{round:0100}{number:0100}")}));
        let outcomes = lab.store.submit_many((0..1000).map(keyed)).await;
        worker.drain().await;
        lab.pass(1000).await;
        if let Some(refused) = outcomes.into_iter().find(Result::is_err) {
            assert_eq!(limit_of(refused), "memory");
            break;
        }
    }
    let stored = lab.tenant("heavy").await.stored_bytes;
    assert!(stored.idempotency_keys > 2 * MB && stored.total() == stored.idempotency_keys, "{stored:?}");
    assert_quiet_is_unharmed(&mut lab, &[], 32).await;
    purge(&mut lab, "heavy").await;
    let left: Vec<String> = redis(&lab.url, &["KEYS", "*heavy*"]).await.unwrap();
    assert!(left.len() == 2 && left.iter().all(|key| key.contains("usage:")), "{left:?}");
}

#[tokio::test]
async fn logs_checkpoints_and_errors_of_jobs_that_wait_for_a_retry_are_trimmed() {
    let (mut lab, mut worker, results) = lab_of(64).await;
    let ids = lab.submit_many(2000, json!({"tenant": "heavy", "backoff_ms": 3_600_000})).await;
    let note = Note {
        number: 1,
        log: Some("x".repeat(250_000)),
        checkpoint: Some(vec![1; 100_000]),
        progress: None,
    };
    let mut refused = 0;
    for _ in 0..2000_usize.div_ceil(128) {
        let grants = worker.claim().await;
        for grant in &grants {
            let outcome = lab.store.note(&worker.lease(grant), &note).await;
            refused += usize::from(outcome.is_err() && limit_of(outcome) == "memory");
        }
        worker.finish_all(&grants, error_of(8000)).await;
        lab.pass(300).await;
    }
    assert!((1000..2000).contains(&refused), "{refused}");
    let log = async |id| lab.store.logs(&all(), id, None).await.unwrap().items.remove(0).text;
    assert!(log(ids[0]).await.len() == 250_000 && log(ids[1999]).await.contains("memory is short"));
    assert!(lab.job(ids[1999]).await.attempts[0].error.as_ref().unwrap().message.ends_with("🔥 [truncated]"));
    assert_quiet_is_unharmed(&mut lab, &results, 64).await;
}

#[tokio::test]
async fn no_batch_and_no_crowd_of_batches_takes_the_last_of_the_room() {
    let (mut lab, _worker, results) = lab_of(32).await;
    let submit = async |lab: &Lab, tenant: &str, count: usize| {
        let stages = json!([{"task": "later", "count": count}]);
        let outcome = lab.store.submit_batch(&batch(json!({"tenant": tenant, "stages": stages}))).await;
        lab.upkeep().await;
        outcome
    };
    assert_eq!(limit_of(submit(&lab, "heavy", 100_000).await), "memory");
    for number in 0..8 {
        while submit(&lab, &format!("heavy{number}"), 2000).await.is_ok() {
            lab.pass(300).await;
        }
    }
    assert_quiet_is_unharmed(&mut lab, &results, 32).await;
}

#[tokio::test]
async fn the_tenant_with_the_largest_results_loses_its_history_first_and_the_rest_still_expire() {
    let (mut lab, mut worker, results) = lab_of(512).await;
    lab.set_pool(json!({"retention_bytes": 8 * MB, "retention_ms": 60_000})).await;
    let ids = lab.submit_many(60, json!({"tenant": "heavy"})).await;
    for grant in worker.claim().await {
        worker.finish(&grant, Ending::Succeeded(text_of(500_000))).await;
    }
    assert_quiet_is_unharmed(&mut lab, &results, 512).await;
    assert_eq!(
        (lab.tenant("heavy").await.counts.succeeded, lab.fate(ids[59]).await),
        (16, "succeeded".into())
    );
    lab.pass(60_000).await;
    assert_eq!((lab.pool().await.counts.succeeded, lab.tenant("heavy").await.stored_bytes.total()), (0, 0));
    assert_consistent(&lab.store).await;
}

#[tokio::test]
async fn a_tenant_loses_only_its_own_rejected_entries_and_a_purge_takes_them_all() {
    let (mut lab, _worker, results) = lab_of(64).await;
    let payload = text_of(60_000);
    add_to_inbox(&lab, &["task", "work", "tenant", "quiet", "cost", "no"]).await;
    for _ in 0..100 {
        add_to_inbox(&lab, &["task", "work", "tenant", "heavy", "payload", payload.as_str(), "cost", "no"])
            .await;
    }
    assert_quiet_is_unharmed(&mut lab, &results, 64).await;
    assert!((MB / 2..=MB).contains(&lab.tenant("heavy").await.stored_bytes.rejected));
    purge(&mut lab, "heavy").await;
    let left: Vec<(String, Vec<String>)> =
        redis(&lab.url, &["XRANGE", "{evenhand:main}:rejected", "-", "+"]).await.unwrap();
    assert!(left.len() == 1 && left[0].1.contains(&"quiet".into()), "{} are left", left.len());
}
