use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::lua_values::OrFlag;
use super::prepared::Admitted;
use super::requests::Target;
use crate::caller::{Caller, Route};
use crate::error::{Error, Refusal};
use crate::events::Tail;
use crate::model::access::Scope;
use crate::model::filter::{Cancelled, JobFilter, Retried};
use crate::model::ids::Id;
use crate::model::job::{Job, Logs, State};
use crate::model::page::{Page, Paging};

/// A page is given as it is once it has taken this long or grown this large.
const PAGE_TIME: Duration = Duration::from_secs(2);
const PAGE_BYTES: usize = 16 * 1024 * 1024;
const JOBS_A_CALL: usize = 100;

/// How far a cancellation by filter has come. One by error goes through several states, and its cursor begins with which.
struct Phase {
    state: Option<State>,
    from: Option<String>,
    number: Option<usize>,
    is_last: bool,
}

impl Phase {
    const BY_ERROR: [State; 3] = [State::Failed, State::Scheduled, State::Queued];

    fn at(filter: &JobFilter, cursor: Option<String>) -> Result<Self, Refusal> {
        if filter.state == filter.implied_state() {
            return Ok(Self { state: filter.state, from: cursor, number: None, is_last: true });
        }
        let first = if filter.failure.is_some() { "0-" } else { "1-" };
        let read = |(number, from): (&str, &str)| {
            let (number, from) =
                (number.parse().ok()?, Some(from.to_owned()).filter(|from| !from.is_empty()));
            let state = Some(*Self::BY_ERROR.get::<usize>(number)?);
            Some(Self { state, from, number: Some(number), is_last: number + 1 == Self::BY_ERROR.len() })
        };
        let phase = cursor.as_deref().unwrap_or(first).split_once('-').and_then(read);
        phase.ok_or_else(|| Refusal::invalid("cursor", "is not one that a cancellation gave"))
    }
}

/// Reading, cancelling and retrying jobs.
pub(crate) struct JobCalls<'a> {
    pub caller: &'a Caller,
    pub tail: &'a Arc<Tail>,
}

impl JobCalls<'_> {
    pub async fn job(&self, scope: &Scope, id: Id) -> Result<Job, Error> {
        Ok(self.caller.call::<Job>(Route::Read, "job_get", &Target::new(scope, id)).await?.seen_in(scope))
    }

    pub async fn wait(&self, scope: &Scope, id: Id, limit: Duration) -> Result<Job, Error> {
        match self.tail.await_end(self.caller, ("job", id), limit, || self.job_if_ended(scope, id)).await? {
            Some(job) => Ok(job),
            None => self.job(scope, id).await,
        }
    }

    /// Of a live job it has Redis read nothing large.
    async fn job_if_ended(&self, scope: &Scope, id: Id) -> Result<Option<Job>, Error> {
        #[derive(Serialize)]
        struct Request<'a> {
            #[serde(flatten)]
            target: Target<'a>,
            if_ended: bool,
        }
        let request = Request { target: Target::new(scope, id), if_ended: true };
        let OrFlag(job): OrFlag<Job> = self.caller.call(Route::Read, "job_get", &request).await?;
        Ok(job.filter(|job| job.state.is_final()).map(|job| job.seen_in(scope)))
    }

    pub async fn jobs(&self, scope: &Scope, filter: &JobFilter, paging: &Paging) -> Result<Page<Job>, Error> {
        self.find_jobs(scope, filter, paging, scope.with_data, PAGE_TIME).await
    }

    /// As `jobs`, without payloads and results, and with the page as it is after `limit`.
    pub async fn outline_jobs(
        &self,
        scope: &Scope,
        filter: &JobFilter,
        paging: &Paging,
        limit: Duration,
    ) -> Result<Page<Job>, Error> {
        self.find_jobs(scope, filter, paging, false, limit).await
    }

    async fn find_jobs(
        &self,
        scope: &Scope,
        filter: &JobFilter,
        paging: &Paging,
        with_data: bool,
        time: Duration,
    ) -> Result<Page<Job>, Error> {
        #[derive(Serialize)]
        struct Request<'a> {
            #[serde(flatten)]
            filter: &'a JobFilter,
            with_data: bool,
            limit: usize,
            cursor: Option<String>,
        }
        let (wanted, started) = (paging.checked_limit()?, Instant::now());
        if scope.tenant.is_some() && filter.tenant.is_some() && scope.tenant != filter.tenant {
            return Ok(Page::whole(Vec::new()));
        }
        let tenant = scope.tenant.clone().or_else(|| filter.tenant.clone());
        let filter = &JobFilter { tenant, state: filter.implied_state(), ..filter.clone() };
        let (mut page, mut bytes) = (Page::at(paging), 0);
        loop {
            let limit = wanted - page.items.len();
            let request = Request { filter, with_data, limit, cursor: page.next_cursor };
            let step: Page<Job> = self.caller.call(Route::Read, "job_list", &request).await?;
            for job in step.items.into_iter().filter(|job| filter.admits(job)) {
                bytes += [&job.payload, &job.result]
                    .into_iter()
                    .flatten()
                    .map(|json| json.as_str().len())
                    .sum::<usize>();
                page.items.push(job.seen_in(scope));
            }
            page.next_cursor = step.next_cursor;
            let is_enough = page.items.len() >= wanted || bytes > PAGE_BYTES || started.elapsed() > time;
            if page.next_cursor.is_none() || is_enough {
                return Ok(page);
            }
        }
    }

    pub async fn logs(&self, scope: &Scope, id: Id, cursor: Option<&str>) -> Result<Logs, Error> {
        #[derive(Serialize)]
        struct Request<'a> {
            #[serde(flatten)]
            target: Target<'a>,
            from: u32,
        }
        if !scope.with_data {
            return Err(Refusal::new("forbidden", "logs are data, which this reader may not see").into());
        }
        let from = cursor
            .map_or(Ok(0), str::parse)
            .map_err(|_| Refusal::invalid("cursor", "is not one that a log gave"))?;
        self.caller.call(Route::Read, "job_logs", &Request { target: Target::new(scope, id), from }).await
    }

    pub async fn cancel(&self, scope: &Scope, id: Id) -> Result<Job, Error> {
        let job: Job = self.caller.call(Route::Durable, "job_cancel", &Target::new(scope, id)).await?;
        self.caller.nudge().notify_one();
        Ok(job.seen_in(scope))
    }

    pub async fn cancel_matching(
        &self,
        scope: &Scope,
        filter: &JobFilter,
        cursor: Option<String>,
    ) -> Result<Cancelled, Error> {
        #[derive(Serialize)]
        struct Request<'a> {
            ids: &'a [Id],
            dismiss: bool,
        }
        let Phase { state, from, number, is_last } = Phase::at(filter, cursor)?;
        let dismiss = filter.failure.is_some() && state == Some(State::Failed);
        if state.is_some_and(State::is_final) && !dismiss {
            return Err(Refusal::invalid("state", "must be scheduled, queued or running").into());
        }
        let filter = JobFilter { state, oldest_first: true, ..filter.clone() };
        let page = self.outline_jobs(scope, &filter, &Paging::new(1000, from), PAGE_TIME).await?;
        let ids = Vec::from_iter(
            page.items.iter().filter(|job| dismiss || !job.state.is_final()).map(|job| job.id),
        );
        let mut left = &ids[..];
        while let Some(ids) = left.chunks(JOBS_A_CALL).next() {
            // Format 1 deals with all of them, and answers `true`.
            let done: Value =
                self.caller.call(Route::Durable, "jobs_cancel", &Request { ids, dismiss }).await?;
            left = &left[done.as_u64().map_or(ids.len(), |done| done as usize)..];
        }
        self.caller.nudge().notify_one();
        let next_cursor = match (number, page.next_cursor) {
            (None, next) => next,
            (Some(number), Some(next)) => Some(format!("{number}-{next}")),
            (Some(number), None) => (!is_last).then(|| format!("{}-", number + 1)),
        };
        let (cancelled, dismissed) = if dismiss { (0, ids.len() as u64) } else { (ids.len() as u64, 0) };
        Ok(Cancelled { cancelled, dismissed, next_cursor })
    }

    pub async fn retry(&self, scope: &Scope, id: Id) -> Result<(), Error> {
        self.retry_ids(scope, &[id])
            .await?
            .into_iter()
            .try_for_each(|mut admitted| admitted.outcome().map(drop))
    }

    pub async fn retry_matching(
        &self,
        scope: &Scope,
        filter: &JobFilter,
        cursor: Option<String>,
    ) -> Result<Retried, Error> {
        let state = filter.implied_state().unwrap_or(State::Failed);
        if !matches!(state, State::Failed | State::Cancelled) {
            return Err(Refusal::invalid("state", "must be failed or cancelled").into());
        }
        let filter = JobFilter { state: Some(state), oldest_first: true, ..filter.clone() };
        let page = self.outline_jobs(scope, &filter, &Paging::new(1000, cursor), PAGE_TIME).await?;
        let mut retried = Retried { next_cursor: page.next_cursor, ..Retried::default() };
        let ids: Vec<Id> = page.items.iter().map(|job| job.id).collect();
        for mut admitted in self.retry_ids(scope, &ids).await? {
            match admitted.outcome() {
                Ok(_) => retried.retried += 1,
                Err(Error::Refused(refusal)) => {
                    retried.refused += 1;
                    retried.first_refusal.get_or_insert(refusal);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(retried)
    }

    async fn retry_ids(&self, scope: &Scope, ids: &[Id]) -> Result<Vec<Admitted>, Error> {
        #[derive(Serialize)]
        struct Request<'a> {
            ids: &'a [Id],
            tenant: Option<&'a str>,
            request_id: Id,
        }
        let (tenant, request_id, mut outcomes) = (scope.tenant.as_deref(), self.caller.mint_id(), Vec::new());
        while let Some(ids) = ids[outcomes.len()..].chunks(JOBS_A_CALL).next() {
            let request = Request { ids, tenant, request_id };
            outcomes.extend(self.caller.call::<Vec<Admitted>>(Route::Intake, "job_retry", &request).await?);
        }
        self.caller.nudge().notify_one();
        Ok(outcomes)
    }
}
