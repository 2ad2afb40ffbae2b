//! One attempt, from its grant to its ending: its input, its time limits, its notes, and stopping it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use evenhand_scheduler::internal::{Ending, Failure, Grant, GrantOptions, Kin, Lease, Step};
use evenhand_scheduler::{Error, JobResult, Json, Measured, Page, Refusal, Store};
use tokio::runtime::Handle;
use tokio::task::JoinError;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::clock::Clock;
use crate::clock::millis;
use crate::notes::Notes;
use crate::runners::Runner;
use crate::{Context, Defaults, lock};

/// Notes that come within this time go to Redis together.
const NOTE_DELAY: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A handler that has not gone this long after being dropped is blocking its thread.
const DROP_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) type Handler = AbortOnDropHandle<Ending>;

pub(crate) struct Attempt {
    pub store: Arc<Store>,
    pub lease: Lease,
    pub tenant: String,
    pub number: u64,
    pub granted_at: Instant,
    pub options: GrantOptions,
    pub restored: OnceLock<Vec<u8>>,
    pub notes: Notes,
    pub stop: CancellationToken,
    pub heeds_stop: AtomicBool,
    /// Something has taken on reporting its end.
    pub is_in_charge: AtomicBool,
    pub clock: Clock,
    pub measured: Mutex<Option<Measured>>,
    pub used: Mutex<Option<BTreeMap<String, f64>>>,
    /// Completes when a process that its dropped handler may still run in has died.
    pub abandoned_in: Mutex<Option<CancellationToken>>,
}

fn ending_of(joined: Result<Ending, JoinError>) -> Ending {
    joined.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => {
            let message =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Ending::Failed(Failure::new("panic", format!("the handler panicked: {}", message.unwrap_or("?"))))
        }
        Err(_) => Ending::Stopped,
    })
}

pub(crate) fn lease_lost() -> Error {
    Refusal::new("lease_lost", "this attempt no longer holds the job").into()
}

async fn after(since: Instant, limit_ms: Option<u64>) -> u64 {
    let Some(limit_ms) = limit_ms else { return pending().await };
    sleep_until(since + Duration::from_millis(limit_ms)).await;
    limit_ms
}

impl Attempt {
    /// Gives the attempt and its payload.
    pub fn new(store: Arc<Store>, worker: String, mut grant: Grant, defaults: Defaults) -> (Arc<Self>, Json) {
        let options = &mut grant.options;
        options.timeout_ms = options.timeout_ms.or(defaults.timeout.map(millis));
        options.stall_timeout_ms = options.stall_timeout_ms.or(defaults.stall_timeout.map(millis));
        let attempt = Self {
            store,
            lease: Lease { id: grant.id, token: grant.token, worker },
            tenant: grant.tenant,
            number: grant.attempt,
            granted_at: Instant::now(),
            options: grant.options,
            restored: OnceLock::new(),
            notes: Notes::default(),
            stop: CancellationToken::new(),
            heeds_stop: AtomicBool::new(false),
            is_in_charge: AtomicBool::new(false),
            clock: Clock::default(),
            measured: Mutex::default(),
            used: Mutex::default(),
            abandoned_in: Mutex::default(),
        };
        (Arc::new(attempt), grant.payload)
    }

    /// Whether its grant has brought all that the handler needs.
    pub fn has_input(&self, payload: &Json) -> bool {
        !payload.as_str().is_empty() && !self.options.has_checkpoint
    }

    /// Whether it has nothing to send but its ending, and has not been told to stop.
    pub fn is_undisturbed(&self) -> bool {
        self.notes.active_at().is_none() && !self.stop.is_cancelled()
    }

    /// Starts the handler, unless the attempt is stopped first.
    pub async fn begin(
        self: &Arc<Self>,
        runner: &Runner,
        payload: Json,
        handlers: &Handle,
    ) -> Option<Handler> {
        let payload = self.stop.run_until_cancelled(self.fetch_input(payload)).await??;
        Some(AbortOnDropHandle::new(handlers.spawn((runner.run)(payload, Context(self.clone())))))
    }

    /// Sees the handler to its end, or stops it. `grace` completes when a stopped handler's time is
    /// up. A handler that could not be ended is given back, since it still takes up its slot;
    /// an exclusive attempt waits for it instead.
    pub async fn watch(
        &self,
        mut handler: Handler,
        runner: &Runner,
        grace: impl Future<Output = ()>,
    ) -> (Ending, Option<Handler>) {
        let interruption = tokio::select! {
            biased;
            () = self.stop.cancelled() => Ending::Stopped,
            joined = &mut handler => {
                self.flush_last_notes().await;
                return (ending_of(joined), None);
            }
            failure = self.overrun(runner.starts_clock) => Ending::TimedOut(failure),
            never = self.send_notes() => match never {},
        };
        let stuck = Box::pin(self.end(handler, grace)).await;
        self.flush_last_notes().await;
        (interruption, stuck)
    }

    async fn end(&self, mut handler: Handler, grace: impl Future<Output = ()>) -> Option<Handler> {
        self.stop.cancel();
        if self.heeds_stop.load(Ordering::Relaxed) {
            tokio::select! {
                _ = &mut handler => return None,
                () = grace => {}
                never = self.send_notes() => match never {},
            }
        }
        handler.abort();
        if self.options.is_exclusive {
            let _ = handler.await;
            let death = lock(&self.abandoned_in).take();
            death?.cancelled().await;
            return None;
        }
        timeout(DROP_PATIENCE, &mut handler).await.is_err().then_some(handler)
    }

    /// Gives nothing if the lease has gone meanwhile.
    async fn fetch_input(&self, payload: Json) -> Option<Json> {
        if self.has_input(&payload) {
            return Some(payload);
        }
        loop {
            match Box::pin(self.store.input(&self.lease)).await {
                Ok(input) if input.stale => return None,
                Ok(input) => {
                    if let Some(checkpoint) = input.checkpoint {
                        self.restored.get_or_init(|| checkpoint);
                    }
                    return Some(input.payload.unwrap_or(payload));
                }
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Makes a call that gives nothing if the lease has gone, and then stops the attempt. It waits for the rest of a
    /// family that is arriving from another cell, and if it is `patient` for a Redis that is away.
    pub async fn under_lease<T, F>(&self, patient: bool, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Option<T>, Error>>,
    {
        loop {
            match Box::pin(call()).await {
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) => {
                    self.stop.cancel();
                    return Err(lease_lost());
                }
                Err(Error::Unavailable(_)) if patient => {}
                Err(error) if error.is("in_transit") => {}
                Err(error) => return Err(error),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub async fn results(&self, of: Kin, cursor: Option<&str>) -> Result<Page<JobResult>, Error> {
        self.under_lease(true, || self.store.results(&self.lease, of, cursor)).await
    }

    pub async fn steps(&self) -> Result<Vec<Step>, Error> {
        self.under_lease(true, || self.store.steps(&self.lease)).await
    }

    pub async fn record_step(&self, number: u32, record: &Json) -> Result<(), Error> {
        let record =
            || async { Ok(self.store.record_step(&self.lease, number, record).await?.then_some(())) };
        self.under_lease(true, record).await
    }

    /// Completes when a run that began then has taken too long, or has stalled.
    async fn time_out(&self, began: Instant) -> Failure {
        let stalled = async {
            let mut since = began;
            loop {
                let limit_ms = after(since, self.options.stall_timeout_ms).await;
                match self.notes.active_at() {
                    Some(active_at) if active_at > since => since = active_at,
                    _ => return limit_ms,
                }
            }
        };
        tokio::select! {
            ms = after(began, self.options.timeout_ms) => Failure::new("timed_out", format!("the attempt ran for more than {ms} ms")),
            ms = stalled => Failure::new("stalled", format!("the attempt gave no progress or log line for {ms} ms")),
        }
    }

    /// Completes when one of the attempt's time limits has passed.
    async fn overrun(&self, awaits_start: bool) -> Failure {
        let (options, clock, now) = (&self.options, &self.clock, Instant::now());
        let timed_out = async {
            if !awaits_start || options.timeout_ms.or(options.stall_timeout_ms).is_none() {
                return self.time_out(now).await;
            }
            loop {
                let since = clock.since();
                tokio::select! {
                    biased;
                    () = clock.changed.notified() => {}
                    failure = self.time_out(since.unwrap_or(now)), if since.is_some() => if !clock.excuses() {
                        return failure;
                    },
                }
            }
        };
        tokio::select! {
            failure = timed_out => failure,
            _ = after(self.granted_at, options.deadline_in_ms) => Failure::new("deadline_exceeded", "the job passed its deadline"),
        }
    }

    /// Sends the notes so far. If the lease has gone it stops the attempt, and gives false.
    pub async fn flush(&self) -> Result<bool, Error> {
        let is_live = Box::pin(self.notes.flush(&self.store, &self.lease)).await?;
        if !is_live {
            self.stop.cancel();
        }
        Ok(is_live)
    }

    async fn send_notes(&self) -> Infallible {
        loop {
            self.notes.added.notified().await;
            sleep(NOTE_DELAY).await;
            match self.flush().await {
                Err(Error::Refused(refusal)) => {
                    tracing::warn!(job = %self.lease.id, "a checkpoint was not saved: {refusal}")
                }
                Err(_) => self.notes.added.notify_one(),
                Ok(_) => {}
            }
        }
    }

    /// The result waits for Redis in any case, so the notes before it can too.
    async fn flush_last_notes(&self) {
        while self.notes.active_at().is_some() && matches!(self.flush().await, Err(Error::Unavailable(_))) {
            sleep(RETRY_PAUSE).await;
        }
    }
}
