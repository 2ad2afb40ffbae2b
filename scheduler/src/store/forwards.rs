//! The public calls of a store, with their contracts. Each goes to the method of the same name on a subject's handle.

use std::ops::Range;
use std::time::Duration;

use crate::commands::activity::{TaskTotals, Totals};
use crate::commands::batch::BatchUpload;
use crate::commands::cell::MoveStep;
use crate::commands::census::CensusStep;
use crate::commands::failure::NewError;
use crate::commands::orders::Orders;
use crate::commands::results::Step;
use crate::commands::schedule::PutMode;
use crate::commands::turn::{Report, Turn, TurnReply};
use crate::commands::upkeep::UpkeepStep;
use crate::commands::webhook::{DueWebhooks, WebhookTry};
use crate::commands::worker::{Input, Lease, Note, Registration, Renewal};
use crate::error::Error;
use crate::events::EventStream;
use crate::model::access::{ApiKey, AuditEntry, Author, IssuedKey, NewKey, Scope};
use crate::model::activity::{Activity, Demand};
use crate::model::batch::{Batch, NewBatch};
use crate::model::cell::{Cell, Move};
use crate::model::failure::{FailureFilter, FailureGroup};
use crate::model::filter::{Cancelled, JobFilter, Retried};
use crate::model::ids::{Id, Token};
use crate::model::job::{Job, Logs, State};
use crate::model::json::Json;
use crate::model::new_job::{NewJob, Submitted};
use crate::model::page::{Page, Paging};
use crate::model::placement::{Booking, NewBooking};
use crate::model::pool::Pool;
use crate::model::quota::{Quota, QuotaSettings};
use crate::model::results::{JobResult, Kin};
use crate::model::schedule::{NewSchedule, Schedule};
use crate::model::settings::{CellSettings, Change, Changed, PoolSettings, Settings};
use crate::model::tenant::{Backlog, Plan, Tenant};
use crate::model::time::Timestamp;
use crate::model::usage::{TaskUsage, Usage, UsageQuery};
use crate::model::worker::WorkerStatus;
use crate::store::Store;

/// Takes `handle { signatures }`, and gives each signature the body `self.handle().name(arguments).await`.
macro_rules! forward {
    ($($handle:ident {$(
        $(#[$attribute:meta])*
        pub async fn $name:ident(&self $(, $argument:ident: $kind:ty)* $(,)?) -> $output:ty;
    )+})+) => {
        impl Store {$($(
            $(#[$attribute])*
            pub async fn $name(&self $(, $argument: $kind)*) -> $output {
                self.$handle().$name($($argument),*).await
            }
        )+)+}
    };
}

forward! {
    submit_calls {
        /// Stores a job. Submissions that are under way together share one call to Redis.
        pub async fn submit(&self, job: NewJob) -> Result<Submitted, Error>;

        #[doc(hidden)]
        pub async fn submit_and_read(&self, job: NewJob) -> Result<(Submitted, Option<Job>), Error>;

        /// Stores jobs, each tenant's in their order, and gives an outcome for each: one refusal does not affect
        /// the rest. Once Redis is found to be unavailable, the remaining jobs get that error and are not sent.
        pub async fn submit_many(
            &self, jobs: impl IntoIterator<Item = NewJob>,
        ) -> Vec<Result<Submitted, Error>>;

        #[doc(hidden)]
        pub async fn admit_many(
            &self, jobs: impl IntoIterator<Item = NewJob>, dry_run: bool,
        ) -> Vec<Result<Submitted, Error>>;
    }

    job_calls {
        /// Reads a job, with what it is waiting for.
        pub async fn job(&self, scope: &Scope, id: Id) -> Result<Job, Error>;

        /// Reads a job once it has ended, or as it stands after `limit`.
        pub async fn wait(&self, scope: &Scope, id: Id, limit: Duration) -> Result<Job, Error>;

        /// Lists jobs in the order of their creation.
        pub async fn jobs(
            &self, scope: &Scope, filter: &JobFilter, paging: &Paging,
        ) -> Result<Page<Job>, Error>;

        #[doc(hidden)]
        pub async fn outline_jobs(
            &self, scope: &Scope, filter: &JobFilter, paging: &Paging, limit: Duration,
        ) -> Result<Page<Job>, Error>;

        /// Reads a job's log, from its start or from a cursor.
        pub async fn logs(&self, scope: &Scope, id: Id, cursor: Option<&str>) -> Result<Logs, Error>;

        /// Cancels a job, and any children that it has added outside a batch. A running job is told to
        /// stop, and ends when it has; one that has already ended is left as it is.
        pub async fn cancel(&self, scope: &Scope, id: Id) -> Result<Job, Error>;

        /// Cancels the next thousand or so of the jobs that match, oldest first. Call it again with the
        /// cursor until there is none. With `failure` or `error_code` and no state, those are the jobs that wait to be
        /// tried again after such an error. With `failure`, the group's failed jobs are also dismissed from it.
        pub async fn cancel_matching(
            &self, scope: &Scope, filter: &JobFilter, cursor: Option<String>,
        ) -> Result<Cancelled, Error>;

        /// Queues a failed or cancelled job again, with fresh budgets.
        pub async fn retry(&self, scope: &Scope, id: Id) -> Result<(), Error>;

        /// Retries the next thousand or so of the jobs that match, oldest first. The filter's state is
        /// `failed` unless it says `cancelled`. Call it again with the cursor until there is none.
        pub async fn retry_matching(
            &self, scope: &Scope, filter: &JobFilter, cursor: Option<String>,
        ) -> Result<Retried, Error>;
    }

    failure_calls {
        /// Lists failed jobs in groups, by task and kind of error: the largest first, and up to 100 at a time.
        pub async fn failures(
            &self, scope: &Scope, filter: &FailureFilter, paging: &Paging,
        ) -> Result<Page<FailureGroup>, Error>;

        #[doc(hidden)]
        pub async fn new_errors(&self) -> Result<Vec<NewError>, Error>;
    }

    batch_calls {
        /// Reads the results of a stage in order. Stages count from 1, and it is the last unless stated.
        pub async fn batch_results(
            &self, scope: &Scope, id: Id, stage: Option<u32>, paging: &Paging,
        ) -> Result<Page<JobResult>, Error>;

        /// Stores a batch: all of it, or none. Upkeep then makes its jobs in steps.
        pub async fn submit_batch(&self, batch: &NewBatch) -> Result<Submitted, Error>;

        /// Reads a batch.
        pub async fn batch(&self, scope: &Scope, id: Id) -> Result<Batch, Error>;

        /// Reads a batch once it has ended, or as it stands after `limit`.
        pub async fn wait_batch(&self, scope: &Scope, id: Id, limit: Duration) -> Result<Batch, Error>;

        /// Lists the batches that are in a state, or in any, newest first.
        pub async fn batches_in(
            &self, scope: &Scope, state: Option<State>, paging: &Paging,
        ) -> Result<Page<Batch>, Error>;

        /// Lists batches, newest first.
        pub async fn batches(&self, scope: &Scope, paging: &Paging) -> Result<Page<Batch>, Error>;

        /// Retries all of a batch's failed and cancelled jobs. Its stages run in order again.
        pub async fn retry_batch(&self, scope: &Scope, id: Id) -> Result<Batch, Error>;

        /// Cancels a batch. None of its jobs starts after this, and those that run are told to stop.
        pub async fn cancel_batch(&self, scope: &Scope, id: Id) -> Result<Batch, Error>;
    }

    event_calls {
        /// Follows every tenant's events, from now or from after a position that an event gave.
        /// The last 8 MiB of them are kept, which is some 100,000.
        pub async fn events(&self, after: Option<&str>) -> Result<EventStream, Error>;
    }

    tenant_calls {
        /// Reads a tenant.
        pub async fn tenant(&self, name: &str) -> Result<Tenant, Error>;

        /// Says why a tenant's jobs wait, for the largest groups of them first.
        pub async fn backlog(&self, name: &str) -> Result<Vec<Backlog>, Error>;

        /// Lists tenants by name.
        pub async fn tenants(&self, paging: &Paging) -> Result<Page<Tenant>, Error>;

        /// Lists the tenants whose names contain some text, in any letter case.
        pub async fn search_tenants(&self, text: &str, paging: &Paging) -> Result<Page<Tenant>, Error>;

        /// Makes or changes a tenant. The change reaches the jobs that it has queued.
        pub async fn set_tenant(
            &self, name: &str, change: &Change<Settings>, by: &Author,
        ) -> Result<Changed, Error>;

        /// Holds a tenant's work, for the author's reason, which the tenant can read. Its running jobs
        /// finish, or with `stop_running` are handed back.
        pub async fn quarantine(&self, name: &str, stop_running: bool, by: &Author) -> Result<Tenant, Error>;

        /// Ends a tenant's quarantine.
        pub async fn release(&self, name: &str, by: &Author) -> Result<Tenant, Error>;

        /// Begins to delete a tenant, with its jobs, batches and keys; upkeep carries it through.
        /// Its usage and the audit trail stay.
        pub async fn purge(&self, name: &str, by: &Author) -> Result<Tenant, Error>;

        /// Reads the audit trail, newest first. The last 100,000 changes are kept.
        pub async fn audit(&self, paging: &Paging) -> Result<Page<AuditEntry>, Error>;
    }

    schedule_calls {
        /// Makes a schedule or replaces it. Putting the same one again changes nothing.
        pub async fn put_schedule(
            &self, tenant: &str, name: &str, schedule: &NewSchedule,
        ) -> Result<Schedule, Error>;

        #[doc(hidden)]
        pub async fn put_schedule_in(
            &self, tenant: &str, name: &str, schedule: &NewSchedule, mode: PutMode,
        ) -> Result<(Schedule, Changed), Error>;

        /// Reads a schedule, with its runs that follow `from`, or now.
        pub async fn schedule(
            &self, scope: &Scope, tenant: &str, name: &str, from: Option<Timestamp>,
        ) -> Result<Schedule, Error>;

        /// Lists a tenant's schedules by name.
        pub async fn schedules(
            &self, scope: &Scope, tenant: &str, paging: &Paging,
        ) -> Result<Page<Schedule>, Error>;

        /// Pauses a schedule or resumes it. The ticks in between are not made up.
        pub async fn set_schedule_paused(
            &self, scope: &Scope, tenant: &str, name: &str, paused: bool,
        ) -> Result<Schedule, Error>;

        /// Makes a schedule's job now, whatever its `overlap`, and gives its id. With the idempotency `key` of
        /// the last such request, it gives that one's job.
        pub async fn run_schedule(
            &self, scope: &Scope, tenant: &str, name: &str, key: Option<&str>,
        ) -> Result<Id, Error>;

        /// Deletes a schedule, and leaves its jobs alone. False if there was none.
        pub async fn delete_schedule(&self, scope: &Scope, tenant: &str, name: &str) -> Result<bool, Error>;
    }

    quota_calls {
        /// Reads a quota, as it stands in this cell.
        pub async fn quota(&self, name: &str) -> Result<Quota, Error>;

        /// Lists the quotas by name. There are at most 100.
        pub async fn quotas(&self) -> Result<Vec<Quota>, Error>;

        /// Makes or changes a quota.
        pub async fn set_quota(
            &self, name: &str, change: &Change<QuotaSettings>, by: &Author,
        ) -> Result<Changed, Error>;

        /// Deletes a quota that no live job names. False if there was none.
        pub async fn delete_quota(&self, name: &str, by: &Author) -> Result<bool, Error>;
    }

    plan_calls {
        /// Reads a plan.
        pub async fn plan(&self, name: &str) -> Result<Plan, Error>;

        /// Lists plans by name.
        pub async fn plans(&self, paging: &Paging) -> Result<Page<Plan>, Error>;

        /// Makes or changes a plan. The plan `default` is that of every tenant that names no other.
        pub async fn set_plan(
            &self, name: &str, change: &Change<Settings>, by: &Author,
        ) -> Result<Changed, Error>;
    }

    key_calls {
        /// Makes an API key.
        pub async fn create_key(&self, new: &NewKey, by: &Author) -> Result<IssuedKey, Error>;

        /// The key that a token belongs to, unless there is none or it has been revoked.
        pub async fn authenticate(&self, token: &str) -> Result<Option<ApiKey>, Error>;

        /// Lists API keys, revoked ones too.
        pub async fn keys(&self, paging: &Paging) -> Result<Page<ApiKey>, Error>;

        /// Revokes an API key, from this moment on.
        pub async fn revoke_key(&self, id: &str, by: &Author) -> Result<ApiKey, Error>;
    }

    usage_calls {
        /// Reports usage, up to this moment. It outlives the jobs, and the tenant.
        pub async fn usage(&self, query: &UsageQuery) -> Result<Vec<Usage>, Error>;

        /// Reports usage by task, which is kept for 62 days. The query's `group` has no effect.
        pub async fn task_usage(&self, query: &UsageQuery) -> Result<Vec<TaskUsage>, Error>;
    }

    pool_calls {
        #[doc(hidden)]
        pub async fn task_totals(&self, pool: &str, limit: usize) -> Result<(Vec<TaskTotals>, u64), Error>;

        /// Reads a pool.
        pub async fn pool(&self, name: &str) -> Result<Pool, Error>;

        /// Lists pools by name.
        pub async fn pools(&self, paging: &Paging) -> Result<Page<Pool>, Error>;

        /// Makes or changes a pool.
        pub async fn set_pool(
            &self, name: &str, change: &Change<PoolSettings>, by: &Author,
        ) -> Result<Changed, Error>;

        /// Deletes a pool that has no workers, jobs or bookings, and gives whether it was there.
        pub async fn delete_pool(&self, name: &str, by: &Author) -> Result<bool, Error>;

        /// Pauses or resumes a task in a pool. Submissions of a paused task are still accepted.
        pub async fn set_task_paused(
            &self, pool: &str, task: &str, paused: bool, by: &Author,
        ) -> Result<(), Error>;

        /// Reads a pool's demand, and the number of workers that it should have.
        pub async fn demand(&self, pool: &str) -> Result<Demand, Error>;

        /// Reads who has been using a pool, who waits, and what may need an operator.
        pub async fn activity(&self, pool: &str) -> Result<Activity, Error>;

        #[doc(hidden)]
        pub async fn measurements(&self, pool: &str) -> Result<(Activity, Totals), Error>;

        #[doc(hidden)]
        pub async fn claim_scaling(
            &self, pool: &str, id: Id, within: Duration,
        ) -> Result<Option<Demand>, Error>;

        #[doc(hidden)]
        pub async fn settle_scaling(&self, pool: &str, id: Id, failure: Option<&str>) -> Result<(), Error>;

        /// Books a window of a pool's capacity for a tenant.
        pub async fn book(&self, pool: &str, booking: &NewBooking, by: &Author) -> Result<Booking, Error>;

        #[doc(hidden)]
        pub async fn book_as(
            &self, id: Id, pool: &str, booking: &NewBooking, by: &Author,
        ) -> Result<Booking, Error>;

        /// Cancels a booking. False if the pool has none with that id.
        pub async fn cancel_booking(&self, pool: &str, id: Id, by: &Author) -> Result<bool, Error>;
    }

    fleet_calls {
        /// Lists the live workers.
        pub async fn workers(&self, paging: &Paging) -> Result<Page<WorkerStatus>, Error>;

        /// Reads a live worker.
        pub async fn worker(&self, id: &str) -> Result<WorkerStatus, Error>;

        /// Has a worker start no more jobs. Those that it runs go on.
        pub async fn cordon(&self, id: &str, by: &Author) -> Result<WorkerStatus, Error>;

        /// Cordons a worker, and has it hand back the jobs that it still runs after `within`.
        pub async fn drain(&self, id: &str, within: Duration, by: &Author) -> Result<WorkerStatus, Error>;

        /// Ends a worker's cordon, or its probation.
        pub async fn uncordon(&self, id: &str, by: &Author) -> Result<WorkerStatus, Error>;
    }

    worker_calls {
        #[doc(hidden)]
        pub async fn register(&self, registration: &Registration) -> Result<u64, Error>;

        #[doc(hidden)]
        pub async fn turn(&self, turn: &Turn) -> Result<TurnReply, Error>;

        #[doc(hidden)]
        pub async fn renew(&self, worker: &str, attempts: &[(Id, Token)]) -> Result<Renewal, Error>;

        #[doc(hidden)]
        pub async fn leave(&self, worker: &str) -> Result<(), Error>;

        #[doc(hidden)]
        pub async fn input(&self, lease: &Lease) -> Result<Input, Error>;

        #[doc(hidden)]
        pub async fn note(&self, lease: &Lease, note: &Note) -> Result<bool, Error>;

        #[doc(hidden)]
        pub async fn spawn(&self, lease: &Lease, jobs: Vec<NewJob>) -> Result<Option<Vec<Id>>, Error>;

        #[doc(hidden)]
        pub async fn results(
            &self, lease: &Lease, of: Kin, cursor: Option<&str>,
        ) -> Result<Option<Page<JobResult>>, Error>;

        #[doc(hidden)]
        pub async fn steps(&self, lease: &Lease) -> Result<Option<Vec<Step>>, Error>;

        #[doc(hidden)]
        pub async fn record_step(&self, lease: &Lease, number: u32, record: &Json) -> Result<bool, Error>;

        #[doc(hidden)]
        pub async fn claim(
            &self, worker: &str, key: &str, room: usize, waits: bool,
        ) -> Result<TurnReply, Error>;

        #[doc(hidden)]
        pub async fn await_claim(
            &self, claim: (&str, &str, usize), limit: Duration, give_up: impl Future<Output = ()>,
        ) -> Result<TurnReply, Error>;

        #[doc(hidden)]
        pub async fn finish(&self, worker: &str, report: Report) -> Result<bool, Error>;
    }

    cell_calls {
        /// Reads the cell.
        pub async fn cell(&self) -> Result<Cell, Error>;

        /// Changes the cell's own settings.
        pub async fn set_cell(&self, change: &Change<CellSettings>, by: &Author) -> Result<Changed, Error>;

        #[doc(hidden)]
        pub async fn begin_move(&self, tenant: &str, to: &str, by: &Author) -> Result<Option<Move>, Error>;

        #[doc(hidden)]
        pub async fn move_out(&self, journey: &Move, delivered: Option<u64>) -> Result<MoveStep, Error>;

        #[doc(hidden)]
        pub async fn move_in(&self, journey: &Move, parcel: &[u8]) -> Result<(), Error>;

        #[doc(hidden)]
        pub async fn end_move(&self, journey: &Move) -> Result<(), Error>;
    }

    webhook_calls {
        #[doc(hidden)]
        pub async fn claim_webhooks(&self, room: usize, busy: Vec<&str>, full: std::collections::HashMap<&str, u64>) -> Result<DueWebhooks, Error>;

        #[doc(hidden)]
        pub async fn settle_webhooks(&self, tries: &[WebhookTry]) -> Result<(), Error>;
    }

    upkeep_calls {
        #[doc(hidden)]
        pub async fn chore_step(&self) -> Result<bool, Error>;

        #[doc(hidden)]
        pub async fn upkeep_step(&self, from: u32) -> Result<UpkeepStep, Error>;

        #[doc(hidden)]
        pub async fn census_start(&self, repair: bool, step: Option<u32>) -> Result<(u64, u64), Error>;

        #[doc(hidden)]
        pub async fn census_step(&self, run: u64) -> Result<CensusStep, Error>;
    }
}

impl Store {
    #[doc(hidden)]
    pub fn orders(&self, worker: &str) -> Orders {
        self.worker_calls().orders(worker)
    }
}

impl BatchUpload {
    /// Has the batch admitted, and gives the chunks that are still to be sent.
    pub async fn open(&self, store: &Store) -> Result<(Submitted, Range<usize>), Error> {
        store.batch_calls().open_upload(self).await
    }

    /// Sends one chunk of the batch that `open` named.
    pub async fn send(&self, store: &Store, id: Id, index: usize) -> Result<(), Error> {
        store.batch_calls().send_chunk(self, id, index).await
    }
}
