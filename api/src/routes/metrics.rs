//! Prometheus metrics. All come from Redis, so every scheduler gives the same ones.

mod exposition;
mod tasks;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use evenhand_scheduler::internal::Totals;
use evenhand_scheduler::{Activity, Cell, Paging, Pool, Quota, TenantActivity};
use utoipa_axum::routes;

use self::exposition::{CONTENT_TYPE, Exposition};
use super::Routes;
use crate::App;
use crate::auth::Observer;
use crate::problem::Answer;

/// These keep a scrape under 8,000 series.
const MAX_POOLS: usize = 20;
const MAX_CELLS: usize = 64;
const MAX_TENANTS: usize = 200;
const MAX_PLANS: u64 = 100;
const MAX_QUOTAS: usize = 20;
/// The tenants whose memory is shown by kind.
const MAX_HEAVIEST: usize = 40;

const MAX_RESOURCES: usize = 8;
const OUTCOMES: [&str; 9] = [
    "failed",
    "timed_out",
    "out_of_memory",
    "lost",
    "handed_back",
    "preempted",
    "cancelled",
    "throttled",
    "suspended",
];

/// A metric's name, its help, and its counter in the pool's totals.
const COUNTERS: [(&str, &str, &str); 10] = [
    (
        "lent_reservations_total",
        "Reservations that lent their room, having kept too much idle.",
        "lent_reservations",
    ),
    ("copies_total", "Second attempts at stragglers.", "copies"),
    ("copies_won_total", "Second attempts at stragglers that gave the result.", "copies_won"),
    ("lost_leases_total", "Attempts whose workers went silent.", "attempts_lost"),
    ("stale_results_total", "Writes refused for an old token.", "stale"),
    ("retries_total", "Failed attempts that are to be tried again.", "retries"),
    ("repeated_hand_backs_total", "Hand-backs of a job that has had two already.", "repeated_hand_backs"),
    ("admitted_cost_total", "The cost of accepted work.", "admitted_cost"),
    ("rejected_cost_total", "The cost of work that a limit refused.", "rejected_cost"),
    ("warned_cost_total", "The cost of work that a limit would have refused.", "warned_cost"),
];

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(read_metrics))
}

impl Exposition {
    fn gauges(&mut self, activity: &Activity) {
        let (pool, counts, demand) = (("pool", &*activity.pool), activity.counts, &activity.demand);
        let states = [
            ("scheduled", counts.scheduled),
            ("queued", counts.queued),
            ("running", counts.running),
            ("succeeded", counts.succeeded),
            ("failed", counts.failed),
            ("cancelled", counts.cancelled),
        ];
        for (state, count) in states {
            self.add("jobs", "Stored jobs.", &[pool, ("state", state)], count as f64);
        }
        let longest = |millis: fn(&TenantActivity) -> i64| {
            activity.tenants.iter().map(millis).max().unwrap_or(0) as f64 / 1000.0
        };
        let gauges = [
            ("queue_depth", "Queued jobs.", counts.queued as f64),
            (
                "oldest_wait_seconds",
                "The age of the oldest queued job.",
                longest(|tenant| tenant.oldest_wait_ms),
            ),
            (
                "starvation_seconds",
                "The longest that a runnable tenant has held no slot.",
                longest(|tenant| tenant.starved_ms),
            ),
            ("workers", "Live workers.", demand.workers as f64),
            ("slots", "The slots of live workers.", demand.slots as f64),
            (
                "utilization_ratio",
                "The part of the slots that is in use.",
                demand.running as f64 / demand.slots.max(1) as f64,
            ),
            ("demand_slots", "The slots that running and runnable jobs call for.", demand.demand as f64),
            ("desired_workers", "The workers that the demand calls for.", demand.desired_workers as f64),
            (
                "scaling_fails",
                "1 while the command that scales the pool fails.",
                demand.failure.is_some().into(),
            ),
            ("paused", "1 while the pool starts nothing.", activity.paused.into()),
            (
                "fairness_index",
                "Jain's index of waiting tenants' weighted slots; 1 if fewer than two wait.",
                activity.fairness_index.unwrap_or(1.0),
            ),
            ("contending_tenants", "The tenants that the fairness index is of.", activity.contending as f64),
            ("stuck_jobs", "Running jobs that seem to get nowhere.", activity.stuck as f64),
            ("unserved_jobs", "Queued jobs whose task no worker offers.", activity.unserved_jobs as f64),
        ];
        gauges.into_iter().for_each(|(name, help, value)| self.add(name, help, &[pool], value));
    }

    fn resources(&mut self, pool: &Pool) {
        for (name, amount) in pool.resources.iter().flatten().take(MAX_RESOURCES) {
            let (labels, used) = ([("pool", &*pool.name), ("resource", name)], pool.used.as_ref());
            self.add("resource_capacity", "How much of a resource the workers offer.", &labels, *amount);
            let used = used.and_then(|used| used.get(name)).unwrap_or(&0.0);
            self.add("resource_used", "How much of a resource running jobs hold.", &labels, *used);
        }
        self.add(
            "held_slots",
            "Idle slots that are kept for batches.",
            &[("pool", &pool.name)],
            pool.held_slots as f64,
        );
        let is_reserved = pool.reservation.is_some().into();
        self.add(
            "reserved",
            "1 while workers are kept for a job that does not fit yet.",
            &[("pool", &pool.name)],
            is_reserved,
        );
    }

    fn totals(&mut self, pool: &str, totals: &Totals) {
        let (pool, count) = (("pool", pool), |name: &str| totals.counters.get(name).copied().unwrap_or(0.0));
        self.add(
            "starts_total",
            "Attempts started.",
            &[pool],
            totals.wait.counts.iter().fold(0.0, |sum, count| sum + count),
        );
        self.add(
            "occupied_seconds_total",
            "Time for which slots have been held.",
            &[pool],
            count("slot_ms") / 1000.0,
        );
        self.add(
            "wasted_seconds_total",
            "Slot time that preempted attempts had used since their last checkpoints.",
            &[pool],
            count("wasted_ms") / 1000.0,
        );
        let held_s = count("held_ms") / 1000.0;
        self.add("held_seconds_total", "Idle time of slots that were kept for batches.", &[pool], held_s);
        COUNTERS.into_iter().for_each(|(name, help, counter)| self.add(name, help, &[pool], count(counter)));
        let others = OUTCOMES.map(|outcome| (outcome, count(&format!("attempts_{outcome}"))));
        for (outcome, count) in [("succeeded", count("succeeded"))].into_iter().chain(others) {
            self.add("attempts_total", "Attempts ended.", &[pool, ("outcome", outcome)], count);
        }
        for state in ["succeeded", "failed", "cancelled"] {
            self.add("finished_jobs_total", "Jobs ended.", &[pool, ("state", state)], count(state));
        }
        for outcome in ["fired", "skipped", "refused"] {
            let (labels, ticks) = ([pool, ("outcome", outcome)], count(&format!("ticks_{outcome}")));
            self.add(
                "schedule_ticks_total",
                "Ticks of schedules: fired, skipped or refused.",
                &labels,
                ticks,
            );
        }
        self.histogram("wait_seconds", "The time from being queued to starting.", &[pool], &totals.wait);
        self.histogram(
            "runtime_seconds",
            "How long attempts ran, unless they were stopped or lost.",
            &[pool],
            &totals.runtime,
        );
        self.histogram(
            "slowdown",
            "(wait + run) / max(run, 10 s) of attempts that succeeded.",
            &[pool],
            &totals.slowdown,
        );
        self.histogram(
            "cancellation_seconds",
            "From cancelling a running job to its end.",
            &[pool],
            &totals.cancel,
        );
    }

    fn cell(&mut self, cell: &Cell) {
        let gauges = [
            ("cell_up", "1 while the cell answers.", cell.is_up.into()),
            ("damaged_records", "Records that have been set aside as damaged.", cell.damaged_records as f64),
            (
                "troubled_schedules",
                "Schedules whose last three ticks have made no job.",
                cell.troubled_schedules as f64,
            ),
            ("cell_tenants", "The cell's tenants.", cell.tenants as f64),
            ("moving_tenants", "Tenants that are leaving the cell.", cell.moves.len() as f64),
            (
                "forwarding_jobs",
                "Inbox entries that are on their way to other cells.",
                cell.forwarding as f64,
            ),
            (
                "redis_memory_used_bytes",
                "The memory that the cell's Redis uses.",
                cell.memory_used_bytes.unwrap_or(0) as f64,
            ),
            (
                "redis_memory_max_bytes",
                "The maxmemory of the cell's Redis; 0 for none.",
                cell.memory_max_bytes.unwrap_or(0) as f64,
            ),
        ];
        gauges.into_iter().for_each(|(name, help, value)| self.add(name, help, &[], value));
        for schedule in &cell.troubled {
            let labels = [("tenant", &*schedule.tenant), ("schedule", &schedule.name)];
            self.add(
                "schedule_misses",
                "Ticks in a row that have made no job, for the ten worst.",
                &labels,
                schedule.misses as f64,
            );
        }
        for record in &cell.damaged {
            self.add(
                "damaged_record",
                "1 for each of the first ten damaged records.",
                &[("record", record)],
                1.0,
            );
        }
    }

    fn quota(&mut self, quota: &Quota) {
        let name = ("quota", &*quota.name);
        let metrics = [
            ("quota_waiting_jobs", "Jobs that wait for a quota.", quota.waiting as f64),
            ("quota_running_jobs", "Running jobs that use a quota.", quota.running as f64),
            (
                "quota_paused",
                "1 while an outside service has a quota paused.",
                quota.paused_until.is_some().into(),
            ),
            (
                "quota_throttles_total",
                "Attempts that an outside service told to wait.",
                quota.throttles as f64,
            ),
        ];
        metrics.into_iter().for_each(|(metric, help, value)| self.add(metric, help, &[name], value));
        for (rate, bucket) in quota.settings.rates.iter().flatten() {
            let (labels, used) =
                ([name, ("rate", rate)], quota.used.as_ref().and_then(|used| used.get(rate)));
            self.add(
                "quota_per_second",
                "How fast one of a quota's rates fills.",
                &labels,
                bucket.per_second,
            );
            self.add(
                "quota_used_total",
                "What attempts have used of one of a quota's rates.",
                &labels,
                *used.unwrap_or(&0.0),
            );
        }
    }

    fn heaviest(&mut self, activity: &Activity, count: usize) {
        let mut tenants = Vec::from_iter(&activity.tenants);
        tenants.sort_by_key(|tenant| std::cmp::Reverse(tenant.stored_bytes.total()));
        for tenant in tenants.into_iter().take(count) {
            for (kind, bytes) in tenant.stored_bytes.kinds().filter(|(_, bytes)| *bytes > 0) {
                let labels = [("pool", &*activity.pool), ("tenant", &tenant.name), ("kind", kind)];
                self.add(
                    "tenant_stored_bytes",
                    "What a tenant has in Redis's memory.",
                    &labels,
                    bytes as f64,
                );
            }
        }
    }

    fn tenant(&mut self, pool: &str, tenant: &TenantActivity) {
        let today = &tenant.today;
        let metrics = [
            ("tenant_running_jobs", "A tenant's running jobs.", tenant.running as f64),
            ("tenant_queued_jobs", "A tenant's queued jobs.", tenant.queued as f64),
            (
                "tenant_oldest_wait_seconds",
                "The age of a tenant's oldest queued job.",
                tenant.oldest_wait_ms as f64 / 1000.0,
            ),
            (
                "tenant_received_slots",
                "The slots that a tenant has held over the last 30 s.",
                tenant.received,
            ),
            ("tenant_owed_slots", "The slots that a tenant was owed over the last 30 s.", tenant.owed),
            ("tenant_starts_total", "A tenant's attempts started today.", today.starts as f64),
            ("tenant_occupied_seconds_total", "A tenant's slot time today.", today.slot_ms as f64 / 1000.0),
            (
                "tenant_admitted_cost_total",
                "The cost of a tenant's accepted work today.",
                today.admitted_cost as f64,
            ),
            (
                "tenant_rejected_cost_total",
                "The cost of a tenant's refused work today.",
                today.rejected_cost as f64,
            ),
            (
                "tenant_slo_starts_total",
                "A tenant's starts today that had an slo_wait_ms.",
                today.slo_starts as f64,
            ),
            (
                "tenant_slo_met_total",
                "A tenant's starts today that came within its slo_wait_ms.",
                today.slo_met as f64,
            ),
        ];
        let labels = [("pool", pool), ("tenant", &tenant.name)];
        metrics.into_iter().for_each(|(name, help, value)| self.add(name, help, &labels, value));
    }
}

/// Metrics, in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", tag = "health", responses((status = OK, body = String, content_type = "text/plain")))]
async fn read_metrics(State(app): State<App>, _: Observer) -> Answer<impl IntoResponse> {
    let (mut out, mut pools) =
        (Exposition::default(), app.cells.pools(&Paging::new(1000, None)).await?.items);
    let unless_home =
        |cell: Option<&str>| cell.filter(|cell| *cell != app.cells.home().cell_name()).map(String::from);
    pools.sort_by_key(|pool| -(pool.slots + pool.counts.live()));
    let mut omitted_tasks = 0;
    let omitted = pools.split_off(pools.len().min(MAX_POOLS)).len();
    for pool in &pools {
        out.cell = unless_home(pool.cell.as_deref());
        let store = app.cells.store(pool.cell.as_deref()).await?;
        let (activity, totals) = store.measurements(&pool.name).await?;
        omitted_tasks += out.tasks(&store, &pool.name, pools.len()).await?;
        out.gauges(&activity);
        out.resources(pool);
        out.heaviest(&activity, MAX_HEAVIEST / pools.len());
        out.totals(&pool.name, &totals);
        activity
            .tenants
            .iter()
            .take(MAX_TENANTS / pools.len())
            .for_each(|tenant| out.tenant(&pool.name, tenant));
    }
    for cell in app.cells.list().await?.iter().take(MAX_CELLS) {
        out.cell = unless_home(Some(&cell.name));
        out.cell(cell);
        if cell.is_up {
            out.new_errors(&app.cells.store(Some(&cell.name)).await?).await?;
        }
    }
    out.cell = None;
    for plan in app.cells.plans(&Paging::new(MAX_PLANS, None)).await?.items {
        let labels = [("plan", &*plan.name)];
        out.add(
            "plan_slo_starts_total",
            "Starts under a plan that had an slo_wait_ms.",
            &labels,
            plan.slo_starts as f64,
        );
        out.add(
            "plan_slo_met_total",
            "Starts under a plan that came within their slo_wait_ms.",
            &labels,
            plan.slo_met as f64,
        );
        out.add(
            "plan_outstanding_cost",
            "The cost of the live jobs under a plan.",
            &labels,
            plan.outstanding_cost as f64,
        );
    }
    let mut quotas = app.cells.quotas().await?;
    quotas.sort_by_key(|quota| -quota.jobs);
    quotas.iter().take(MAX_QUOTAS).for_each(|quota| out.quota(quota));
    out.add("omitted_pools", "Pools that are left out, to bound the number of series.", &[], omitted as f64);
    out.add(
        "omitted_tasks",
        "Tasks that are left out, to bound the number of series.",
        &[],
        omitted_tasks as f64,
    );
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], out.into_text()))
}
