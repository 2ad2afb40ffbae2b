use axum::Json;
use axum::extract::State;
use evenhand_scheduler::{FailureFilter, FailureGroup, Page, Paging, Timestamp};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use crate::App;
use crate::auth::Follower;
use crate::extract::{Named, Params};
use crate::problem::Answer;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_failures)).routes(routes!(get_failure))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    /// Counts only this tenant's jobs.
    tenant: Option<String>,
    task: Option<String>,
    /// Only groups in which a job has failed since then.
    #[param(inline)]
    since: Option<Timestamp>,
    /// The most groups to give. A page has no more than 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u64>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// List failed jobs in groups, by task and kind of error, largest first.
#[utoipa::path(get, path = "/v1/failures", tag = "jobs", params(Listing), responses((status = OK, body = Page<FailureGroup>)))]
async fn list_failures(
    State(app): State<App>,
    caller: Follower,
    Params(listing): Params<Listing>,
) -> Answer<Json<Page<FailureGroup>>> {
    let mut filter = FailureFilter::default();
    (filter.tenant, filter.task, filter.since) =
        (caller.tenant(listing.tenant)?, listing.task, listing.since);
    let paging = Paging::new(listing.limit.unwrap_or(100), listing.cursor);
    Ok(Json(app.cells.failures(&caller.scope(), &filter, &paging).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Part {
    /// Counts only this tenant's jobs.
    tenant: Option<String>,
}

/// Read a group of failed jobs.
#[utoipa::path(
    get, path = "/v1/failures/{id}", tag = "jobs", params(("id" = String, Path), Part),
    responses((status = OK, body = FailureGroup)),
)]
async fn get_failure(
    State(app): State<App>,
    caller: Follower,
    Named(id): Named,
    Params(part): Params<Part>,
) -> Answer<Json<FailureGroup>> {
    Ok(Json(app.cells.failure(&caller.scope(), &id, caller.tenant(part.tenant)?.as_deref()).await?))
}
