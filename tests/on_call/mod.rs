//! Finding out what fails and why, and letting a browser follow a job.

mod filters;
mod groups;
mod incident;
mod tasks;
mod watch;

use crate::support::*;

/// An error as an SDK reports it, which fails its job for good.
fn raised(kind: &str, message: &str) -> Ending {
    Ending::Failed(
        Failure::new("handler_error", format!("{kind}: {message}")).of_type(Some(kind)).permanent(),
    )
}

/// Has one job of the tenant end so for each ending.
async fn fail(
    lab: &Lab,
    worker: &mut Puppet,
    tenant: &str,
    endings: impl IntoIterator<Item = Ending>,
) -> Vec<Id> {
    let mut ids = Vec::new();
    for endings in Vec::from_iter(endings).chunks(worker.registration.slots) {
        let task = &worker.registration.tasks[0];
        ids.extend(lab.submit_many(endings.len(), json!({"tenant": tenant, "task": task})).await);
        let grants = worker.claim().await;
        worker.turn(grants.iter().zip(endings.to_vec()).collect(), 0).await;
    }
    ids
}

async fn groups(store: &Store, scope: &Scope) -> Vec<FailureGroup> {
    let (mut groups, mut cursor) = (Vec::new(), None);
    loop {
        let page = store.failures(scope, &FailureFilter::default(), &Paging::new(100, cursor)).await.unwrap();
        groups.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return groups;
        }
    }
}

/// Each group's count and summary.
async fn outline(store: &Store, scope: &Scope) -> Vec<String> {
    groups(store, scope).await.iter().map(|group| format!("{} {}", group.count, group.summary())).collect()
}

/// How many jobs a whole cancellation has cancelled, and how many it has dismissed.
async fn give_up(store: &Store, filter: &JobFilter) -> (u64, u64) {
    let (mut counts, mut cursor) = ((0, 0), None);
    loop {
        let step = store.cancel_matching(&all(), filter, cursor).await.unwrap();
        (counts, cursor) = ((counts.0 + step.cancelled, counts.1 + step.dismissed), step.next_cursor);
        if cursor.is_none() {
            return counts;
        }
    }
}

fn filter(fields: Value) -> JobFilter {
    serde_json::from_value(fields).unwrap()
}
