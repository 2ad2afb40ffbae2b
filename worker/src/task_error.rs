use std::fmt;
use std::time::Duration;

use evenhand_scheduler::internal::Failure;

/// Why a handler gave no result. Any error converts to one that is retried, so `?` works.
#[derive(Clone, Debug)]
pub struct TaskError(pub(crate) Failure);

impl TaskError {
    /// Fails this attempt. The job is tried again after its backoff, if it has attempts left.
    pub fn retry(message: impl fmt::Display) -> Self {
        Self(Failure::new("handler_error", message.to_string()))
    }

    /// The same, with this wait in place of the backoff.
    pub fn retry_after(wait: Duration, message: impl fmt::Display) -> Self {
        Self(Self::retry(message).0.after(Some(wait)))
    }

    /// Passes on an outside service's word to wait. It pauses the job's quota, and uses no attempt.
    pub fn throttled(wait: Duration) -> Self {
        Self(Failure::throttled(wait))
    }

    /// Gives up the slot until all the job's children have ended. It uses no attempt, and the handler then begins again.
    pub fn wait_for_children() -> Self {
        Self(Failure::suspended(None))
    }

    /// The same, for a time.
    pub fn wait(time: Duration) -> Self {
        Self(Failure::suspended(Some(time)))
    }

    /// Fails the job for good.
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self(Self::retry(message).0.permanent())
    }
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl<E: std::error::Error> From<E> for TaskError {
    fn from(error: E) -> Self {
        let name = std::any::type_name::<E>().split('<').next();
        Self(Self::retry(error).0.of_type(name))
    }
}
