//! What is counted for each task: usage, totals, and errors that are new.

use evenhand_scheduler::internal::Registration;

use super::{fail, groups, raised};
use crate::support::*;

async fn worker_at(lab: &mut Lab, version: &str) -> Puppet {
    let (pool, tasks, version) = ("default".into(), vec!["work".into()], Some(version.into()));
    lab.enlist(Registration { pool, tasks, version, slots: 8, ..Registration::default() }).await
}

#[tokio::test]
async fn an_error_is_new_only_if_a_new_version_is_the_first_to_give_it() {
    let mut lab = Lab::new().await;
    let mut old = worker_at(&mut lab, "v1").await;
    fail(&lab, &mut old, "a", [raised("OSError", "disk 1 is full")]).await;
    let mut new = worker_at(&mut lab, "v2").await;
    let ids =
        fail(&lab, &mut new, "a", [raised("OSError", "disk 2 is full"), raised("KeyError", "'total'")]).await;
    let (job, listed) = (lab.job(ids[1]).await, lab.store.new_errors().await.unwrap());
    assert_eq!(
        Vec::from_iter(listed.iter().map(|new| (&*new.failure, &*new.version))),
        [(job.failure.as_deref().unwrap(), "v2")]
    );
    assert_eq!(
        (job.attempts[0].worker_name.as_deref(), job.attempts[0].version.as_deref()),
        (Some("w2"), Some("v2"))
    );
    assert_eq!(
        Vec::from_iter(groups(&lab.store, &all()).await.into_iter().map(|group| group.new_in_version)),
        [None, Some("v2".into())]
    );

    lab.jump(25 * 3_600_000).await;
    fail(&lab, &mut new, "a", [raised("ValueError", "a day later")]).await;
    assert!(lab.store.new_errors().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_task_whose_messages_keep_differing_has_its_kinds_read_once_a_day_and_forgotten_in_a_month() {
    let mut lab = Lab::new().await;
    let mut old = worker_at(&mut lab, "v1").await;
    for number in 0..140u32 {
        let word = String::from_iter(number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')));
        fail(&lab, &mut old, "a", [raised("OSError", &word)]).await;
    }
    let mut whole_reads = Vec::new();
    for message in ["k", "never seen"] {
        redis::<()>(&lab.url, &["CONFIG", "RESETSTAT"]).await.unwrap();
        fail(&lab, &mut old, "a", [raised("OSError", message)]).await;
        let info: redis::InfoDict = redis(&lab.url, &["INFO", "commandstats"]).await.unwrap();
        let stats = info.get::<String>("cmdstat_hgetall");
        whole_reads.push(stats.map(|stats| stats.split(',').next().unwrap().to_owned()));
    }
    assert_eq!(whole_reads[0], whole_reads[1]);

    for (days, version, listed) in [(1, "v2", 0), (31, "v3", 1)] {
        lab.jump(days * 86_400_000).await;
        let mut new = worker_at(&mut lab, version).await;
        fail(&lab, &mut new, "a", [raised("OSError", "never seen")]).await;
        assert_eq!(lab.store.new_errors().await.unwrap().len(), listed, "{version}");
    }
}

#[tokio::test]
async fn usage_and_totals_by_task_add_up_across_many_tasks_and_days() {
    let mut lab = Lab::new().await;
    let names = Vec::from_iter((10..50).map(|number| format!("t{number}")));
    let mut worker = lab.worker_of("default", &Vec::from_iter(names.iter().map(String::as_str)), 40).await;
    let first_day = lab.time(0)[..10].to_owned();
    for ending in [success(), raised("OSError", "x"), success()] {
        lab.store.submit_many(names.iter().map(|task| NewJob::new(task).tenant("a"))).await;
        let grants = worker.claim().await;
        lab.jump(2000).await;
        worker.finish_all(&grants, ending).await;
        lab.jump(8 * 3_600_000).await;
    }
    let figures = async |lab: &Lab, to: Option<&String>| {
        let mut query = UsageQuery::default();
        query.to = to.cloned();
        let rows = lab.store.task_usage(&query).await.unwrap();
        Vec::from_iter(
            rows.iter().map(|row| (row.slot_seconds, row.starts, row.succeeded, row.failed_attempts)),
        )
    };
    assert_eq!(figures(&lab, None).await, [(6.0, 3, 2, 1); 40]);
    assert_eq!(figures(&lab, Some(&first_day)).await, [(4.0, 2, 1, 1); 40]);
    let (totals, omitted) = lab.store.task_totals("default", 30).await.unwrap();
    let counts = Vec::from_iter(
        totals.iter().map(|task| (task.outcomes["succeeded"], task.outcomes["failed"], task.runtime.sum)),
    );
    assert_eq!((counts, omitted), (vec![(2.0, 1.0, 6000.0); 30], 10));

    lab.jump(63 * 86_400_000).await;
    fail(&lab, &mut worker, "a", [success()]).await;
    assert_eq!((figures(&lab, None).await.len(), lab.keys("task-usage").await.len()), (1, 0));
}

#[tokio::test]
async fn the_command_line_gives_usage_by_task_and_why_a_tenants_jobs_wait() {
    let fleet = Fleet::start().await;
    let _worker = fleet.worker(&[]).await;
    fleet.run(json!({"task": "fail", "tenant": "acme", "backoff_ms": 0})).await;
    fleet.submit(json!({"task": "unknown", "tenant": "acme"})).await;
    let csv = fleet.api.cli(&["usage", "--group", "task", "--csv"]).await.out;
    assert!(
        csv.starts_with("tenant,plan,task,slot_seconds,starts,succeeded,failed_attempts\nacme,default,fail,")
            && csv.ends_with(",3,0,3\n"),
        "{csv}"
    );
    assert!(fleet.api.cli(&["tenant", "why", "acme"]).await.out.contains("offers task `unknown`"));
}
