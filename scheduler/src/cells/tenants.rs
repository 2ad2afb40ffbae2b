//! Tenants, with their bookings, plans and usage, where they take more than routing.

use super::routing::Use;
use super::state::Cells;
use super::sums::add_plans;
use crate::commands::task_usage;
use crate::error::{Error, Refusal};
use crate::model::access::Author;
use crate::model::cell::Move;
use crate::model::page::{Page, Paging};
use crate::model::placement::{Booking, NewBooking};
use crate::model::settings::{Change, Changed, Settings};
use crate::model::tenant::{Plan, Tenant, TenantStatus};
use crate::model::usage::{TaskUsage, Usage, UsageQuery};
use crate::model::usage_row::report;
use crate::store::Store;

impl Cells {
    /// See [`Store::tenant`]. While it moves, its counts are those of both cells.
    pub async fn tenant(&self, name: &str) -> Result<Tenant, Error> {
        let mut tenant =
            self.at_tenant(name, Use::Reads, |store| async move { store.tenant(name).await }).await?;
        // The home knows of a move before its first step.
        let directory = self.directory().await?;
        let begun =
            directory.moves.iter().find(|journey| journey.tenant == name && journey.from == tenant.cell);
        tenant.moving_to = tenant.moving_to.or(begun.map(|journey| journey.to.clone()));
        if let Some(cell) = &tenant.moving_to
            && let Ok(ahead) = self.store(Some(cell)).await?.tenant_calls().arriving_tenant(name).await
        {
            tenant.counts += ahead.counts;
            tenant.queued_bytes += ahead.queued_bytes;
            tenant.stored_bytes += ahead.stored_bytes;
            tenant.outstanding_cost += ahead.outstanding_cost;
        }
        Ok(tenant)
    }

    /// See [`Store::set_tenant`].
    pub async fn set_tenant(
        &self,
        name: &str,
        change: &Change<Settings>,
        by: &Author,
    ) -> Result<Changed, Error> {
        let set = |store: Store| async move {
            if change.set.plan.is_some()
                && store.cell_name() != self.home().cell_name()
                && self.0.home.is_up()
            {
                self.home().cell_calls().copy_plans_to(store.cell_calls()).await?;
            }
            store.set_tenant(name, change, by).await
        };
        match self.at_tenant(name, if change.dry_run { Use::Reads } else { Use::Makes }, set).await {
            // It has been purged from its cell, and would be made there anew.
            Err(error) if error.is("not_found") => self.at_tenant(name, Use::Makes, set).await,
            outcome => outcome,
        }
    }

    /// See [`Store::purge`].
    pub async fn purge(&self, name: &str, by: &Author) -> Result<Tenant, Error> {
        let purged =
            self.at_tenant(name, Use::Reads, |store| async move { store.purge(name, by).await }).await;
        // An earlier purge may have removed it from its cell, and then have failed to reach the home.
        let may_have_keys = match &purged {
            Ok(tenant) => tenant.cell != self.home().cell_name(),
            Err(error) => error.is("not_found"),
        };
        if may_have_keys {
            self.home().cell_calls().revoke_keys_of(name).await?;
        }
        purged
    }

    /// Begins to move a tenant, which [`run_upkeep`](Self::run_upkeep) carries through. Gives nothing if it is there already.
    pub async fn move_tenant(&self, name: &str, cell: &str, by: &Author) -> Result<Option<Move>, Error> {
        if self.tenant(name).await?.status == TenantStatus::Purging {
            return Err(Refusal::new("conflict", "the tenant is being purged").into());
        }
        let journey = self.home().begin_move(name, cell, by).await?;
        self.refresh().await?;
        self.0.nudge.notify_one();
        Ok(journey)
    }

    /// Books a window of a pool in one cell, or in the tenant's. It stays there if the tenant moves.
    pub async fn book(
        &self,
        cell: Option<&str>,
        pool: &str,
        booking: &NewBooking,
        by: &Author,
    ) -> Result<Booking, Error> {
        let own =
            if cell.is_none() { self.locate(&[&booking.tenant], Use::Makes).await?.pop() } else { None };
        let own = own.map(|place| place.moving_to.unwrap_or(place.cell));
        self.store(cell.or(own.as_deref())).await?.book(pool, booking, by).await
    }

    /// See [`Store::plans`].
    pub async fn plans(&self, paging: &Paging) -> Result<Page<Plan>, Error> {
        let mut pages =
            self.gather(false, |store| async move { store.plans(paging).await }).await?.into_iter();
        let mut page = pages.next().ok_or_else(|| Error::Internal("no cell answered".into()))?;
        for other in pages.flat_map(|page| page.items) {
            if let Some(plan) = page.items.iter_mut().find(|plan| plan.name == other.name) {
                *plan = add_plans(plan.clone(), other);
            }
        }
        Ok(page)
    }

    /// See [`Store::set_plan`]. A cell that is down gets the change when it is back.
    pub async fn set_plan(
        &self,
        name: &str,
        change: &Change<Settings>,
        by: &Author,
    ) -> Result<Changed, Error> {
        let (home, changed) = (self.home(), self.home().set_plan(name, change, by).await?);
        let is_wanted = |store: &Store| !change.dry_run && store.cell_name() != home.cell_name();
        self.in_each(|store| async move {
            if is_wanted(&store) { home.cell_calls().copy_plans_to(store.cell_calls()).await } else { Ok(()) }
        })
        .await?;
        Ok(changed)
    }

    /// See [`Store::usage`]. It stays in the cell that it was counted in, so every cell must answer.
    pub async fn usage(&self, query: &UsageQuery) -> Result<Vec<Usage>, Error> {
        self.usage_of(true, query).await
    }

    /// See [`Store::task_usage`].
    pub async fn task_usage(&self, query: &UsageQuery) -> Result<Vec<TaskUsage>, Error> {
        self.task_usage_of(true, query).await
    }

    #[doc(hidden)]
    pub async fn task_usage_of(
        &self,
        must_answer: bool,
        query: &UsageQuery,
    ) -> Result<Vec<TaskUsage>, Error> {
        let read = |store: Store| async move { store.usage_calls().task_sums(query).await };
        Ok(task_usage::report(self.gather(must_answer, read).await?))
    }

    #[doc(hidden)]
    pub async fn usage_of(&self, must_answer: bool, query: &UsageQuery) -> Result<Vec<Usage>, Error> {
        Ok(report(
            self.gather(must_answer, |store| async move { store.usage_calls().usage_totals(query).await })
                .await?,
        ))
    }
}
