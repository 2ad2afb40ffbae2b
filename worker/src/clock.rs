//! The time against which an attempt's time-outs count, where its runner says when the handler has begun.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::lock;

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

/// A run is not blamed for its time-out if others may have taken this part of its time.
const HINDERED_PART: u32 = 10;

struct Run {
    since: Instant,
    hindered: Duration,
}

#[derive(Default)]
pub(crate) struct Clock {
    run: Mutex<Option<Run>>,
    pub changed: Notify,
    excuse: Notify,
}

impl Clock {
    /// Starts it from zero.
    pub fn start(&self) {
        *lock(&self.run) = Some(Run { since: Instant::now(), hindered: Duration::ZERO });
        self.changed.notify_one();
    }

    pub fn stop(&self) {
        *lock(&self.run) = None;
        self.changed.notify_one();
    }

    pub fn since(&self) -> Option<Instant> {
        lock(&self.run).as_ref().map(|run| run.since)
    }

    /// Counts time in which another attempt may have kept this one from running.
    pub fn hinder(&self, time: Duration) {
        lock(&self.run).iter_mut().for_each(|run| run.hindered += time);
    }

    /// Whether a time-out that has just passed may be another's fault. If so it stops, and tells the runner.
    pub fn excuses(&self) -> bool {
        let run = lock(&self.run).take_if(|run| HINDERED_PART * run.hindered >= run.since.elapsed());
        run.inspect(|_| self.excuse.notify_one()).is_some()
    }

    /// Completes when a time-out has been excused.
    pub async fn excused(&self) {
        self.excuse.notified().await;
        while self.since().is_some() {
            self.excuse.notified().await;
        }
    }
}
