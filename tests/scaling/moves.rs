//! Moving a tenant, a parcel at a time, on a stepped clock.

use evenhand_scheduler::internal::Note;

use crate::support::*;

/// Where retention stands among the duties of upkeep, which is after the chores.
const RETENTION_DUTY: u32 = 13;

#[tokio::test]
async fn queued_jobs_keep_their_order_and_running_ones_finish_where_they_are() {
    let mut road = Road::new().await;
    let mut ids = road.home.submit_many(300, json!({"tenant": "acme"})).await;
    let mut old_worker = road.home.worker(4).await;
    let running = old_worker.turn(vec![], 1).await.granted;

    let journey = road.begin().await;
    assert!(!road.carry(&journey, 2).await);
    assert_eq!(road.home.fate(ids[299]).await, "queued moving");
    assert!(old_worker.claim().await.is_empty());
    ids.push(road.cells.submit(job(json!({"tenant": "acme"}))).await.unwrap().id);
    let tenant = road.cells.tenant("acme").await.unwrap();
    assert_eq!(
        (&*tenant.cell, tenant.moving_to.as_deref(), tenant.counts.live()),
        ("main", Some("away"), 301)
    );
    road.assert_consistent().await;

    assert!(!road.carry(&journey, 100).await, "one job still runs");
    assert_eq!(lab::ids(&road.away.worker(1).await.drain().await), ids[1..]);
    assert!(old_worker.finish(&running[0], success()).await);
    assert!(road.carry(&journey, 100).await);

    let tenant = road.cells.tenant("acme").await.unwrap();
    assert_eq!((&*tenant.cell, tenant.moving_to, tenant.settings.weight), ("away", None, Some(3.0)));
    assert_eq!(tenant.counts.succeeded, 301);
    assert_eq!(road.cells.job(&all(), ids[0]).await.unwrap().state, State::Succeeded);
    let usage = &road.cells.usage(&UsageQuery::default()).await.unwrap()[0];
    assert_eq!((usage.starts, usage.succeeded, usage.admitted_cost), (301, 301, 301));
    let audit = road.cells.audit(&Paging::default()).await.unwrap().items;
    assert_eq!([&audit[0].action, &audit[1].action], ["tenant.moved", "tenant.move"]);
    road.assert_consistent().await;
}

#[tokio::test]
async fn idempotency_keys_hold_during_a_move_and_after_it_even_where_their_jobs_are_gone() {
    let mut road = Road::new().await;
    let keyed = |key: &str| job(json!({"tenant": "acme", "idempotency_key": key}));
    let removed = road.cells.submit(keyed("removed")).await.unwrap().id;
    road.home.worker(1).await.drain().await;
    road.home.set_pool(json!({"retention_bytes": 0})).await;
    assert!(road.cells.job(&all(), removed).await.unwrap_err().is("not_found"));
    let first = road.cells.submit(keyed("kept")).await.unwrap().id;
    road.home.submit_many(200, json!({"tenant": "acme"})).await;

    let journey = road.begin().await;
    for parcels in [1, 100] {
        assert_eq!(road.carry(&journey, parcels).await, parcels > 1);
        for (key, id) in [("removed", removed), ("kept", first)] {
            let again = road.cells.submit(keyed(key)).await.unwrap();
            assert_eq!((again.id, again.repeated), (id, true));
        }
    }
    let other = job(json!({"tenant": "acme", "idempotency_key": "kept", "payload": 1}));
    assert!(road.cells.submit(other).await.unwrap_err().is("idempotency_mismatch"));
}

#[tokio::test]
async fn a_job_brings_its_payload_its_log_its_checkpoint_and_its_timer() {
    let mut road = Road::new().await;
    let payload = "x".repeat(5000);
    let id = road.home.submit(json!({"tenant": "acme", "payload": payload, "backoff_ms": 60_000})).await;
    let mut worker = road.home.worker(1).await;
    let grant = worker.claim_one().await;
    let note = Note { number: 1, log: Some("a line\n".into()), checkpoint: Some(vec![7]), progress: None };
    road.home.store.note(&worker.lease(&grant), &note).await.unwrap();
    worker.finish(&grant, failure()).await;

    let journey = road.begin().await;
    assert!(road.carry(&journey, 100).await);
    assert_eq!(road.away.fate(id).await, "scheduled backoff");
    assert_eq!(road.cells.logs(&all(), id, None).await.unwrap().items[0].text, "a line\n");
    road.away.pass(80_000).await;
    let mut worker = road.away.worker(1).await;
    let grant = worker.claim_one().await;
    let input = road.away.store.input(&worker.lease(&grant)).await.unwrap();
    assert_eq!((grant.attempt, input.checkpoint), (2, Some(vec![7])));
    assert_eq!(input.payload.unwrap().decode::<String>().unwrap(), payload);
}

#[tokio::test]
async fn a_batch_that_is_half_there_keeps_its_barrier_and_its_counts() {
    let mut road = Road::new().await;
    let stages = json!([{"task": "work", "count": 200}, {"task": "work", "count": 2, "gang": true}]);
    let id = road.home.submit_batch(json!({"tenant": "acme", "stages": stages})).await;

    let journey = road.begin().await;
    assert!(!road.carry(&journey, 1).await);
    let mut worker = road.away.worker(8).await;
    assert_eq!(worker.drain().await.len(), 64);
    let batch = road.cells.batch(&all(), id).await.unwrap();
    assert_eq!((batch.counts.succeeded, batch.counts.queued, batch.counts.scheduled), (64, 136, 2));
    road.assert_consistent().await;

    assert!(road.carry(&journey, 100).await);
    for _ in 0..3 {
        worker.drain().await;
        road.away.upkeep().await;
    }
    let batch = road.cells.batch(&all(), id).await.unwrap();
    assert_eq!((batch.state, batch.counts.succeeded), (State::Succeeded, 202));
    road.assert_consistent().await;
}

#[tokio::test]
async fn a_carrier_that_wakes_after_a_purge_brings_no_job_back_and_takes_none_away() {
    let mut road = Road::new().await;
    road.home.submit_many(3, json!({"tenant": "acme"})).await;
    let there = road.begin().await;
    assert!(road.carry(&there, 100).await);
    let back = road.cells.move_tenant("acme", "main", &by()).await.unwrap().unwrap();
    let step = road.away.store.move_out(&back, None).await.unwrap();
    let parcel = step.parcel.unwrap();
    road.home.store.move_in(&back, &parcel).await.unwrap();
    assert!(road.away.store.move_out(&back, step.number).await.unwrap().done);
    road.home.store.end_move(&back).await.unwrap();
    road.home.store.purge("acme", &by()).await.unwrap();
    road.home.upkeep().await;

    road.home.store.move_in(&back, &parcel).await.unwrap();
    assert!(road.home.store.tenant("acme").await.unwrap_err().is("not_found"));
    let id = road.home.submit(json!({"tenant": "acme"})).await;
    assert!(road.home.store.move_out(&there, None).await.unwrap().done);
    assert_eq!(lab::ids(&road.home.worker(4).await.drain().await), [id]);

    let again = road.begin().await;
    assert!(road.carry(&again, 100).await);
    assert_eq!(road.away.job(id).await.state, State::Succeeded);
    road.assert_consistent().await;
}

#[tokio::test]
async fn a_tenant_that_always_has_a_batch_in_the_making_still_gets_across() {
    let mut road = Road::new().await;
    let new = batch(json!({"tenant": "acme", "stages": [{"task": "work", "count": 2}]}));
    let (journey, mut accepted) = (road.begin().await, 0);
    let refusal = loop {
        match road.home.store.submit_batch(&new).await {
            Ok(_) => accepted += 1,
            Err(error) => break error,
        }
        assert!(!road.carry(&journey, 100).await);
        road.home.upkeep().await;
        assert!(accepted < 10, "new batches are never held off");
    };
    assert!(refusal.is("in_transit"), "{refusal}");
    road.cells.submit(job(json!({"tenant": "acme"}))).await.unwrap();

    assert!(road.carry(&journey, 100).await);
    assert_eq!(road.away.worker(8).await.drain().await.len(), 2 * accepted + 1);
    road.assert_consistent().await;
}

#[tokio::test]
async fn a_tenant_that_was_made_anew_at_home_stays_there_when_its_old_cell_is_added_again() {
    let mut road = Road::new().await;
    let journey = road.begin().await;
    assert!(road.carry(&journey, 100).await);
    road.cells.purge("acme", &by()).await.unwrap();
    road.away.upkeep().await;
    let entry = |fields: Value| serde_json::from_value::<CellEntry>(fields).unwrap();
    let closed = entry(json!({"redis_url": road.away.url, "dedicated_to": []}));
    road.cells.put_cell("away", &closed, &by()).await.unwrap();
    road.cells.remove_cell("away", &by()).await.unwrap();
    road.cells.submit(job(json!({"tenant": "acme"}))).await.unwrap();

    road.cells.put_cell("away", &entry(json!({"redis_url": road.away.url})), &by()).await.unwrap();
    Cells::new(road.home.store.clone()).submit(job(json!({"tenant": "acme"}))).await.unwrap();
    assert_eq!(road.home.tenant("acme").await.counts.queued, 2);
}

#[tokio::test]
async fn a_move_that_cannot_be_is_refused_with_its_cause() {
    let mut road = Road::new().await;
    let entry =
        serde_json::from_value(json!({"redis_url": road.away.url, "dedicated_to": ["other"]})).unwrap();
    road.cells.put_cell("away", &entry, &by()).await.unwrap();
    for (tenant, cell, cause) in
        [("nobody", "away", "no tenant"), ("acme", "nowhere", "names no cell"), ("acme", "away", "dedicated")]
    {
        let refusal = road.cells.move_tenant(tenant, cell, &by()).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(road.cells.move_tenant("acme", "main", &by()).await.unwrap().is_none());

    road.cells.put_cell("away", &CellEntry::default(), &by()).await.unwrap();
    road.home.submit_many(100, json!({"tenant": "acme"})).await;
    let journey = road.begin().await;
    road.carry(&journey, 1).await;
    assert!(road.cells.move_tenant("acme", "main", &by()).await.unwrap_err().is("conflict"));
    assert!(road.cells.purge("acme", &by()).await.unwrap_err().is("conflict"));
    assert!(road.cells.remove_cell("away", &by()).await.unwrap_err().is("conflict"));
}

#[tokio::test]
async fn advice_favours_a_large_steady_tenant_and_says_what_a_bursty_one_would_strand() {
    let mut lab = Lab::new().await;
    lab.set_pool(json!({"lease_ms": 600_000})).await;
    let mut worker = lab.worker(64).await;
    let mut start = async |lab: &Lab, tenant: &str, count| {
        lab.submit_many(count, json!({"tenant": tenant})).await;
        worker.claim().await
    };
    let (_, _, burst) =
        (start(&lab, "steady", 8).await, start(&lab, "small", 1).await, start(&lab, "bursty", 40).await);
    lab.jump(10_000).await;
    worker.finish_all(&burst, success()).await;
    lab.jump(90_000).await;

    let advice = Cells::new(lab.store.clone()).advise_at(7, Timestamp::from_millis(lab.now)).await.unwrap();
    let rows: Vec<_> =
        advice.iter().map(|one| (&*one.tenant, one.justified, one.peak_slots, one.stranded_slots)).collect();
    assert_eq!(rows, [("steady", true, 8, 0.0), ("bursty", false, 40, 36.0), ("small", false, 1, 0.0)]);
}

#[tokio::test]
async fn a_booking_that_stays_behind_does_not_bring_its_tenant_back() {
    let mut road = Road::new().await;
    let mut worker = road.home.worker(4).await;
    let now = road
        .home
        .store
        .job(&all(), road.home.submit(json!({"tenant": "acme"})).await)
        .await
        .unwrap()
        .created_at;
    let booking = NewBooking::new("acme", now, Timestamp::from_millis(now.as_millis() + 3_600_000), 1);
    road.home.store.book("default", &booking, &by()).await.unwrap();
    let journey = road.begin().await;
    assert!(road.carry(&journey, 100).await);

    road.home.submit_many(4, json!({"tenant": "other"})).await;
    assert_eq!(worker.claim().await.len(), 3, "the booking stands");
    assert!(road.home.store.submit(job(json!({"tenant": "acme"}))).await.unwrap_err().is("moved"));
    road.assert_consistent().await;
}

#[tokio::test]
async fn a_move_ends_although_its_tenant_submits_faster_than_parcels_travel() {
    let mut road = Road::new().await;
    let (journey, mut accepted, mut limits) = (road.begin().await, 0, std::collections::HashSet::new());
    for round in 0.. {
        for outcome in road.home.store.submit_many(vec![job(json!({"tenant": "acme"})); 300]).await {
            accepted += i64::from(outcome.is_ok());
            limits.extend(outcome.as_ref().is_err_and(|error| !error.is("moved")).then(|| limit_of(outcome)));
        }
        if road.carry(&journey, 3).await {
            break;
        }
        assert!(round < 100, "the move goes on and on");
    }
    assert_eq!((road.away.tenant("acme").await.counts.queued, limits), (accepted, ["moving".into()].into()));
}

#[tokio::test]
async fn a_move_waits_for_a_retried_batch_whose_jobs_retention_has_taken() {
    let mut road = Road::new().await;
    let id =
        road.home.submit_batch(json!({"tenant": "acme", "stages": [{"task": "work", "count": 2}]})).await;
    road.home.store.cancel_batch(&all(), id).await.unwrap();
    road.home.upkeep().await;
    road.home.store.retry_batch(&all(), id).await.unwrap();
    road.home.store.set_pool("default", &change(json!({"retention_bytes": 0})), &by()).await.unwrap();
    while !road.home.keys("job:").await.is_empty() {
        assert!(road.home.store.upkeep_step(RETENTION_DUTY).await.unwrap().worked);
    }

    let journey = road.begin().await;
    assert!(!road.carry(&journey, 100).await, "the batch is still to end");
    road.home.upkeep().await;
    assert!(road.carry(&journey, 100).await);
    assert!(road.home.keys("batch").await.is_empty() && road.home.keys("tenant:").await.is_empty());
    road.assert_consistent().await;
}
