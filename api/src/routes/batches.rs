use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use evenhand_scheduler::{self as model, Batch, Id, JobResult, NewBatch, Page, Paging, Scope};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use super::submit::{created, expired};
use crate::App;
use crate::auth::{Follower, Producer};
use crate::extract::{self, MIB, Named, Params, PathId, Wait};
use crate::problem::Answer;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_batches, submit_batch))
        .routes(routes!(get_batch))
        .routes(routes!(get_results))
        .routes(routes!(cancel_batch))
        .routes(routes!(retry_batch))
}

/// Submit a batch: all of it, or none.
#[utoipa::path(
    post, path = "/v1/batches", tag = "batches", request_body = NewBatch,
    params(("Idempotency-Key" = Option<String>, Header, description = "Makes a repeat give the first batch.")),
    responses((status = CREATED, body = Batch), (status = OK, body = Batch, description = "The first batch with this key.")),
)]
async fn submit_batch(
    State(app): State<App>,
    caller: Producer,
    headers: HeaderMap,
    body: Body,
) -> Answer<impl IntoResponse> {
    let _turn = caller.turnstile(&app).await;
    let bytes = extract::bytes(body, 64 * MIB, "stages").await?;
    let mut batch: NewBatch = extract::parse_apart(move || Ok(NewBatch::from_json(&bytes)?)).await?;
    batch.tenant = caller.tenant(batch.tenant)?;
    batch.idempotency_key = extract::idempotency_key(&headers, batch.idempotency_key)?;
    batch.traceparent = batch.traceparent.or_else(|| extract::traceparent(&headers));
    let submitted = app.cells.submit_batch(&batch).await?;
    match app.cells.batch(&caller.scope(), submitted.id).await {
        Err(error) if error.is("not_found") => Err(expired(submitted.id)),
        batch => Ok(created(submitted, "batches", batch?)),
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    tenant: Option<String>,
    state: Option<model::State>,
    /// The most batches to give: 100 unless stated.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u64>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// List batches, newest first.
#[utoipa::path(get, path = "/v1/batches", tag = "batches", params(Listing), responses((status = OK, body = Page<Batch>)))]
async fn list_batches(
    State(app): State<App>,
    caller: Follower,
    Params(listing): Params<Listing>,
) -> Answer<Json<Page<Batch>>> {
    let scope = caller.tenant(listing.tenant)?.map_or_else(Scope::all, Scope::tenant);
    let paging = Paging::new(listing.limit.unwrap_or(100), listing.cursor);
    Ok(Json(app.cells.batches_in(&scope, listing.state, &paging).await?))
}

/// Read a batch.
#[utoipa::path(
    get, path = "/v1/batches/{id}", tag = "batches", params(("id" = Id, Path), Wait), responses((status = OK, body = Batch)),
)]
async fn get_batch(
    State(app): State<App>,
    caller: Follower,
    Named(id): PathId,
    Params(wait): Params<Wait>,
) -> Answer<Json<Batch>> {
    let scope = caller.scope();
    match app.shutdown.run_until_cancelled(app.cells.wait_batch(&scope, id, wait.limit())).await {
        Some(batch) => Ok(Json(batch?)),
        None => Ok(Json(app.cells.batch(&scope, id).await?)),
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct OfStage {
    /// From 1; the last unless stated.
    #[param(minimum = 1)]
    stage: Option<u32>,
    /// The most results to give: 100 unless stated.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u64>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// Read the states and results of one stage's jobs, in order.
#[utoipa::path(
    get, path = "/v1/batches/{id}/results", tag = "batches", params(("id" = Id, Path), OfStage),
    responses((status = OK, body = Page<JobResult>)),
)]
async fn get_results(
    State(app): State<App>,
    caller: Producer,
    Named(id): PathId,
    Params(query): Params<OfStage>,
) -> Answer<Json<Page<JobResult>>> {
    let paging = Paging::new(query.limit.unwrap_or(100), query.cursor);
    Ok(Json(app.cells.batch_results(&caller.scope(), id, query.stage, &paging).await?))
}

/// Cancel a batch.
///
/// None of its jobs starts after this, and those that run are told to stop.
#[utoipa::path(
    post, path = "/v1/batches/{id}/cancel", tag = "batches", params(("id" = Id, Path)), responses((status = OK, body = Batch)),
)]
async fn cancel_batch(State(app): State<App>, caller: Follower, Named(id): PathId) -> Answer<Json<Batch>> {
    Ok(Json(app.cells.cancel_batch(&caller.scope(), id).await?))
}

/// Retry all of a batch's failed and cancelled jobs.
///
/// The batch opens again, and its stages run in order.
#[utoipa::path(
    post, path = "/v1/batches/{id}/retry", tag = "batches", params(("id" = Id, Path)), responses((status = OK, body = Batch)),
)]
async fn retry_batch(State(app): State<App>, caller: Follower, Named(id): PathId) -> Answer<Json<Batch>> {
    Ok(Json(app.cells.retry_batch(&caller.scope(), id).await?))
}
