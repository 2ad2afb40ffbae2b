use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::job::Job;
use super::time::Timestamp;

/// Which groups of failures to list. A group must match every field that is set.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct FailureFilter {
    /// Counts only this tenant's jobs.
    pub tenant: Option<String>,
    /// Only this task's groups.
    pub task: Option<String>,
    /// Only groups in which a job has failed since then.
    pub since: Option<Timestamp>,
}

/// Failed jobs of one task, whose errors differ only in ids, numbers and addresses.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct FailureGroup {
    /// The same for as long as the error is. It is the value of the filter `failure`.
    pub id: String,
    /// Absent for the one group of the jobs that had no room in another.
    pub task: Option<String>,
    /// The code of its jobs' errors.
    pub code: Option<String>,
    /// Their type or class, if they have one.
    pub r#type: Option<String>,
    /// Their message, with `*` for what differs. Absent if it is broad, and for a reader who may not see messages.
    pub message: Option<String>,
    /// Its jobs' messages may be of any kind, since there was no room for more groups.
    pub is_broad: bool,
    /// Its jobs. One leaves when it is retried, dismissed or deleted.
    pub count: u64,
    /// How many tenants they belong to.
    pub tenants: u64,
    /// When the first failed, since the group was last empty.
    pub first_at: Timestamp,
    /// When the last failed.
    pub last_at: Timestamp,
    /// The workers' version, if the task first had this error in the last hour, from a version that was new.
    pub new_in_version: Option<String>,
    /// Its newest job, without the payload.
    pub sample: Option<Job>,
    /// That job's traceback. If it gave none, a reader who may see logs gets the end of its log.
    pub traceback: Option<String>,
}

impl FailureGroup {
    /// The error on one line.
    #[doc(hidden)]
    pub fn summary(&self) -> String {
        let Some(kind) = self.r#type.as_ref().or(self.code.as_ref()) else { return "other errors".into() };
        match self.message.as_deref() {
            None if self.is_broad => format!("{kind}, with various messages"),
            None | Some("") => kind.clone(),
            Some(message) => format!("{kind}: {message}"),
        }
    }
}
