//! Jobs and batches, where they take more than routing: one id, one time limit or one cursor for all cells.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::lists::narrowest;
use super::routing::Use;
use super::state::{Cells, lock};
use crate::commands::submit::SORT_FROM;
use crate::error::Error;
use crate::model::access::Scope;
use crate::model::batch::{Batch, NewBatch};
use crate::model::filter::{Cancelled, JobFilter, Retried};
use crate::model::ids::Id;
use crate::model::job::Job;
use crate::model::new_job::{NewJob, Submitted};
use crate::store::Store;

fn tenant_of(name: &Option<String>) -> &str {
    name.as_deref().unwrap_or("default")
}

/// A cell that answers `moved` to a resend may have stored the job and sent it on, so every try has the first one's id.
fn with_id(job: &NewJob, id: &OnceLock<Id>, store: &Store) -> NewJob {
    NewJob { id: job.id.or_else(|| Some(*id.get_or_init(|| store.mint_id()))), ..job.clone() }
}

impl Cells {
    /// See [`Store::submit`].
    pub async fn submit(&self, job: NewJob) -> Result<Submitted, Error> {
        let (job, id) = (&job, &OnceLock::new());
        let submit = |store: Store| async move { store.submit(with_id(job, id, &store)).await };
        self.at_tenant(tenant_of(&job.tenant), Use::Makes, submit).await
    }

    #[doc(hidden)]
    pub async fn submit_and_read(&self, job: NewJob) -> Result<(Submitted, Option<Job>), Error> {
        let (job, id) = (&job, &OnceLock::new());
        let submit = |store: Store| async move { store.submit_and_read(with_id(job, id, &store)).await };
        match self.at_tenant(tenant_of(&job.tenant), Use::Makes, submit).await? {
            // The first job with its key may have gone ahead to another cell.
            (submitted, None) => match self.job(&Scope::all(), submitted.id).await {
                Err(error) if error.is("not_found") => Ok((submitted, None)),
                job => Ok((submitted, Some(job?))),
            },
            found => Ok(found),
        }
    }

    /// See [`Store::submit_many`]. The jobs of a cell that is down delay no others.
    pub async fn submit_many(&self, jobs: impl IntoIterator<Item = NewJob>) -> Vec<Result<Submitted, Error>> {
        self.admit_many(jobs.into_iter().collect(), false).await
    }

    /// Sends each cell its own, and gives the outcomes in the order of the jobs.
    async fn admit_by_cell(
        &self,
        jobs: &mut [NewJob],
        dry_run: bool,
    ) -> Result<Vec<Result<Submitted, Error>>, Error> {
        let directory = self.directory().await?;
        let mut unknown: Vec<_> = jobs
            .iter()
            .map(|job| tenant_of(&job.tenant))
            .filter(|name| self.guess(&directory, name).is_none())
            .collect();
        unknown.sort_unstable();
        unknown.dedup();
        let failure = self.locate(&unknown, if dry_run { Use::Reads } else { Use::Makes }).await.err();
        let (mut groups, mut outcomes) = (BTreeMap::<_, (_, Vec<_>)>::new(), vec![None; jobs.len()]);
        for (at, job) in jobs.iter_mut().enumerate() {
            match (self.last_place(&directory, tenant_of(&job.tenant)), &failure) {
                (None, Some(failure)) => outcomes[at] = Some(Err(failure.clone())),
                (member, _) => {
                    let member = member.unwrap_or_else(|| self.0.home.clone());
                    job.id.get_or_insert_with(|| member.store.mint_id());
                    groups.entry(member.name().to_owned()).or_insert_with(|| (member, Vec::new())).1.push(at);
                }
            }
        }
        // A cell's part may be too small to be sorted for its own sake.
        for (_, places) in groups.values_mut().filter(|_| jobs.len() > SORT_FROM) {
            places.sort_by_key(|at| tenant_of(&jobs[*at].tenant));
        }
        let (jobs, is_alone) = (&*jobs, groups.len() == 1);
        let send = groups.values().map(|(member, places)| async move {
            match if is_alone { Ok(member.store.clone()) } else { member.if_up() } {
                Ok(store) => {
                    store
                        .admit_many(places.iter().map(|at| jobs[*at].clone()).collect::<Vec<_>>(), dry_run)
                        .await
                }
                Err(error) => vec![Err(error); places.len()],
            }
        });
        for (answers, (_, places)) in
            join_all(send.collect::<Vec<_>>()).await.into_iter().zip(groups.values())
        {
            answers.into_iter().zip(places).for_each(|(answer, at)| outcomes[*at] = Some(answer));
        }
        Ok(outcomes.into_iter().flatten().collect())
    }

    #[doc(hidden)]
    pub async fn admit_many(&self, mut jobs: Vec<NewJob>, dry_run: bool) -> Vec<Result<Submitted, Error>> {
        let first = self.admit_by_cell(&mut jobs, dry_run).await;
        let (mut outcomes, mut moved) =
            (first.unwrap_or_else(|error| vec![Err(error); jobs.len()]), BTreeMap::<_, Vec<_>>::new());
        for (at, job) in jobs
            .iter()
            .enumerate()
            .filter(|(at, _)| outcomes[*at].as_ref().is_err_and(|error| error.is("moved")))
        {
            moved.entry(tenant_of(&job.tenant)).or_default().push(at);
        }
        // A tenant can move between two calls, so each try sends what is still left of its jobs.
        for (tenant, places) in moved {
            let left = std::sync::Mutex::new((places, Vec::new()));
            let (jobs, shared) = (&jobs, &left);
            let send = |store: Store| async move {
                let places = std::mem::take(&mut lock(shared).0);
                let answers = store
                    .admit_many(places.iter().map(|at| jobs[*at].clone()).collect::<Vec<_>>(), dry_run)
                    .await;
                let (mut left, mut outcome) = (lock(shared), Ok(()));
                for (at, answer) in places.into_iter().zip(answers) {
                    match answer {
                        Err(error) if error.is("moved") => (outcome, ()) = (Err(error), left.0.push(at)),
                        answer => left.1.push((at, answer)),
                    }
                }
                outcome
            };
            let outcome = self.at_tenant(tenant, Use::Makes, send).await;
            let (unsent, answered) = std::mem::take(&mut *lock(&left));
            let unsent = unsent.into_iter().filter_map(|at| Some((at, Err(outcome.clone().err()?))));
            answered.into_iter().chain(unsent).for_each(|(at, answer)| outcomes[at] = answer);
        }
        outcomes
    }

    /// See [`Store::wait`].
    pub async fn wait(&self, scope: &Scope, id: Id, limit: Duration) -> Result<Job, Error> {
        let began = Instant::now();
        self.at_id(
            id,
            |store| async move { store.wait(scope, id, limit.saturating_sub(began.elapsed())).await },
        )
        .await
    }

    /// See [`Store::cancel_matching`].
    pub async fn cancel_matching(
        &self,
        scope: &Scope,
        filter: &JobFilter,
        cursor: Option<String>,
    ) -> Result<Cancelled, Error> {
        let step = |store: Store, cursor| async move { store.cancel_matching(scope, filter, cursor).await };
        self.step_matching(narrowest(scope, filter), cursor, step, |done: &mut Cancelled| {
            &mut done.next_cursor
        })
        .await
    }

    /// See [`Store::retry_matching`].
    pub async fn retry_matching(
        &self,
        scope: &Scope,
        filter: &JobFilter,
        cursor: Option<String>,
    ) -> Result<Retried, Error> {
        let step = |store: Store, cursor| async move { store.retry_matching(scope, filter, cursor).await };
        self.step_matching(narrowest(scope, filter), cursor, step, |done: &mut Retried| &mut done.next_cursor)
            .await
    }

    /// See [`Store::submit_batch`].
    pub async fn submit_batch(&self, batch: &NewBatch) -> Result<Submitted, Error> {
        let id = &OnceLock::new();
        self.at_tenant(tenant_of(&batch.tenant), Use::Makes, |store| async move {
            store.batch_calls().submit_batch_as(*id.get_or_init(|| store.mint_id()), batch).await
        })
        .await
    }

    /// See [`Store::wait_batch`].
    pub async fn wait_batch(&self, scope: &Scope, id: Id, limit: Duration) -> Result<Batch, Error> {
        let began = Instant::now();
        self.at_id(id, |store| async move {
            store.wait_batch(scope, id, limit.saturating_sub(began.elapsed())).await
        })
        .await
    }
}
