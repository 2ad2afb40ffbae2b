//! What must be true of each step, from the store before it and after it.

use std::collections::BTreeMap;

use super::fairness::FairnessAudit;
use super::snapshot::{Job, Read, Snapshot, amounts, unpack};
use super::{
    Verdict, batching, books, failures, gates, handoffs, isolation, placement, require, schedules, waiting,
};

/// What the workload knows of the step that it took.
#[derive(Default)]
pub struct Claims {
    /// It was a repeat, or showed only stale tokens.
    pub changes_no_job: bool,
    /// The only attempts that it may have ended, if it was a turn.
    pub reported: Option<Vec<u64>>,

    /// It may have packed this tenant's jobs and webhooks for another cell.
    pub departing: Option<String>,
    /// It unpacked a parcel.
    pub is_arrival: bool,
    pub accepted: Vec<String>,
    pub retried: Vec<String>,
    /// The jobs and batches whose webhooks were taken.
    pub delivered: Vec<String>,
    /// Some of its reports said what they had used of a quota.
    pub corrects: bool,
    /// A worker was left with room that it had asked to fill.
    pub left_idle: Option<String>,
    /// It was a step of upkeep, and whether that had anything to do.
    pub upkeep: Option<bool>,
}

#[derive(Default)]
pub struct Auditor {
    pub store: Snapshot,
    pub fairness: Option<FairnessAudit>,
    last_token: i64,
    quotas: gates::QuotaAudit,
    /// A start bucket for each tenant: its rate, its tokens, and when it was filled.
    buckets: BTreeMap<String, (String, f64, i64)>,
}

impl Auditor {
    pub fn audit(&mut self, after: Snapshot, claims: &Claims) -> Verdict {
        let before = std::mem::take(&mut self.store);
        require!(
            !claims.changes_no_job || before.jobs == after.jobs,
            "a repeated or stale call changed a job"
        );
        check_changes(&before, &after, claims)?;
        books::check(&after)?;
        failures::check(&after)?;
        placement::check(&before, &after)?;
        batching::check(&before, &after)?;
        handoffs::check(&before, &after)?;
        gates::check_keys(&before, &after, claims)?;
        self.quotas.check(&before, &after, claims)?;
        waiting::check(&before, &after, claims)?;
        schedules::check(&before, &after, claims)?;
        check_webhooks(&before, &after, claims)?;
        let mut started: Vec<_> =
            after.jobs.iter().filter(|(id, job)| is_start(before.jobs.get(*id), job)).collect();
        started.sort_by_key(|(_, job)| job.token());
        for (id, job) in started {
            require!(job.token() > self.last_token, "job {id} got a token that is not the greatest yet");
            self.last_token = job.token();
            check_start(&before, &after, claims, id, job)?;
            // A gang counts as one start.
            if job.option("rank").int() == 0 {
                self.check_start_rate(&after, job.tenant())?;
            }
        }
        check_admission(&before, &after, claims)?;
        isolation::check(&before, &after, claims)?;
        self.buckets.retain(|tenant, (rate, ..)| *rate == after.setting(tenant, "start_rate").to_string());
        if let Some(fairness) = &mut self.fairness {
            fairness.check(&before, &after)?;
        }
        self.store = after;
        Ok(())
    }

    fn check_start_rate(&mut self, store: &Snapshot, tenant: &str) -> Verdict {
        let rate = store.setting(tenant, "start_rate");
        if rate.is_nil() {
            return Ok(());
        }
        let (_, tokens, at_ms) =
            self.buckets.entry(tenant.into()).or_insert((rate.to_string(), rate["burst"].float(), store.now));
        *tokens = rate["burst"]
            .float()
            .min(*tokens + (store.now - *at_ms) as f64 * rate["per_second"].float() / 1000.0)
            - 1.0;
        *at_ms = store.now;
        require!(*tokens > -1e-6, "tenant {tenant} passed its start rate");
        Ok(())
    }
}

pub fn is_start(before: Option<&Job>, after: &Job) -> bool {
    let has_lost_to_copy = after.trail("stop").text() == "beaten";
    after.state() == "running"
        && !has_lost_to_copy
        && before.is_none_or(|before| before.token() != after.token())
}

fn is_revived(before: &Snapshot, job: &Job) -> bool {
    let batch = before.record(&format!("batch:{}", job.option("batch").text()));
    let parent = before.jobs.get(job.option("parent").text());
    (!batch["revival"].is_nil() || parent.is_some_and(|parent| !parent.trail("is_reviving").is_nil()))
        && job.state() != "succeeded"
}

/// No job is lost, final states stay final, and only its own token or its lease ends an attempt.
fn check_changes(before: &Snapshot, after: &Snapshot, claims: &Claims) -> Verdict {
    for id in &claims.accepted {
        require!(after.jobs.contains_key(id), "accepted job {id} is not stored");
    }
    for (id, old) in &before.jobs {
        let Some(new) = after.jobs.get(id) else {
            require!(
                old.is_final()
                    || old.is_copy()
                    || claims.departing.as_deref() == Some(old.tenant())
                    || !before.hold(old.tenant())["purge"].is_nil(),
                "live job {id} has vanished"
            );
            continue;
        };
        require!(
            !old.is_final() || old == new || claims.retried.contains(id) || is_revived(before, old),
            "job {id} changed after its end"
        );
        let has_ended = old.state() == "running"
            && !old.is_offered()
            && (new.state() != "running" || new.token() != old.token());
        if let Some(reported) = claims.reported.as_ref().filter(|_| has_ended) {
            require!(
                [old, before.jobs.get(old.trail("copy").text()).unwrap_or(old)]
                    .iter()
                    .any(|job| reported.contains(&(job.token() as u64))),
                "a stale report ended job {id}'s attempt"
            );
        }
    }
    Ok(())
}

/// Every end of a job outside a batch is to be sent, and stays so until it has been.
fn check_webhooks(before: &Snapshot, after: &Snapshot, claims: &Claims) -> Verdict {
    for (tenant, _) in
        after.records("tenant:").filter(|(tenant, _)| !after.setting(tenant, "webhook_url").is_nil())
    {
        let pending = |store: &Snapshot| -> Vec<_> {
            store
                .members(&format!("webhooks:{tenant}"))
                .iter()
                .map(|member| unpack(member)[1].text().to_owned())
                .collect()
        };
        let ended = after.jobs.iter().filter(|(id, job)| {
            let is_new = job.is_final() && before.jobs.get(*id).is_some_and(|old| !old.is_final());
            is_new
                && job.tenant() == tenant
                && job.option("batch").is_nil()
                && after.hold(tenant)["purge"].is_nil()
        });
        let is_pending = pending(after);
        for id in pending(before).iter().chain(ended.map(|(id, _)| id)) {
            require!(
                is_pending.contains(id)
                    || claims.departing.as_deref() == Some(tenant)
                    || claims.delivered.contains(id),
                "the webhook of {id} is lost"
            );
        }
        require!(
            is_pending.is_empty() || after.has("webhook-tenants", tenant),
            "nothing will send {tenant}'s webhooks"
        );
    }
    Ok(())
}

fn check_start(before: &Snapshot, after: &Snapshot, claims: &Claims, id: &str, job: &Job) -> Verdict {
    let (tenant, pool) = (job.tenant(), after.record(&format!("pool:{}", job.pool())));
    let was_reported = |old: &Job| claims.reported.iter().flatten().any(|token| *token == old.token() as u64);
    let (hold, task_hold) = (after.hold(tenant), &pool["task_holds"][job.task()]);
    require!(
        job.is_offered()
            || job.is_handed()
            || before.jobs.get(id).is_some_and(|old| old.state() == "queued" || was_reported(old)),
        "job {id} started without being queued"
    );
    require!(
        after.setting(tenant, "limit").as_i64().is_none_or(|limit| after.running(&job.share()) <= limit),
        "{tenant} passed its limit"
    );
    require!(!before.is_leaving(tenant), "job {id} started in the cell that its tenant is leaving");
    require!(hold.is_nil() || !hold["automatic"].is_nil(), "job {id} started in quarantine");
    require!(
        task_hold.is_nil() || !task_hold["probe_ms"].is_nil(),
        "job {id} started while its task was paused"
    );
    require!(pool["settings"]["paused"].as_bool() != Some(true), "job {id} started in a paused pool");
    require!(
        job.option("deadline").as_i64().is_none_or(|deadline| deadline > after.now),
        "job {id} started past its deadline"
    );
    let limits = amounts(after.setting(tenant, "limit_resources"), 1000.0);
    let used = &after.shares[&job.share()].notes["used"];
    require!(
        limits.iter().all(|(name, limit)| !job.demand().contains_key(name) || used[&**name].int() <= *limit),
        "{tenant} passed its limit of a resource"
    );
    let worker = after.record(&format!("worker:{}", job.worker()));
    require!(worker["cordon"].is_nil(), "job {id} started on a cordoned worker");
    require!(
        worker["probation"].is_nil() || worker["held"].int() == 1,
        "job {id} started beside another, on probation"
    );
    let batch = before.record(&format!("batch:{}", job.option("batch").text()));
    require!(batch["stop"].is_nil(), "job {id} started after its batch was stopped");
    require!(
        batch.is_nil()
            // A retry takes a batch back to an earlier stage, and leaves the jobs that have been let go.
            || (!batch["is_reopened"].is_nil() && before.jobs.get(id).is_some_and(|old| old.state() != "scheduled"))
            || job.option("stage").int()
                <= after.record(&format!("batch:{}", batch["id"].text()))["stage"].int(),
        "job {id} started before its stage"
    );
    Ok(())
}

fn check_admission(before: &Snapshot, after: &Snapshot, claims: &Claims) -> Verdict {
    for tenant in
        claims.accepted.iter().filter(|id| !before.jobs.contains_key(*id)).map(|id| after.jobs[id].tenant())
    {
        let total = |record: &rmpv::Value| record["cost"].int() + record["reserved"].int();
        let cell = after.record("cell");
        require!(
            cell["settings"]["max_outstanding_cost"].as_i64().is_none_or(|max| total(cell) <= max),
            "the safety limit was passed"
        );
        if after.setting(tenant, "enforcement").text() != "warn" {
            let waiting = after
                .jobs
                .values()
                .filter(|job| job.tenant() == tenant && matches!(job.state(), "queued" | "scheduled"));
            require!(
                after.setting(tenant, "max_queued").as_u64().is_none_or(|max| waiting.count() as u64 <= max),
                "{tenant} passed max_queued"
            );
            let plan = after.record(&format!("plan:{}", after.plan_of(tenant)));
            require!(
                plan["settings"]["budget"].as_i64().is_none_or(|budget| total(plan) <= budget),
                "{tenant} passed its plan's budget"
            );
        }
    }
    Ok(())
}
