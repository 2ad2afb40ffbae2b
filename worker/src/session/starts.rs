//! Starting granted attempts, and passing on word of their ends.
//!
//! Watching an attempt costs more than a brief handler does. So a function starts unwatched and, if
//! it ends at once and has said nothing, reports for itself. The rest are watched a moment later.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use evenhand_scheduler::Json;
use evenhand_scheduler::internal::{Ending, Failure, Grant, Report, vital};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::task::AbortOnDropHandle;

use super::Session;
use super::books::Done;
use crate::attempt::{Attempt, Handler};
use crate::clock::millis;
use crate::runners::Runner;
use crate::{Context, lock};

const UNWATCHED_FOR: Duration = Duration::from_millis(2);

/// An attempt that is held and not started yet, with its runner and its payload.
type Granted = (Arc<Attempt>, Option<Arc<Runner>>, Json);

fn report(attempt: &Attempt, ending: Ending, frees_slot: bool, done: &UnboundedSender<Done>) {
    let (id, token, measured) = (attempt.lease.id, attempt.lease.token, *lock(&attempt.measured));
    let used = lock(&attempt.used).take();
    let length = attempt.granted_at.elapsed();
    // Nobody listens once the worker has stopped.
    let _ =
        done.send(Done { report: Some(Report { id, token, ending, measured, used }), frees_slot, length });
}

/// Only one of an attempt's handler and its watcher gets true.
fn take_charge(attempt: &Attempt) -> bool {
    !attempt.is_in_charge.swap(true, Ordering::AcqRel)
}

impl Session {
    /// Holds the granted attempts, so that their leases are renewed, and starts them.
    pub(super) fn start(self: &Arc<Self>, granted: Vec<Grant>, done: &UnboundedSender<Done>) {
        let attempt = |mut grant: Grant| {
            // A job that has asked for none must not use those of the others.
            grant.options.gpus = grant.options.gpus.or(self.has_gpus.then(Vec::new));
            let runner = self.config.runners.get(&grant.task).cloned();
            let defaults = runner.as_ref().map(|runner| runner.defaults).unwrap_or_default();
            let (attempt, payload) =
                Attempt::new(self.notes.clone(), self.registration.id.clone(), grant, defaults);
            (attempt, runner, payload)
        };
        let (granted, mut held): (Vec<_>, _) = (granted.into_iter().map(attempt).collect(), lock(&self.held));
        for (attempt, ..) in &granted {
            if held.early_stops.remove(&attempt.lease.token) || self.handing_back.is_cancelled() {
                attempt.stop.cancel();
            }
            held.attempts.insert(attempt.lease.token, attempt.clone());
        }
        drop(held);
        self.start_all(granted, done);
    }

    fn start_all(self: &Arc<Self>, granted: Vec<Granted>, done: &UnboundedSender<Done>) {
        let mut unwatched = Vec::new();
        for (attempt, runner, payload) in granted {
            match runner {
                Some(runner)
                    if runner.is_function && attempt.has_input(&payload) && !attempt.stop.is_cancelled() =>
                {
                    let (work, own, done) =
                        ((runner.run)(payload, Context(attempt.clone())), attempt.clone(), done.clone());
                    let handler = self.config.handlers.spawn(async move {
                        match work.await {
                            ending @ Ending::Succeeded(_) if own.is_undisturbed() && take_charge(&own) => {
                                report(&own, ending, true, &done);
                                Ending::Stopped
                            }
                            ending => ending,
                        }
                    });
                    unwatched.push((attempt, runner, AbortOnDropHandle::new(handler)));
                }
                Some(runner) => self.watch(attempt, runner, Err(payload), done.clone()),
                None => {
                    let failure = Failure::new("unknown_task", "this worker does not offer the task");
                    report(&attempt, Ending::Failed(failure), true, done);
                }
            }
        }
        if !unwatched.is_empty() {
            let (session, done) = (self.clone(), done.clone());
            tokio::spawn(async move {
                tokio::time::sleep(UNWATCHED_FOR).await;
                for (attempt, runner, handler) in unwatched {
                    if take_charge(&attempt) {
                        session.watch(attempt, runner, Ok(handler), done.clone());
                    } else {
                        drop(handler.detach());
                    }
                }
            });
        }
    }

    /// `handler` is one that runs already, or else the payload to start one with.
    fn watch(
        self: &Arc<Self>,
        attempt: Arc<Attempt>,
        runner: Arc<Runner>,
        handler: Result<Handler, Json>,
        done: UnboundedSender<Done>,
    ) {
        let session = self.clone();
        tokio::spawn(vital("the watch on an attempt", async move {
            let handler = match handler {
                Ok(handler) => Some(handler),
                Err(payload) => attempt.begin(&runner, payload, &session.config.handlers).await,
            };
            let Some(handler) = handler else { return report(&attempt, Ending::Stopped, true, &done) };
            let (mut ending, stuck) = attempt.watch(handler, &runner, session.grace()).await;
            if let Ending::Failed(failure) | Ending::TimedOut(failure) | Ending::OutOfMemory(failure) =
                &mut ending
            {
                (failure.max_attempts, failure.backoff_ms) =
                    (runner.defaults.max_attempts, runner.defaults.backoff.map(millis));
            }
            report(&attempt, ending, stuck.is_none(), &done);
            if let Some(handler) = stuck {
                tracing::warn!(job = %attempt.lease.id, "a stopped handler blocks its thread, and keeps its slot");
                let _ = handler.await;
                let _ = done.send(Done { report: None, frees_slot: true, length: Duration::ZERO });
            }
        }));
    }
}
