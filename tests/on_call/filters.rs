//! Finding jobs by error and time, batches by state, and why a tenant's jobs wait.

use evenhand_scheduler::internal::Bundle;

use super::{fail, filter, raised};
use crate::support::*;

#[tokio::test]
async fn jobs_are_found_by_error_and_by_time_in_either_format() {
    for mut lab in [Lab::new().await, Lab::of_format_1(Bundle::stepped()).await] {
        let mut worker = lab.worker(8).await;
        let slow = Ending::TimedOut(Failure::new("timed_out", "too slow").permanent());
        let early = fail(&lab, &mut worker, "a", [raised("OSError", "x"), slow.clone(), success()]).await;
        lab.pass(1000).await;
        let (then, late) = (lab.time(0), fail(&lab, &mut worker, "b", [slow, failure()]).await);
        for (fields, expected) in [
            (json!({"error_code": "timed_out"}), vec![late[0], early[1]]),
            (json!({"error_code": "timed_out", "until": then}), vec![early[1]]),
            (json!({"since": then}), vec![late[1], late[0]]),
            (json!({"error_code": "handler_error", "state": "scheduled"}), vec![late[1]]),
            (json!({"failure": "none"}), vec![]),
        ] {
            let found = all_jobs(&lab.store, &filter(fields.clone())).await;
            assert_eq!(Vec::from_iter(found.iter().map(|job| job.id)), expected, "{fields}");
        }
        let wanted = filter(json!({"error_code": "timed_out", "since": then}));
        assert_eq!(lab.store.retry_matching(&all(), &wanted, None).await.unwrap().retried, 1);
        let wanted = filter(json!({"error_code": "handler_error"}));
        assert_eq!(lab.store.cancel_matching(&all(), &wanted, None).await.unwrap().cancelled, 1);
        assert_eq!(
            [lab.job(late[0]).await.state, lab.job(late[1]).await.state],
            [State::Queued, State::Cancelled]
        );
    }
}

#[tokio::test]
async fn batches_are_found_by_state_past_those_in_others() {
    let lab = Lab::new().await;
    let oldest = lab.submit_batch(json!({"stages": [{"task": "work"}]})).await;
    lab.store.cancel_batch(&all(), oldest).await.unwrap();
    for _ in 0..7 {
        lab.submit_batch(json!({"stages": [{"task": "work"}]})).await;
    }
    let mut page = lab.store.batches_in(&all(), Some(State::Cancelled), &Paging::new(2, None)).await.unwrap();
    while page.items.is_empty() {
        let paging = Paging::new(2, Some(page.next_cursor.unwrap()));
        page = lab.store.batches_in(&all(), Some(State::Cancelled), &paging).await.unwrap();
    }
    assert_eq!((page.items.len(), page.items[0].id, page.next_cursor), (1, oldest, None));
}

#[tokio::test]
async fn every_waiting_job_of_a_tenant_is_counted_under_its_reason() {
    let mut lab = Lab::new().await;
    let mut worker = lab.worker(8).await;
    lab.set_tenant("a", json!({"limit": 2})).await;
    lab.set_quota("mail", json!({"concurrency": 1})).await;
    for (count, mut fields) in [
        (3, json!({"key": "k"})),
        (4, json!({"quota": "mail"})),
        (6, json!({})),
        (5, json!({"task": "other"})),
        (1, json!({"delay_ms": 9000})),
    ] {
        fields["tenant"] = json!("a");
        lab.submit_many(count, fields).await;
    }
    assert_eq!(worker.claim().await.len(), 2);
    let backlog = lab.store.backlog("a").await.unwrap();
    assert_eq!(
        Vec::from_iter(backlog.iter().map(|part| (part.jobs, &*part.waiting.reason))),
        [(6, "tenant_limit"), (5, "no_worker"), (3, "quota"), (2, "key"), (1, "scheduled")]
    );
}
