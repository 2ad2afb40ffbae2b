use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ids::Id;
use super::job::{Counts, Waiting};
use super::settings::Settings;
use super::stored_bytes::StoredBytes;
use super::time::Timestamp;

/// Whether a tenant's jobs may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TenantStatus {
    /// They may.
    Active,
    /// They are held; submissions are still accepted.
    Quarantined,
    /// The tenant is being deleted.
    Purging,
}

/// Why a tenant's or a task's jobs are held.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Hold {
    /// As the operator or the circuit breaker gave it.
    pub reason: String,
    /// When it began.
    pub since: Timestamp,
    /// Whether a circuit breaker made it, and will end it when a probe succeeds.
    pub automatic: bool,
}

/// A request that reached a limit.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct LimitHit {
    /// The limit's name.
    pub limit: String,
    /// What the request was told, or would have been.
    pub message: String,
    /// When it came.
    pub at: Timestamp,
    /// False if it was accepted all the same, under `enforcement = warn`.
    pub enforced: bool,
}

/// How a tenant's webhooks have fared.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Webhooks {
    /// Those still to be delivered.
    pub pending: u64,
    /// Those that have been.
    pub delivered: u64,
    /// Those that were given up.
    pub abandoned: u64,
    /// Why the last try to fail did.
    pub last_failure: Option<String>,
    /// When it did.
    pub last_failure_at: Option<Timestamp>,
}

/// A tenant as it stands.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Tenant {
    /// Its name.
    pub name: String,
    /// The cell that takes its requests.
    pub cell: String,
    /// The cell that it is moving to, while it is.
    pub moving_to: Option<String>,
    /// Whether its jobs may run.
    pub status: TenantStatus,
    /// Why they may not.
    pub quarantine: Option<Hold>,
    /// The settings in force: its own, then its plan's, then the defaults.
    #[serde(flatten)]
    pub settings: Settings,
    /// The names of those that are its own.
    pub overrides: Vec<String>,
    /// Its stored jobs, in all pools.
    pub counts: Counts,
    /// The bytes of its waiting jobs' payloads.
    pub queued_bytes: i64,
    /// All that it has in Redis.
    #[serde(default)]
    pub stored_bytes: StoredBytes,
    /// The cost of its live jobs.
    pub outstanding_cost: i64,
    /// What is left in its submit bucket.
    pub submit_tokens: Option<f64>,
    /// Its last request that reached a limit.
    pub last_refusal: Option<LimitHit>,
    /// Present if it has a `webhook_url`.
    pub webhooks: Option<Webhooks>,
    /// When it came into being.
    pub created_at: Timestamp,
}

/// A plan as it stands.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Plan {
    /// Its name.
    pub name: String,
    /// Its settings, with the defaults where it has none.
    #[serde(flatten)]
    pub settings: Settings,
    /// The names of those that are its own.
    pub overrides: Vec<String>,
    /// The cost of its tenants' live jobs, which `budget` bounds.
    pub outstanding_cost: i64,
    /// Its tenants' starts that have had an `slo_wait_ms`.
    pub slo_starts: u64,
    /// Those of them that came within it.
    pub slo_met: u64,
}

/// Some of a tenant's jobs that wait for the same thing.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Backlog {
    /// How many they are.
    pub jobs: u64,
    /// Their pool, if they wait in one line for its workers.
    pub pool: Option<String>,
    /// Their task, likewise.
    pub task: Option<String>,
    /// The job at the front of that line.
    pub first: Option<Id>,
    /// What they wait for.
    pub waiting: Waiting,
}
