//! The calls that are a store's own, and need only a rule for which cells to ask.
//!
//! Each cell has its own pools and workers. Where no cell is named, those of one name or id count as one.

use std::cmp::Reverse;
use std::time::Duration;

use super::lists::{by_age, narrowest};
use super::routing::Use;
use super::state::Cells;
use super::sums::{add_plans, add_pools, add_workers, either};
use crate::commands::schedule::PutMode;
use crate::error::Error;
use crate::model::access::{AuditEntry, Author, Scope};
use crate::model::batch::Batch;
use crate::model::filter::JobFilter;
use crate::model::ids::Id;
use crate::model::job::{Job, Logs, State};
use crate::model::page::{Page, Paging};
use crate::model::pool::Pool;
use crate::model::results::JobResult;
use crate::model::schedule::{NewSchedule, Schedule};
use crate::model::settings::{CellSettings, Change, Changed, PoolSettings};
use crate::model::tenant::{Backlog, Plan, Tenant};
use crate::model::time::Timestamp;
use crate::model::worker::WorkerStatus;
use crate::store::Store;

/// Takes `signature = router(arguments);`, and hands that router a call of the store's method of the same name.
/// A parameter in brackets is for the router alone.
macro_rules! route {
    // Each cell is read with a paging of its own.
    (@body $cells:ident, merge($tenant:expr, $paging:ident, $order:expr), $($call:tt)+) => {
        $cells.merge($tenant, $paging, $order, |store: Store, own: Paging| async move {
            let $paging = &own;
            store.$($call)+.await
        })
    };
    (@body $cells:ident, $router:ident($($rule:expr),+), $($call:tt)+) => {
        $cells.$router($($rule,)+ |store: Store| async move { store.$($call)+.await })
    };
    ($(
        $(#[$attribute:meta])*
        pub async fn $name:ident(
            &self, $([$cell:ident: $cell_kind:ty],)? $($argument:ident: $kind:ty),+ $(,)?
        ) -> $output:ty = $router:ident $rule:tt;
    )+) => {
        impl Cells {$(
            $(#[$attribute])*
            pub async fn $name(&self, $($cell: $cell_kind,)? $($argument: $kind),+) -> $output {
                route!(@body self, $router $rule, $name($($argument),+)).await
            }
        )+}
    };
}

route! {
    /// See [`Store::job`].
    pub async fn job(&self, scope: &Scope, id: Id) -> Result<Job, Error>
        = at_id(id);

    /// See [`Store::logs`].
    pub async fn logs(&self, scope: &Scope, id: Id, cursor: Option<&str>) -> Result<Logs, Error>
        = at_id(id);

    /// See [`Store::cancel`].
    pub async fn cancel(&self, scope: &Scope, id: Id) -> Result<Job, Error>
        = at_id(id);

    /// See [`Store::retry`].
    pub async fn retry(&self, scope: &Scope, id: Id) -> Result<(), Error>
        = at_id(id);

    /// See [`Store::batch`].
    pub async fn batch(&self, scope: &Scope, id: Id) -> Result<Batch, Error>
        = at_id(id);

    /// See [`Store::batch_results`].
    pub async fn batch_results(
        &self, scope: &Scope, id: Id, stage: Option<u32>, paging: &Paging,
    ) -> Result<Page<JobResult>, Error>
        = at_id(id);

    /// See [`Store::retry_batch`].
    pub async fn retry_batch(&self, scope: &Scope, id: Id) -> Result<Batch, Error>
        = at_id(id);

    /// See [`Store::cancel_batch`].
    pub async fn cancel_batch(&self, scope: &Scope, id: Id) -> Result<Batch, Error>
        = at_id(id);

    /// See [`Store::jobs`]. Over several cells each page is in order, and the pages roughly so.
    pub async fn jobs(&self, scope: &Scope, filter: &JobFilter, paging: &Paging) -> Result<Page<Job>, Error>
        = merge(narrowest(scope, filter), paging, by_age(filter));

    #[doc(hidden)]
    pub async fn outline_jobs(
        &self, scope: &Scope, filter: &JobFilter, paging: &Paging, limit: Duration,
    ) -> Result<Page<Job>, Error>
        = merge(narrowest(scope, filter), paging, by_age(filter));

    /// See [`Store::batches`].
    pub async fn batches(&self, scope: &Scope, paging: &Paging) -> Result<Page<Batch>, Error>
        = merge(scope.tenant.as_deref(), paging, |batch: &Batch| Reverse(batch.created_at));

    /// See [`Store::batches_in`].
    pub async fn batches_in(&self, scope: &Scope, state: Option<State>, paging: &Paging) -> Result<Page<Batch>, Error>
        = merge(scope.tenant.as_deref(), paging, |batch: &Batch| Reverse(batch.created_at));

    /// See [`Store::backlog`].
    pub async fn backlog(&self, name: &str) -> Result<Vec<Backlog>, Error>
        = at_tenant(name, Use::Reads);

    /// See [`Store::quarantine`].
    pub async fn quarantine(&self, name: &str, stop_running: bool, by: &Author) -> Result<Tenant, Error>
        = at_tenant(name, Use::Reads);

    /// See [`Store::release`].
    pub async fn release(&self, name: &str, by: &Author) -> Result<Tenant, Error>
        = at_tenant(name, Use::Reads);

    /// See [`Store::put_schedule`].
    pub async fn put_schedule(&self, tenant: &str, name: &str, schedule: &NewSchedule) -> Result<Schedule, Error>
        = at_tenant(tenant, Use::Makes);

    #[doc(hidden)]
    pub async fn put_schedule_in(
        &self, tenant: &str, name: &str, schedule: &NewSchedule, mode: PutMode,
    ) -> Result<(Schedule, Changed), Error>
        = at_tenant(tenant, if mode == PutMode::DryRun { Use::Reads } else { Use::Makes });

    /// See [`Store::schedule`].
    pub async fn schedule(
        &self, scope: &Scope, tenant: &str, name: &str, from: Option<Timestamp>,
    ) -> Result<Schedule, Error>
        = at_tenant(tenant, Use::Reads);

    /// See [`Store::schedules`].
    pub async fn schedules(&self, scope: &Scope, tenant: &str, paging: &Paging) -> Result<Page<Schedule>, Error>
        = at_tenant(tenant, Use::Reads);

    /// See [`Store::set_schedule_paused`].
    pub async fn set_schedule_paused(
        &self, scope: &Scope, tenant: &str, name: &str, paused: bool,
    ) -> Result<Schedule, Error>
        = at_tenant(tenant, Use::Reads);

    /// See [`Store::run_schedule`].
    pub async fn run_schedule(
        &self, scope: &Scope, tenant: &str, name: &str, key: Option<&str>,
    ) -> Result<Id, Error>
        = at_tenant(tenant, Use::Reads);

    /// See [`Store::delete_schedule`].
    pub async fn delete_schedule(&self, scope: &Scope, tenant: &str, name: &str) -> Result<bool, Error>
        = at_tenant(tenant, Use::Reads);

    /// See [`Store::search_tenants`].
    pub async fn search_tenants(&self, text: &str, paging: &Paging) -> Result<Page<Tenant>, Error>
        = merge(None, paging, |tenant: &Tenant| tenant.name.clone());

    /// See [`Store::audit`].
    pub async fn audit(&self, paging: &Paging) -> Result<Page<AuditEntry>, Error>
        = merge(None, paging, |entry: &AuditEntry| Reverse(entry.at));

    /// See [`Store::plan`]. Its cost and its starts are those of all the cells that answer.
    pub async fn plan(&self, name: &str) -> Result<Plan, Error>
        = combine(None, false, add_plans);

    /// Lists every cell's pools.
    pub async fn pools(&self, paging: &Paging) -> Result<Page<Pool>, Error>
        = merge(None, paging, |pool: &Pool| (pool.name.clone(), pool.cell.clone()));

    /// Reads a pool of one cell, or the sum of those of all that answer, with the first one's settings.
    pub async fn pool(&self, [cell: Option<&str>], name: &str) -> Result<Pool, Error>
        = combine(cell, false, add_pools);

    /// Makes or changes a pool in one cell, or in all.
    pub async fn set_pool(
        &self, [cell: Option<&str>], name: &str, change: &Change<PoolSettings>, by: &Author,
    ) -> Result<Changed, Error>
        = combine(cell, true, either);

    /// Deletes a pool in one cell, or in all. See [`Store::delete_pool`].
    pub async fn delete_pool(&self, [cell: Option<&str>], name: &str, by: &Author) -> Result<bool, Error>
        = combine(cell, true, |one, other| one || other);

    /// Pauses or resumes a task in one cell, or in all.
    pub async fn set_task_paused(
        &self, [cell: Option<&str>], pool: &str, task: &str, paused: bool, by: &Author,
    ) -> Result<(), Error>
        = combine(cell, true, |(), ()| ());

    /// See [`Store::cancel_booking`].
    pub async fn cancel_booking(
        &self, [cell: Option<&str>], pool: &str, id: Id, by: &Author,
    ) -> Result<bool, Error>
        = combine(cell, false, |one, other| one || other);

    /// Changes the settings of one cell, or of each.
    pub async fn set_cell(
        &self, [cell: Option<&str>], change: &Change<CellSettings>, by: &Author,
    ) -> Result<Changed, Error>
        = combine(cell, true, either);

    /// Lists the live workers. One that serves several cells is there once for each.
    pub async fn workers(&self, paging: &Paging) -> Result<Page<WorkerStatus>, Error>
        = merge(None, paging, |worker: &WorkerStatus| (worker.name.clone(), worker.cell.clone()));

    /// See [`Store::worker`].
    pub async fn worker(&self, id: &str) -> Result<WorkerStatus, Error>
        = combine(None, false, add_workers);

    /// See [`Store::cordon`].
    pub async fn cordon(&self, id: &str, by: &Author) -> Result<WorkerStatus, Error>
        = combine(None, false, add_workers);

    /// See [`Store::drain`].
    pub async fn drain(&self, id: &str, within: Duration, by: &Author) -> Result<WorkerStatus, Error>
        = combine(None, false, add_workers);

    /// See [`Store::uncordon`].
    pub async fn uncordon(&self, id: &str, by: &Author) -> Result<WorkerStatus, Error>
        = combine(None, false, add_workers);
}
