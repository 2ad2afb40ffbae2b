//! How much of a scheduler one API key, watch URL or tenant may have at a time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use evenhand_scheduler::Refusal;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Allowance {
    /// Bulk and batch requests that are being read and stored.
    LargeRequests,
    /// Reads that have not been answered.
    Reads,
    /// Those of them that are being served, and so may be ahead of another key's.
    ServedReads,
    LongPolls,
    Streams,
    /// The streams of one watch URL.
    Watchers,
    /// Those of all the watch URLs of a tenant.
    Watches,
    /// The reads that they make.
    WatchReads,
}

impl Allowance {
    /// Its size, the name of the limit, whose it is, and what it counts.
    fn terms(self) -> (usize, &'static str, &'static str, &'static str) {
        match self {
            Self::LargeRequests => (8, "large_requests", "key", "bulk or batch requests under way"),
            Self::Reads => (128, "reads", "key", "reads under way"),
            Self::ServedReads => (8, "reads", "key", "reads being served"),
            Self::LongPolls => (1000, "long_polls", "key", "long polls open"),
            Self::Streams => (200, "streams", "key", "event streams open"),
            Self::Watchers => (32, "watches", "watch URL", "streams open"),
            Self::Watches => (1000, "watches", "tenant", "streams of watch URLs open"),
            Self::WatchReads => (1, "watches", "tenant", "read for its watch URLs under way"),
        }
    }
}

/// Those that are in use, by key.
#[derive(Debug, Default)]
pub(crate) struct Allowances(Mutex<HashMap<(String, Allowance), Weak<Semaphore>>>);

impl Allowances {
    fn of(&self, key: &str, allowance: Allowance) -> Arc<Semaphore> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() == all.capacity() {
            all.retain(|_, semaphore| semaphore.strong_count() > 0);
        }
        let known = all.entry((key.into(), allowance)).or_default();
        let semaphore = known.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(allowance.terms().0)));
        *known = Arc::downgrade(&semaphore);
        semaphore
    }

    /// Waits behind this key's other requests, and nobody else's.
    pub async fn await_place(&self, key: &str, allowance: Allowance) -> Option<OwnedSemaphorePermit> {
        self.of(key, allowance).acquire_owned().await.ok()
    }

    /// A place, or a refusal if the key has them all.
    pub fn take_place(&self, key: &str, allowance: Allowance) -> Result<OwnedSemaphorePermit, Refusal> {
        self.of(key, allowance).try_acquire_owned().map_err(|_| {
            let (most, limit, whose, what) = allowance.terms();
            let problem = format!("`{limit}`: a {whose} may have {most} {what} on one scheduler");
            let mut refusal = Refusal::new("limit_exceeded", problem);
            (refusal.limit, refusal.retry_after_ms) = (Some(limit.into()), Some(1000));
            refusal
        })
    }
}
