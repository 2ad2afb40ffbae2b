use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::json::{from_json, lua_map};
use super::secret::{Secret, printable};
use crate::error::Refusal;

/// A token bucket.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rate {
    /// How fast it fills.
    #[serde(serialize_with = "plain_number")]
    pub per_second: f64,
    /// How much it holds.
    #[serde(serialize_with = "plain_number")]
    pub burst: f64,
}

impl Rate {
    /// A bucket that holds `burst` and fills at `per_second`.
    pub fn new(per_second: f64, burst: f64) -> Self {
        Self { per_second, burst }
    }
}

/// Writes 2.0 as 2, as the user most likely did.
pub(super) fn plain_number<S: serde::Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if number.fract() == 0.0 && number.abs() < 1e15 {
        serializer.serialize_i64(*number as i64)
    } else {
        serializer.serialize_f64(*number)
    }
}

fn optional_number<S: serde::Serializer>(number: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    match number {
        Some(number) => plain_number(number, serializer),
        None => serializer.serialize_none(),
    }
}

/// What admission does with a request that a plan's limit would refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Enforcement {
    /// Refuses it.
    Enforce,
    /// Accepts it, and records what would have been refused.
    Warn,
}

/// Which of a tenant's batches its next slot goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BatchOrder {
    /// That of the oldest job.
    Fifo,
    /// The one that runs fewest jobs.
    Share,
    /// The one that would finish first under `share`.
    Finish,
    /// As `share`, but slots move to the batches whose speed-up curves gain most from them.
    Performance,
}

/// The settings of a plan, or of a tenant, which override those of its plan.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Settings {
    /// Tenants only: the plan; `default` unless stated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// Plans only: the outstanding cost that its tenants share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<u64>,
    /// Its part of contended time, relative to other tenants'; 1 unless stated.
    #[serde(default, serialize_with = "optional_number")]
    pub weight: Option<f64>,
    /// Slots in each pool that it gets before anyone's share.
    pub floor: Option<u64>,
    /// Whether others may use its floor while it is idle; they may unless stated.
    pub lend_floor: Option<bool>,
    /// The most slots that it may hold in each pool.
    pub limit: Option<u64>,
    /// Resources in each pool that it gets before anyone's share.
    #[serde(default, deserialize_with = "lua_map")]
    pub floor_resources: Option<BTreeMap<String, f64>>,
    /// The most of some resources that it may hold in each pool.
    #[serde(default, deserialize_with = "lua_map")]
    pub limit_resources: Option<BTreeMap<String, f64>>,
    /// A job with no time-out, or a longer one than this, must be preemptible.
    pub max_unpreemptible_ms: Option<u64>,
    /// A job that needs any of these resources must be preemptible.
    pub preemptible_resources: Option<Vec<String>>,
    /// The cost that it may submit.
    pub submit_rate: Option<Rate>,
    /// The attempts that it may start.
    pub start_rate: Option<Rate>,
    /// The most jobs that it may have waiting; 1,000,000 unless stated.
    pub max_queued: Option<u64>,
    /// The most bytes of payload that it may have waiting; 1 GiB unless stated.
    pub max_queued_bytes: Option<u64>,
    /// The most jobs in one batch or family, children included; 100,000 unless stated.
    pub max_batch_size: Option<u64>,
    /// The most schedules that it may have; 100 unless stated.
    pub max_schedules: Option<u64>,
    /// Which of its batches its next slot goes to; `fifo` unless stated.
    pub batch_order: Option<BatchOrder>,
    /// Under `performance`, the part of its speed on an equal share that a batch keeps; 0.95 unless stated.
    #[serde(default, serialize_with = "optional_number")]
    pub batch_alpha: Option<f64>,
    /// Whether admission limits refuse, or only record.
    pub enforcement: Option<Enforcement>,
    /// The wait within which a start counts as on time.
    pub slo_wait_ms: Option<u64>,
    /// The pools that it may use; all unless stated.
    pub pools: Option<Vec<String>>,
    /// The tasks that it may use; all unless stated.
    pub tasks: Option<Vec<String>>,
    /// The quotas that it may use; all unless stated.
    pub quotas: Option<Vec<String>>,
    /// The least cost of a job, by task.
    #[serde(default, deserialize_with = "lua_map")]
    pub min_cost: Option<BTreeMap<String, u64>>,
    /// The longest time-out, which is also that of a job that states none.
    pub max_timeout_ms: Option<u64>,
    /// The running time that a cost of 1 pays for; more comes out of the submit bucket. 60,000 unless stated.
    pub cost_unit_ms: Option<u64>,
    /// The failures in a row that trip its circuit breaker; 50 unless stated, and 0 for never.
    pub breaker_failures: Option<u64>,
    /// How long those failures must have gone on; 60,000 unless stated.
    pub breaker_after_ms: Option<u64>,
    /// The time between probes while the breaker is open; 30,000 unless stated.
    pub breaker_cooldown_ms: Option<u64>,
    /// Where the ends of its jobs and batches are sent.
    pub webhook_url: Option<String>,
    /// What they are signed with: `whsec_` and then 24 to 64 bytes in base64. It is never shown.
    pub webhook_secret: Option<String>,
}

// A URL may hold a credential.
crate::debug_fields!(Settings {
    plan,
    budget,
    weight,
    floor,
    lend_floor,
    limit,
    floor_resources,
    limit_resources,
    max_unpreemptible_ms,
    preemptible_resources,
    submit_rate,
    start_rate,
    max_queued,
    max_queued_bytes,
    max_batch_size,
    max_schedules,
    batch_order,
    batch_alpha,
    enforcement,
    slo_wait_ms,
    pools,
    tasks,
    quotas,
    min_cost,
    max_timeout_ms,
    cost_unit_ms,
    breaker_failures,
    breaker_after_ms,
    breaker_cooldown_ms,
    webhook_url: webhook_url.as_ref().map(Secret::new),
    webhook_secret: webhook_secret.as_ref().map(Secret::new),
});

/// What a pool shares equally among its tenants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fairness {
    /// Worker time, by weight.
    Time,
    /// Starts, by weight.
    Starts,
    /// Nothing: the oldest job goes first.
    Fifo,
}

/// The settings of a pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct PoolSettings {
    /// The rule; `time` unless stated.
    pub fairness: Option<Fairness>,
    /// How long a silent worker keeps its jobs; 15,000 unless stated.
    pub lease_ms: Option<u64>,
    /// How much a held slot counts against a tenant in advance; 60,000 unless stated.
    pub horizon_ms: Option<u64>,
    /// Slots kept free for newcomers: a number of them, or below 1 a part of the pool.
    #[serde(default, serialize_with = "optional_number")]
    pub headroom: Option<f64>,
    /// A job whose time-out is no longer than this may borrow headroom; 1,000 unless stated.
    pub headroom_return_ms: Option<u64>,
    /// Idle floors are lent only to jobs that are preemptible, or time out within this; to any unless stated.
    pub floor_return_ms: Option<u64>,
    /// How long a job waits for a worker with the labels that it prefers; 3,000 unless stated.
    pub locality_wait_ms: Option<u64>,
    /// How long an attempt runs before it may be preempted to even out shares; 10,000 unless stated.
    pub time_slice_ms: Option<u64>,
    /// How long finished jobs are kept; 7 days unless stated.
    pub retention_ms: Option<u64>,
    /// How much room finished jobs may take; 1 GiB unless stated.
    pub retention_bytes: Option<u64>,
    /// Whether it starts nothing. Submissions are still accepted.
    pub paused: Option<bool>,
    /// The fewest workers to ask for; 0 unless stated.
    pub min_workers: Option<u64>,
    /// The most workers to ask for; 100 unless stated.
    pub max_workers: Option<u64>,
    /// The slots of one worker; those of the last to join unless stated.
    pub worker_slots: Option<u64>,
    /// The least time between two changes of the desired count, except from zero; 30,000 unless stated.
    pub scale_cooldown_ms: Option<u64>,
    /// For how long fewer workers must have been enough before the count falls; 300,000 unless stated.
    pub scale_down_after_ms: Option<u64>,
}

/// The settings of a cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct CellSettings {
    /// The safety limit on the cost of all live jobs together.
    pub max_outstanding_cost: Option<u64>,
}

/// A change of settings. Those that it does not name stay as they are.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Change<T> {
    /// The settings to give values.
    pub set: T,
    /// The names of the settings to take back to their defaults.
    pub reset: Vec<String>,
    /// Whether only to check the change and say what it would do.
    pub dry_run: bool,
}

impl<T: Default> Change<T> {
    /// A change that sets whatever `edit` sets.
    pub fn with(edit: impl FnOnce(&mut T)) -> Self {
        let mut change = Self::default();
        edit(&mut change.set);
        change
    }
}

impl<T: Default + Serialize + serde::de::DeserializeOwned> Change<T> {
    /// Reads a JSON merge patch, in which `null` resets a setting.
    pub fn from_json(bytes: &[u8]) -> Result<Self, Refusal> {
        let named: Map<String, Value> = from_json(bytes)?;
        let known = serde_json::to_value(T::default()).unwrap_or_default();
        // `plan` and `budget` are left out of the default's JSON; Lua knows where each belongs.
        let is_known = |name: &str| {
            known.get(name).is_some() || known.get("weight").is_some() && matches!(name, "plan" | "budget")
        };
        if let Some(unknown) = named.keys().find(|name| !is_known(name)) {
            let name: String = unknown.chars().take(128).collect();
            return Err(Refusal::of_field("unknown_field", &name, "is not a known field"));
        }
        let reset = named.into_iter().filter(|(_, value)| value.is_null()).map(|(name, _)| name).collect();
        Ok(Self { set: from_json(bytes)?, reset, dry_run: false })
    }
}

/// What a change did, or in a dry run would do. A setting that is in one map only was or is unset.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Changed {
    /// Whether the thing did not exist before.
    pub created: bool,
    /// The old values of the settings that differ.
    #[schema(value_type = Object)]
    pub before: Map<String, Value>,
    /// Their new values.
    #[schema(value_type = Object)]
    pub after: Map<String, Value>,
}

crate::debug_fields!(Changed { created, before: printable(before), after: printable(after) });

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::secret::assert_hides;

    #[test]
    fn settings_and_their_changes_print_no_secret() {
        let change = Change::<Settings>::with(|settings| {
            settings.floor = Some(7);
            settings.webhook_url = Some("https://app:hunter2@example.com".into());
            settings.webhook_secret = Some("whsec_hunter2".into());
        });
        assert_hides(&change.set, "floor: Some(7)");
        assert_hides(&change, "floor: Some(7)");
        let both = serde_json::json!({"floor": 7, "webhook_url": change.set.webhook_url});
        let changed = serde_json::json!({"before": both, "after": both});
        assert_hides(&serde_json::from_value::<Changed>(changed).unwrap(), "floor");
    }
}
