//! The vocabulary. Each type has two forms: JSON for people and HTTP, MessagePack for Lua.

pub(crate) mod access;
pub(crate) mod activity;
pub(crate) mod batch;
pub(crate) mod cell;
pub(crate) mod diagnosis;
pub(crate) mod failure;
pub(crate) mod filter;
pub(crate) mod ids;
pub(crate) mod job;
pub(crate) mod json;
pub(crate) mod metadata;
pub(crate) mod new_job;
pub(crate) mod page;
pub(crate) mod placement;
pub(crate) mod pool;
pub(crate) mod quota;
pub(crate) mod results;
pub(crate) mod schedule;
pub(crate) mod secret;
pub(crate) mod settings;
pub(crate) mod split;
pub(crate) mod stored_bytes;
pub(crate) mod tenant;
pub(crate) mod time;
pub(crate) mod traceparent;
pub(crate) mod upgrade;
pub(crate) mod usage;
pub(crate) mod usage_row;
mod whole_numbers;
pub(crate) mod worker;

pub use access::{ApiKey, AuditEntry, Author, IssuedKey, NewKey, Role, Scope};
pub use activity::{Activity, Concern, Demand, Portion, Sample, Surplus, TenantActivity, Unserved};
pub use batch::{Batch, NewBatch, OnFailure, Stage};
pub use cell::{Cell, CellAdvice, CellEntry, Move};
pub use diagnosis::{Advice, Diagnosis, Finding};
pub use failure::{FailureFilter, FailureGroup};
pub use filter::{Cancelled, JobFilter, Retried};
pub use ids::{Id, Token};
pub use job::{Attempt, Counts, Job, JobError, LogEntry, Logs, Measured, Outcome, Progress, State, Waiting};
pub use json::Json;
pub use new_job::{Merge, NewJob, Priority, Submitted};
pub use page::{Page, Paging};
pub use placement::{Booking, Gang, Member, NewBooking, Reservation, Shape};
pub use pool::{Pool, Task};
pub use quota::{Quota, QuotaScope, QuotaSettings};
pub use results::JobResult;
pub use schedule::{NewSchedule, Overlap, Schedule, Tick, TickOutcome, TroubledSchedule};
pub use settings::{
    BatchOrder, CellSettings, Change, Changed, Enforcement, Fairness, PoolSettings, Rate, Settings,
};
pub use split::{Part, PartResult, Round, Split};
pub use stored_bytes::StoredBytes;
pub use tenant::{Backlog, Hold, LimitHit, Plan, Tenant, TenantStatus, Webhooks};
pub use time::Timestamp;
pub use upgrade::{OldWorker, Upgrade};
pub use usage::{TaskUsage, Usage, UsageGroup, UsageQuery};
pub use worker::{IsolationStatus, WorkerState, WorkerStatus};

/// Gives an enum of plain words `Display`, in the spelling that JSON uses.
macro_rules! display_as_json {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}
display_as_json!(
    State,
    Outcome,
    Priority,
    Merge,
    Overlap,
    TickOutcome,
    QuotaScope,
    Role,
    BatchOrder,
    Fairness,
    TenantStatus,
    WorkerState
);
