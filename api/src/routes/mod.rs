//! The routes, by subject.

mod apply;
mod attempts;
mod batches;
mod cells;
mod events;
mod failures;
mod fleet;
mod health;
mod jobs;
mod keys;
mod metrics;
mod plans;
mod pull;
mod quotas;
mod schedules;
mod submit;
mod tenants;
mod usage;
mod watch;
mod workers;

use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use crate::App;
use crate::problem::Problem;

#[derive(OpenApi)]
#[openapi(
    info(title = "Evenhand", description = "A fair, multi-tenant job scheduler over Redis."),
    components(schemas(Problem, evenhand_scheduler::State, usage::UsageGroup))
)]
struct Base;

type Routes = OpenApiRouter<App>;

pub(crate) fn all() -> Routes {
    let subjects = [
        submit::routes(),
        jobs::routes(),
        batches::routes(),
        failures::routes(),
        events::routes(),
        watch::routes(),
        tenants::routes(),
        schedules::routes(),
        plans::routes(),
        quotas::routes(),
        fleet::routes(),
        cells::routes(),
        workers::routes(),
        pull::routes(),
        attempts::routes(),
        apply::routes(),
        keys::routes(),
        usage::routes(),
        health::routes(),
        metrics::routes(),
    ];
    subjects.into_iter().fold(Routes::with_openapi(Base::openapi()), Routes::merge)
}
