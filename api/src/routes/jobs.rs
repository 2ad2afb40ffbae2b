use axum::Json;
use axum::body::Body;
use axum::extract::State;
use evenhand_scheduler::{
    self as model, Cancelled, Id, Job, JobFilter, Logs, Page, Paging, Refusal, Retried, Timestamp,
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::App;
use crate::auth::{Follower, Producer};
use crate::extract::{self, Named, Params, PathId, Wait};
use crate::problem::Answer;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_jobs))
        .routes(routes!(get_job))
        .routes(routes!(get_logs))
        .routes(routes!(cancel_job))
        .routes(routes!(retry_job))
        .routes(routes!(retry_jobs))
        .routes(routes!(cancel_jobs))
}

/// Read a job, with what it is waiting for.
#[utoipa::path(get, path = "/v1/jobs/{id}", tag = "jobs", params(("id" = Id, Path), Wait), responses((status = OK, body = Job)))]
async fn get_job(
    State(app): State<App>,
    caller: Follower,
    Named(id): PathId,
    Params(wait): Params<Wait>,
) -> Answer<Json<Job>> {
    let scope = caller.scope();
    match app.shutdown.run_until_cancelled(app.cells.wait(&scope, id, wait.limit())).await {
        Some(job) => Ok(Json(job?)),
        None => Ok(Json(app.cells.job(&scope, id).await?)),
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Order {
    Newest,
    Oldest,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    tenant: Option<String>,
    state: Option<model::State>,
    task: Option<String>,
    pool: Option<String>,
    batch: Option<Id>,
    /// The job whose children they are.
    parent: Option<Id>,
    /// The key that they take turns at.
    key: Option<String>,
    /// Only running jobs that seem to get nowhere.
    stuck: Option<bool>,
    /// A group of failures.
    failure: Option<String>,
    /// The code of the job's error, or of its last attempt's.
    error_code: Option<String>,
    /// Jobs that ended at or after this time. A live job counts by when it was made.
    #[param(inline)]
    since: Option<Timestamp>,
    /// The same, for jobs before this time.
    #[param(inline)]
    until: Option<Timestamp>,
    /// A key of `tenant`, or of the tenant `default`.
    idempotency_key: Option<String>,
    /// Which come first; the newest unless stated.
    #[param(inline)]
    order: Option<Order>,
    /// The most jobs to give: 100 unless stated.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u64>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// List jobs.
///
/// With `failure` or `error_code` and no `state`, it lists the jobs that such an error has ended.
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", params(Listing), responses((status = OK, body = Page<Job>)))]
async fn list_jobs(
    State(app): State<App>,
    caller: Follower,
    Params(listing): Params<Listing>,
) -> Answer<Json<Page<Job>>> {
    let Listing {
        tenant,
        state,
        task,
        pool,
        batch,
        parent,
        key,
        stuck,
        failure,
        error_code,
        since,
        until,
        ..
    } = listing;
    let selection = Selection {
        tenant,
        state,
        task,
        pool,
        batch,
        parent,
        key,
        stuck,
        failure,
        error_code,
        since,
        until,
        cursor: None,
    };
    let mut filter = selection.filter(&caller)?;
    (filter.idempotency_key, filter.oldest_first) =
        (listing.idempotency_key, listing.order == Some(Order::Oldest));
    let paging = Paging::new(listing.limit.unwrap_or(100), listing.cursor);
    Ok(Json(app.cells.jobs(&caller.scope(), &filter, &paging).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct LogPosition {
    /// The `next_cursor` of the part before.
    cursor: Option<String>,
}

/// Read a job's log.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/logs", tag = "jobs", params(("id" = Id, Path), LogPosition), responses((status = OK, body = Logs)),
)]
async fn get_logs(
    State(app): State<App>,
    caller: Producer,
    Named(id): PathId,
    Params(position): Params<LogPosition>,
) -> Answer<Json<Logs>> {
    Ok(Json(app.cells.logs(&caller.scope(), id, position.cursor.as_deref()).await?))
}

/// Cancel a job.
///
/// A running job is told to stop, and ends when it has. One that has already ended is left as it is.
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", tag = "jobs", params(("id" = Id, Path)), responses((status = OK, body = Job)))]
async fn cancel_job(State(app): State<App>, caller: Follower, Named(id): PathId) -> Answer<Json<Job>> {
    Ok(Json(app.cells.cancel(&caller.scope(), id).await?))
}

/// Queue a failed or cancelled job again, with fresh budgets.
#[utoipa::path(post, path = "/v1/jobs/{id}/retry", tag = "jobs", params(("id" = Id, Path)), responses((status = OK, body = Job)))]
async fn retry_job(State(app): State<App>, caller: Follower, Named(id): PathId) -> Answer<Json<Job>> {
    let scope = caller.scope();
    app.cells.retry(&scope, id).await?;
    Ok(Json(app.cells.job(&scope, id).await?))
}

/// The jobs that match every field given.
#[derive(Clone, Default, PartialEq, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Selection {
    tenant: Option<String>,
    /// For a retry, `failed` unless it says `cancelled`.
    state: Option<model::State>,
    task: Option<String>,
    pool: Option<String>,
    batch: Option<Id>,
    /// The job whose children they are.
    parent: Option<Id>,
    /// The key that they take turns at.
    key: Option<String>,
    /// Only running jobs that seem to get nowhere.
    stuck: Option<bool>,
    /// A group of failures.
    failure: Option<String>,
    /// The code of the job's error, or of its last attempt's.
    error_code: Option<String>,
    /// Jobs that ended at or after this time. A live job counts by when it was made.
    since: Option<Timestamp>,
    /// The same, for jobs before this time.
    until: Option<Timestamp>,
    /// The `next_cursor` of the step before.
    cursor: Option<String>,
}

impl Selection {
    fn filter(self, caller: &Follower) -> Answer<JobFilter> {
        let mut filter = JobFilter::default();
        (filter.tenant, filter.stuck) = (caller.tenant(self.tenant)?, self.stuck == Some(true));
        (filter.state, filter.task, filter.pool, filter.batch) =
            (self.state, self.task, self.pool, self.batch);
        (filter.parent, filter.key) = (self.parent, self.key);
        (filter.failure, filter.error_code, filter.since, filter.until) =
            (self.failure, self.error_code, self.since, self.until);
        Ok(filter)
    }
}

/// Retry the jobs that match a filter, oldest first and up to 1,000 a request.
#[utoipa::path(post, path = "/v1/jobs/retry", tag = "jobs", request_body = Selection, responses((status = OK, body = Retried)))]
async fn retry_jobs(State(app): State<App>, caller: Follower, body: Body) -> Answer<Json<Retried>> {
    let mut selection: Selection = extract::json(body).await?;
    let cursor = selection.cursor.take();
    Ok(Json(app.cells.retry_matching(&caller.scope(), &selection.filter(&caller)?, cursor).await?))
}

/// Cancel the jobs that match a filter, oldest first and up to 1,000 a request. It needs at least one field.
///
/// With `failure` or `error_code`, those are the jobs that wait to be tried again after such an error. With `failure`,
/// the group's failed jobs are also dismissed: they stay failed, and leave the group.
#[utoipa::path(post, path = "/v1/jobs/cancel", tag = "jobs", request_body = Selection, responses((status = OK, body = Cancelled)))]
async fn cancel_jobs(State(app): State<App>, caller: Follower, body: Body) -> Answer<Json<Cancelled>> {
    let mut selection: Selection = extract::json(body).await?;
    let cursor = selection.cursor.take();
    if (Selection { stuck: selection.stuck.filter(|stuck| *stuck), ..selection.clone() })
        == Selection::default()
    {
        return Err(Refusal::invalid("tenant", "or another field must say which jobs to cancel").into());
    }
    Ok(Json(app.cells.cancel_matching(&caller.scope(), &selection.filter(&caller)?, cursor).await?))
}
