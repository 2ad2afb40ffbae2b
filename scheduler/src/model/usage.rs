use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::stored_bytes::StoredBytes;

/// What each row of a usage report is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UsageGroup {
    /// A tenant, under one plan.
    #[default]
    Tenant,
    /// A plan.
    Plan,
    /// A tenant, under one plan, on one day.
    Day,
}

/// Which usage to report. Days are UTC dates such as `2026-01-05`, and are kept for 400.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UsageQuery {
    /// Only this tenant's.
    pub tenant: Option<String>,
    /// Only that under this plan.
    pub plan: Option<String>,
    /// The first day; the earliest unless stated.
    pub from: Option<String>,
    /// The last day; the latest unless stated.
    pub to: Option<String>,
    /// What each row is for.
    pub group: UsageGroup,
}

/// One row of a usage report.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Usage {
    /// The day, in a report by day.
    pub day: Option<String>,
    /// The tenant, unless the report is by plan.
    pub tenant: Option<String>,
    /// The plan that the tenant had at the time.
    pub plan: String,
    /// Elapsed time on slots, of every attempt whatever its outcome.
    pub slot_seconds: f64,
    /// The most slots that a tenant has held at once in one pool.
    pub peak_slots: u64,
    /// The cores that ended attempts had asked for, times their length.
    pub cpu_seconds: f64,
    /// The same for memory.
    pub memory_mb_seconds: f64,
    /// The same for GPUs.
    pub gpu_seconds: f64,
    /// Idle time of slots that were kept for its batches. It is not in `slot_seconds`.
    pub held_slot_seconds: f64,
    /// Attempts that were preempted.
    pub preemptions: u64,
    /// The slot time that those had used since their last checkpoints.
    pub wasted_slot_seconds: f64,
    /// Attempts started.
    pub starts: u64,
    /// Jobs that succeeded.
    pub succeeded: u64,
    /// Jobs that failed for good.
    pub failed: u64,
    /// Jobs that were cancelled.
    pub cancelled: u64,
    /// The cost of the work that was accepted.
    pub admitted_cost: u64,
    /// The cost of the work that a limit refused.
    pub rejected_cost: u64,
    /// The cost of the work that a limit would have refused, but for `enforcement = warn`.
    pub warned_cost: u64,
    /// The mean time from being queued to starting.
    pub mean_wait_ms: Option<f64>,
    /// The longest such time.
    pub max_wait_ms: u64,
    /// The part of starts that came within `slo_wait_ms`, where that is set.
    pub slo_attainment: Option<f64>,
    /// The mean time from cancelling a running job to its end.
    pub mean_cancel_ms: Option<f64>,
    /// What is in Redis now. A tenant's counts in the latest of its rows.
    #[serde(default)]
    pub stored_bytes: StoredBytes,
}

/// One tenant's use of one task, under one plan. An attempt counts when it ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TaskUsage {
    /// The tenant.
    pub tenant: String,
    /// The plan that it had at the time.
    pub plan: String,
    /// The task.
    pub task: String,
    /// Elapsed time on slots, of every attempt whatever its outcome.
    pub slot_seconds: f64,
    /// Attempts.
    pub starts: u64,
    /// Those that succeeded.
    pub succeeded: u64,
    /// Those that failed, timed out or ran out of memory.
    pub failed_attempts: u64,
}
