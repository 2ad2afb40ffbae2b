//! The dashboard: pages made on the server, which work without scripts and fetch nothing from elsewhere.
//! A page names the roles that it admits in the same way as a route of the API.

mod audit;
mod backlog;
mod batches;
mod cells;
mod chart;
mod failures;
mod family;
mod job;
mod job_actions;
mod jobs;
mod layout;
mod overview;
mod quotas;
mod schedules;
mod session;
mod tenant;
mod tenants;
mod trouble;
mod widgets;
mod workers;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::{get, post};

use crate::App;

/// How many rows a list shows at a time.
const PAGE_ROWS: u64 = 50;

pub(crate) fn routes(app: &App) -> Router<App> {
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=300")], text) })
    };
    Router::new()
        .route("/", get(overview::page))
        .route("/pools/{name}/pause", post(overview::pause))
        .route("/pools/{name}/delete", post(overview::delete))
        .route("/tenants", get(tenants::page))
        .route("/tenants/{name}", get(tenant::page))
        .route("/tenants/{name}/{action}", post(tenant::act))
        .route("/tenants/{name}/schedules/{schedule}", post(schedules::act))
        .route("/jobs", get(jobs::page).post(job_actions::act))
        .route("/jobs/{id}", get(job::page))
        .route("/batches", get(batches::list))
        .route("/batches/{id}", get(batches::page))
        .route("/batches/{id}/cancel", post(batches::cancel))
        .route("/batches/{id}/retry", post(batches::retry))
        .route("/trouble", get(trouble::page))
        .route("/failures/{id}", get(failures::page))
        .route("/workers", get(workers::page))
        .route("/workers/{id}", post(workers::act))
        .route("/quotas", get(quotas::page))
        .route("/cells", get(cells::page))
        .route("/audit", get(audit::page))
        .route("/sign-out", post(session::sign_out))
        .route_layer(axum::middleware::from_fn_with_state(app.clone(), session::admit))
        .route("/sign-in", post(session::sign_in))
        .route_layer(axum::middleware::map_response(layout::guard))
        .route("/assets/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/assets/live.js", asset("text/javascript; charset=utf-8", include_str!("assets/live.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
}
