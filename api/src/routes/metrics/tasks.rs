//! The metrics that name a task.

use evenhand_scheduler::{Error, Store};

use super::exposition::Exposition;

/// In all pools together: the tasks whose attempts are counted, and those of them that get histograms.
const MAX_COUNTED: usize = 300;
const MAX_TIMED: usize = 50;

impl Exposition {
    /// Adds the tasks of one of so many pools, and gives how many it has left out.
    pub async fn tasks(&mut self, store: &Store, pool: &str, pools: usize) -> Result<u64, Error> {
        let (tasks, omitted) = store.task_totals(pool, MAX_COUNTED / pools).await?;
        for (rank, totals) in tasks.iter().enumerate() {
            let [pool, task] = [("pool", pool), ("task", &totals.task)];
            for (outcome, count) in &totals.outcomes {
                self.add(
                    "task_attempts_total",
                    "A task's attempts that have ended.",
                    &[pool, task, ("outcome", outcome)],
                    *count,
                );
            }
            if rank < MAX_TIMED / pools {
                self.histogram(
                    "task_wait_seconds",
                    "A task's time from being queued to starting.",
                    &[pool, task],
                    &totals.wait,
                );
                self.histogram(
                    "task_runtime_seconds",
                    "How long a task's attempts ran, unless they were stopped or lost.",
                    &[pool, task],
                    &totals.runtime,
                );
            }
        }
        Ok(omitted)
    }

    pub async fn new_errors(&mut self, store: &Store) -> Result<(), Error> {
        for new in store.new_errors().await? {
            let labels = [
                ("pool", &*new.pool),
                ("task", &new.task),
                ("version", &new.version),
                ("failure", &new.failure),
            ];
            self.add(
                "new_error",
                "1 for an hour after a new version has given a task a new kind of error.",
                &labels,
                1.0,
            );
        }
        Ok(())
    }
}
