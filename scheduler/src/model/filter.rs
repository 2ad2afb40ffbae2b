use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ids::Id;
use super::job::{Job, State};
use super::time::Timestamp;
use crate::error::Refusal;

/// Which jobs to list, retry or cancel. A job must match every field that is set.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct JobFilter {
    pub tenant: Option<String>,
    pub state: Option<State>,
    pub task: Option<String>,
    pub pool: Option<String>,
    pub batch: Option<Id>,
    /// The job whose children they are.
    pub parent: Option<Id>,
    /// The key that they take turns at.
    pub key: Option<String>,
    /// A key of `tenant`, or of the tenant `default`.
    pub idempotency_key: Option<String>,
    /// A group of failures. Without `state`, it stands for the group's failed jobs.
    pub failure: Option<String>,
    /// The code of the job's error, or of its last attempt's. Without `state`, it stands for jobs that it has ended.
    pub error_code: Option<String>,
    /// Jobs that ended at or after this time. A live job counts by when it was made.
    pub since: Option<Timestamp>,
    /// The same, for jobs before this time.
    pub until: Option<Timestamp>,
    /// Only running jobs that seem to get nowhere.
    pub stuck: bool,
    /// Lists give the newest first unless this is set.
    pub oldest_first: bool,
}

impl JobFilter {
    /// Its state, or the one that its error implies.
    #[doc(hidden)]
    pub fn implied_state(&self) -> Option<State> {
        self.state.or(match (&self.failure, self.error_code.as_deref()) {
            (None, None) => None,
            (None, Some("cancelled")) => Some(State::Cancelled),
            _ => Some(State::Failed),
        })
    }

    /// Whether a job matches the fields that format 1 passes over.
    pub(crate) fn admits(&self, job: &Job) -> bool {
        let at = job.finished_at.unwrap_or(job.created_at);
        (self.key.is_none() || job.key == self.key)
            && (self.parent.is_none() || job.parent == self.parent)
            && (self.failure.is_none() || job.failure == self.failure)
            && (self.error_code.is_none()
                || job.last_error().map(|error| &error.code) == self.error_code.as_ref())
            && self.since.is_none_or(|since| at >= since)
            && self.until.is_none_or(|until| at < until)
    }
}

/// What one step of a retry by filter did.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Retried {
    /// How many jobs were queued again.
    pub retried: u64,
    /// How many were not, for a limit or a stopped batch.
    pub refused: u64,
    /// Why the first of those was not.
    pub first_refusal: Option<Refusal>,
    /// Where the next step begins; absent after the last.
    pub next_cursor: Option<String>,
}

/// What one step of a cancellation by filter did.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Cancelled {
    /// How many jobs were cancelled, or told to stop.
    pub cancelled: u64,
    /// How many failed jobs were taken out of their group. They stay failed.
    #[serde(default)]
    pub dismissed: u64,
    /// Where the next step begins; absent after the last.
    pub next_cursor: Option<String>,
}
