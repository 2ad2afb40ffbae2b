use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use evenhand_scheduler::{Backlog, Change, Page, Paging, Settings, Tenant};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::App;
use crate::auth::{Follower, Operator};
use crate::extract::{self, MIB, Named, Params, Reason, Why};
use crate::problem::Answer;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tenants))
        .routes(routes!(get_tenant, set_tenant, purge_tenant))
        .routes(routes!(read_backlog))
        .routes(routes!(quarantine_tenant))
        .routes(routes!(release_tenant))
        .routes(routes!(move_tenant))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    /// Only those whose names contain this, in any letter case.
    search: Option<String>,
    /// The most tenants to give: 100 unless stated.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u64>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// List tenants by name.
#[utoipa::path(get, path = "/v1/tenants", tag = "tenants", params(Listing), responses((status = OK, body = Page<Tenant>)))]
async fn list_tenants(
    State(app): State<App>,
    _: Operator,
    Params(listing): Params<Listing>,
) -> Answer<Json<Page<Tenant>>> {
    let paging = Paging::new(listing.limit.unwrap_or(100), listing.cursor);
    Ok(Json(app.cells.search_tenants(&listing.search.unwrap_or_default(), &paging).await?))
}

/// Say why a tenant's jobs wait, for the largest groups of them first.
#[utoipa::path(
    get, path = "/v1/tenants/{name}/waiting", tag = "tenants", params(("name" = String, Path)),
    responses((status = OK, body = Page<Backlog>)),
)]
async fn read_backlog(
    State(app): State<App>,
    caller: Follower,
    Named(name): Named,
) -> Answer<Json<Page<Backlog>>> {
    caller.tenant(Some(name.clone()))?;
    Ok(Json(Page::whole(app.cells.backlog(&name).await?)))
}

/// Read a tenant: its status, its limits, and how much of them it uses.
#[utoipa::path(
    get, path = "/v1/tenants/{name}", tag = "tenants", params(("name" = String, Path)), responses((status = OK, body = Tenant)),
)]
async fn get_tenant(State(app): State<App>, caller: Follower, Named(name): Named) -> Answer<Json<Tenant>> {
    caller.tenant(Some(name.clone()))?;
    let mut tenant = app.cells.tenant(&name).await?;
    if !caller.is_staff() {
        // A plan's address is the operator's own, and may hold a credential.
        (tenant.settings.webhook_url, tenant.settings.webhook_secret) = (None, None);
    }
    Ok(Json(tenant))
}

/// Make or change a tenant. `null` resets a setting.
#[utoipa::path(
    patch, path = "/v1/tenants/{name}", tag = "tenants", params(("name" = String, Path), Why), request_body = Settings,
    responses((status = OK, body = Tenant)),
)]
async fn set_tenant(
    State(app): State<App>,
    caller: Operator,
    Named(name): Named,
    Params(why): Params<Why>,
    body: Body,
) -> Answer<Json<Tenant>> {
    let change = Change::from_json(&extract::bytes(body, MIB, "body").await?)?;
    app.cells.set_tenant(&name, &change, &caller.author(why.reason)?).await?;
    Ok(Json(app.cells.tenant(&name).await?))
}

/// Purge a tenant.
///
/// Its jobs, batches and keys are deleted in steps, and then the tenant. Its usage and the audit trail stay.
#[utoipa::path(
    delete, path = "/v1/tenants/{name}", tag = "tenants", params(("name" = String, Path), Why),
    responses((status = ACCEPTED, body = Tenant)),
)]
async fn purge_tenant(
    State(app): State<App>,
    caller: Operator,
    Named(name): Named,
    Params(why): Params<Why>,
) -> Answer<(StatusCode, Json<Tenant>)> {
    Ok((StatusCode::ACCEPTED, Json(app.cells.purge(&name, &caller.author(why.reason)?).await?)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Quarantine {
    /// The tenant can read it.
    reason: String,
    /// Whether its running jobs are handed back, and do not run to their end.
    #[serde(default)]
    stop_running: bool,
}

/// Hold a tenant's work. Nothing is deleted, and its submissions are still accepted.
#[utoipa::path(
    post, path = "/v1/tenants/{name}/quarantine", tag = "tenants", params(("name" = String, Path)), request_body = Quarantine,
    responses((status = OK, body = Tenant)),
)]
async fn quarantine_tenant(
    State(app): State<App>,
    caller: Operator,
    Named(name): Named,
    body: Body,
) -> Answer<Json<Tenant>> {
    let Quarantine { reason, stop_running } = extract::json(body).await?;
    Ok(Json(app.cells.quarantine(&name, stop_running, &caller.author(Some(reason))?).await?))
}

/// End a tenant's quarantine.
#[utoipa::path(
    post, path = "/v1/tenants/{name}/release", tag = "tenants", params(("name" = String, Path)), request_body = Option<Reason>,
    responses((status = OK, body = Tenant)),
)]
async fn release_tenant(
    State(app): State<App>,
    caller: Operator,
    Named(name): Named,
    body: Body,
) -> Answer<Json<Tenant>> {
    let Reason { reason } = extract::json(body).await?;
    Ok(Json(app.cells.release(&name, &caller.author(reason)?).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Destination {
    /// The cell that it is to live in.
    cell: String,
    /// Why, for the audit trail.
    reason: Option<String>,
}

/// Move a tenant to another cell.
///
/// Its jobs go in steps, while its requests are served as ever. The move is over when it shows no `moving_to`, and that `cell`.
#[utoipa::path(
    post, path = "/v1/tenants/{name}/move", tag = "tenants", params(("name" = String, Path)), request_body = Destination,
    responses((status = ACCEPTED, body = Tenant), (status = OK, body = Tenant, description = "It is there already.")),
)]
async fn move_tenant(
    State(app): State<App>,
    caller: Operator,
    Named(name): Named,
    body: Body,
) -> Answer<(StatusCode, Json<Tenant>)> {
    let Destination { cell, reason } = extract::json(body).await?;
    let begun = app.cells.move_tenant(&name, &cell, &caller.author(reason)?).await?;
    let status = if begun.is_some() { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok((status, Json(app.cells.tenant(&name).await?)))
}
