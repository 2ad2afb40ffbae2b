//! What must be true of parents, their children, and the results that are kept for them.

use std::collections::{BTreeMap, BTreeSet};

use super::auditor::Claims;
use super::snapshot::{Job, Read, Snapshot};
use super::{Verdict, require};

fn roster_of(job: &Job) -> String {
    match job.option("parent").as_str() {
        Some(parent) => parent.into(),
        None => format!("{}/{}", job.option("batch").text(), job.option("stage")),
    }
}

fn is_settled(store: &Snapshot, job: &Job) -> bool {
    !store.is_in_transit(job.option("batch").text()) && store.hold(job.tenant())["purge"].is_nil()
}

fn check_parent(before: &Snapshot, after: &Snapshot, id: &str, job: &Job, live: i64) -> Verdict {
    let has_chore = |name: String| after.has_chore(job.tenant(), &name);
    require!(
        job.state() == "succeeded" || job.unended() == live,
        "job {id} miscounts its {live} live children"
    );
    if !job.trail("is_reviving").is_nil() {
        require!(has_chore(format!("retry_children/{id}")), "nothing will retry the children of job {id}");
    } else if job.trail("wait").text() == "children" {
        require!(live > 0, "job {id} waits for no child");
    }
    let was_waiting = before.jobs.get(id).is_some_and(|old| old.trail("wait").text() == "children");
    if was_waiting && job.state() == "cancelled" && live > 0 {
        let chore = format!("cancel_children/{id}/{}", job.trail("awaited"));
        require!(has_chore(chore), "nothing will cancel the children of job {id}");
    }
    Ok(())
}

fn check_kept(before: &Snapshot, store: &Snapshot, id: &str, job: &Job) -> Verdict {
    let batch = store.record(&format!("batch:{}", job.option("batch").text()));
    let (is_wanted, chore) = match job.option("parent").as_str() {
        Some(parent) => (
            store.jobs.get(parent).is_some_and(|parent| parent.state() != "succeeded"),
            format!("spare_children/{parent}"),
        ),
        None => {
            let has_next = !batch["left"][job.option("stage").int() as usize].is_nil();
            (has_next && batch["finished_ms"].is_nil(), format!("spare_stages/{}", batch["id"].text()))
        }
    };
    // A batch that is retried after its end has left its results to retention already.
    let was_left = before.jobs.get(id).is_some_and(|old| old.is_final() && !old.is_needed());
    let may_be_left = job.option("parent").is_nil() && (was_left || !batch["is_reopened"].is_nil());
    require!(
        !is_wanted || job.is_needed() || may_be_left,
        "job {id} is left to retention, and may still be read"
    );
    require!(
        is_wanted || !job.is_needed() || store.has_chore(job.tenant(), &chore),
        "job {id} would be kept for ever"
    );
    Ok(())
}

pub fn check(before: &Snapshot, after: &Snapshot, claims: &Claims) -> Verdict {
    let listed = || after.jobs.iter().filter(|(_, job)| !job.option("is_listed").is_nil());
    let rosters = after
        .collections("roster:")
        .flat_map(|(name, ids)| ids.iter().map(move |id| (name.to_owned(), &id[..])));
    let truth = listed().map(|(id, job)| (roster_of(job), id.as_bytes()));
    require!(
        BTreeSet::from_iter(rosters) == BTreeSet::from_iter(truth),
        "the rosters do not hold the listed jobs"
    );

    let mut live = BTreeMap::<&str, i64>::new();
    for (id, job) in listed().filter(|(_, job)| is_settled(after, job)) {
        if job.is_final() {
            check_kept(before, after, id, job)?;
        } else {
            *live.entry(job.option("parent").text()).or_default() += 1;
        }
    }
    for (id, job) in
        after.jobs.iter().filter(|(_, job)| !job.trail("children").is_nil() && is_settled(after, job))
    {
        check_parent(before, after, id, job, live.get(&**id).copied().unwrap_or(0))?;
    }
    for (id, old) in before.jobs.iter().filter(|(_, old)| old.is_needed() && is_settled(before, old)) {
        let has_left = claims.departing.as_deref() == Some(old.tenant());
        require!(after.jobs.contains_key(id) || has_left, "job {id} was removed while it was needed");
    }
    Ok(())
}
