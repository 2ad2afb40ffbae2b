use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::access::Scope;
use super::ids::Id;
use super::json::Json;
use super::new_job::{Merge, Priority};
use super::placement::Member;
use super::split::Part;
use super::time::Timestamp;

const WITHHELD: &str = "(withheld)";

/// Where a job or a batch is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// Waiting for a delay, a backoff, an earlier stage, its children or the end of a sleep.
    Scheduled,
    /// Waiting for a slot.
    Queued,
    /// A worker has it.
    Running,
    /// Ended with a result.
    Succeeded,
    /// Ended with an error; it can be retried.
    Failed,
    /// Ended on request; it can be retried.
    Cancelled,
}

impl State {
    /// Whether it has ended.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The handler gave a result.
    Succeeded,
    /// The handler gave an error. Counts against `max_attempts`.
    Failed,
    /// It ran or stalled too long, or passed the job's deadline. Counts against `max_attempts`.
    TimedOut,
    /// It passed its limit of memory. Counts against `max_attempts`.
    OutOfMemory,
    /// Its worker went silent for a whole lease. Counts against `max_lost`.
    Lost,
    /// It was stopped through no fault of its own, and counts against nothing.
    HandedBack,
    /// It was stopped to make room for another job, and counts against nothing.
    Preempted,
    /// The job was cancelled, or a copy of the attempt gave a result first.
    Cancelled,
    /// An outside service told it to wait. It counts against nothing.
    Throttled,
    /// The handler asked to wait, for its children or for a time. It counts against nothing.
    Suspended,
}

/// One run of a job on a worker.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Attempt {
    /// From 1.
    pub number: u64,
    /// The worker's id.
    pub worker: String,
    /// The name that the worker gave itself, which is its host's unless stated. A tenant does not see it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker_name: Option<String>,
    /// The version of the code that ran it, if its worker stated one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// When it was granted.
    pub started_at: Timestamp,
    /// Absent while it runs.
    pub finished_at: Option<Timestamp>,
    /// Absent while it runs.
    pub outcome: Option<Outcome>,
    /// What it used, on a worker that has cgroups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
    /// The GPUs that it was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Vec<String>>,
    /// What went wrong, if the handler failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<JobError>,
}

/// What an attempt's processes used, by their cgroup.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Measured {
    /// Time on a CPU.
    pub cpu_ms: Option<u64>,
    /// Memory at its peak, without the cache of files.
    pub peak_resident_bytes: Option<u64>,
    /// The same, with that cache.
    pub peak_memory_bytes: Option<u64>,
}

/// Why a job or an attempt did not succeed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct JobError {
    /// Stable, for programs.
    pub code: String,
    /// The error's type or class, if the handler's language gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub r#type: Option<String>,
    /// For people.
    pub message: String,
}

impl JobError {
    pub(crate) fn is_open_to(&self, scope: &Scope) -> bool {
        const OWN_WORDS: [&str; 10] = [
            "cancelled",
            "cannot_wait",
            "deadline_exceeded",
            "interrupted",
            "lease_lost",
            "out_of_memory",
            "stalled",
            "start_failed",
            "timed_out",
            "unreachable",
        ];
        scope.with_error_messages || OWN_WORDS.contains(&&*self.code)
    }
}

/// What a job is waiting for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Waiting {
    /// Stable, for programs: `no_worker`, `pool_full`, `tenant_limit`, `backoff` and so on.
    pub reason: String,
    /// For people.
    pub detail: String,
    /// For the reason `key`: a job that has one of its key's permits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Id>,
    /// When this wait ends, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// A queued job's place among its tenant's, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<u64>,
    /// A rough guess at its start, from how long such jobs have taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_start: Option<Timestamp>,
}

/// How far a handler says that it has come.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Progress {
    /// From 0 to 1.
    pub fraction: f64,
    /// What it is doing.
    pub message: String,
}

impl Progress {
    #[doc(hidden)]
    pub fn new(fraction: f64, message: &str) -> Self {
        let message = message.chars().take(200).collect();
        Self { fraction: if fraction.is_nan() { 0.0 } else { fraction.clamp(0.0, 1.0) }, message }
    }
}

/// A job as it stands. The options mean what they do when it is submitted.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Job {
    pub id: Id,
    pub tenant: String,
    pub task: String,
    pub pool: String,
    pub state: State,
    /// Absent for a reader who may not see data.
    #[schema(value_type = Json, required = false)]
    pub payload: Option<Json>,
    /// Absent until it has succeeded, and for a reader who may not see data.
    #[schema(value_type = Json, required = false)]
    pub result: Option<Json>,
    /// Why it failed or was cancelled.
    pub error: Option<JobError>,
    /// The group of failures that it is in.
    pub failure: Option<String>,
    /// Given when one waiting job is read.
    pub waiting: Option<Waiting>,
    /// Given when one job that has not ended is read: the moving average of its tenant's attempts at its task.
    pub expected_runtime_ms: Option<u64>,
    pub progress: Option<Progress>,
    /// It is running, and seems to get nowhere.
    pub stuck: bool,
    /// It is running, and has been told to stop.
    pub cancel_requested: bool,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// Oldest first. Of those that did not succeed, the last 20 are kept.
    pub attempts: Vec<Attempt>,
    pub batch: Option<Id>,
    /// The job that added it.
    pub parent: Option<Id>,
    /// Its stage of its batch, from 1.
    pub stage: Option<u64>,
    /// Its place among its parent's children, or else in its stage, from 0.
    pub index: Option<u64>,
    /// How many children it has added, if any.
    pub children: Option<u64>,
    /// The schedule that made it.
    pub schedule: Option<String>,
    /// The time of that schedule's tick.
    pub scheduled_for: Option<Timestamp>,
    #[serde(default, deserialize_with = "super::metadata::either")]
    pub metadata: Option<BTreeMap<String, String>>,
    pub idempotency_key: Option<String>,
    pub traceparent: Option<String>,
    pub key: Option<String>,
    pub key_limit: Option<u64>,
    pub merge: Option<Merge>,
    pub max_delay_ms: Option<u64>,
    /// For a job with a key: how many later submissions it has been the answer to.
    pub merged: Option<u64>,
    pub quota: Option<String>,
    #[serde(default, serialize_with = "super::quota::plain_amounts")]
    pub uses: Option<BTreeMap<String, f64>>,
    pub priority: Priority,
    pub cost: u64,
    pub slots: u64,
    pub resources: Option<BTreeMap<String, f64>>,
    pub require: Option<BTreeMap<String, String>>,
    pub prefer: Option<BTreeMap<String, String>>,
    pub spread: Option<String>,
    pub preemptible: bool,
    pub gang: Option<Member>,
    pub part: Option<Part>,
    pub runtime_hint_ms: Option<u64>,
    pub max_attempts: u64,
    pub max_lost: u64,
    pub backoff_ms: u64,
    pub timeout_ms: Option<u64>,
    pub stall_timeout_ms: Option<u64>,
    pub run_at: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
}

impl Job {
    /// What of it a scope may see. A handler's words may quote the payload, so they go along with that.
    pub(crate) fn seen_in(mut self, scope: &Scope) -> Self {
        if !scope.with_data {
            (self.payload, self.result) = (None, None);
        }
        if scope.tenant.is_some() {
            self.attempts.iter_mut().for_each(|attempt| attempt.worker_name = None);
        }
        let attempts = self.attempts.iter_mut().map(|attempt| &mut attempt.error);
        for error in attempts.chain([&mut self.error]).flatten().filter(|error| !error.is_open_to(scope)) {
            error.message = WITHHELD.into();
        }
        if let Some(progress) = self.progress.as_mut().filter(|_| !scope.with_progress_messages) {
            progress.message = WITHHELD.into();
        }
        self
    }

    /// The error that ended it; or while it is live, that of its last attempt to end.
    pub(crate) fn last_error(&self) -> Option<&JobError> {
        let last = self.attempts.iter().rfind(|attempt| attempt.outcome.is_some() && !self.state.is_final());
        self.error.as_ref().or(last.and_then(|attempt| attempt.error.as_ref()))
    }
}

/// The number of jobs in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Counts {
    pub scheduled: i64,
    pub queued: i64,
    pub running: i64,
    pub succeeded: i64,
    pub failed: i64,
    pub cancelled: i64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.scheduled += other.scheduled;
        self.queued += other.queued;
        self.running += other.running;
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.cancelled += other.cancelled;
    }
}

impl Counts {
    /// The jobs that have not ended.
    pub fn live(&self) -> i64 {
        self.scheduled + self.queued + self.running
    }
}

/// Some text that a handler logged.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct LogEntry {
    /// When it reached Redis.
    pub at: Timestamp,
    /// The attempt's number.
    pub attempt: u64,
    /// Whole lines as a rule, with their line ends.
    pub text: String,
}

/// Part of a job's log, of which the last 256 KiB are kept.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Logs {
    /// Oldest first.
    pub items: Vec<LogEntry>,
    /// Whether entries before these have been dropped.
    pub truncated: bool,
    /// Where to read on; absent once the job has ended and its log has been read.
    pub next_cursor: Option<String>,
}
