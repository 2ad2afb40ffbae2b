use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use evenhand_scheduler::{self as model, Error, Page, TaskUsage, Usage, UsageQuery};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::App;
use crate::auth::Follower;
use crate::extract::Params;
use crate::problem::Answer;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(read_usage))
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Csv,
}

/// What each row of a usage report is for.
#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum UsageGroup {
    Tenant,
    Plan,
    Day,
    Task,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Report {
    tenant: Option<String>,
    plan: Option<String>,
    /// The first day, in UTC.
    #[param(format = Date)]
    from: Option<String>,
    /// The last day, in UTC.
    #[param(format = Date)]
    to: Option<String>,
    /// What each row is for; a tenant unless stated.
    group: Option<UsageGroup>,
    /// JSON unless stated here or by `Accept: text/csv`.
    #[param(inline)]
    format: Option<Format>,
}

/// A row by task has fields of its own.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum UsageRow {
    Whole(Box<Usage>),
    OfTask(TaskUsage),
}

/// Names begin with a letter, a digit or `_`, so no cell can be taken for a formula.
fn to_csv(blank: &UsageRow, rows: &[UsageRow]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    let blank = serde_json::to_value(blank)?;
    // The writer puts the fields of a struct in a row.
    let names = blank.as_object().into_iter().flatten().flat_map(|(name, value)| match value.as_object() {
        Some(parts) => parts.keys().map(|part| format!("{name}_{part}")).collect(),
        None => vec![name.clone()],
    });
    csv.write_record(names)?;
    rows.iter().try_for_each(|row| csv.serialize(row))?;
    Ok(csv.into_inner()?)
}

/// Report usage, up to this moment.
#[utoipa::path(
    get, path = "/v1/usage", tag = "tenants", params(Report),
    responses((status = OK, content((Page<UsageRow> = "application/json"), (String = "text/csv")))),
)]
async fn read_usage(
    State(app): State<App>,
    caller: Follower,
    Params(report): Params<Report>,
    headers: HeaderMap,
) -> Answer<Response> {
    let mut query = UsageQuery::default();
    (query.tenant, query.plan) = (caller.tenant(report.tenant)?, report.plan);
    (query.from, query.to) = (report.from, report.to);
    query.group = match report.group {
        Some(UsageGroup::Plan) => model::UsageGroup::Plan,
        Some(UsageGroup::Day) => model::UsageGroup::Day,
        _ => model::UsageGroup::Tenant,
    };
    let (blank, rows): (_, Vec<_>) = if report.group == Some(UsageGroup::Task) {
        let rows = app.cells.task_usage(&query).await?;
        (UsageRow::OfTask(TaskUsage::default()), rows.into_iter().map(UsageRow::OfTask).collect())
    } else {
        let rows = app.cells.usage(&query).await?;
        (UsageRow::Whole(Box::default()), rows.into_iter().map(|row| UsageRow::Whole(row.into())).collect())
    };
    let accepts_csv =
        headers.get(header::ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/csv"));
    if report.format.map_or(accepts_csv, |format| format == Format::Csv) {
        let csv = to_csv(&blank, &rows).map_err(|error| Error::Internal(error.to_string()))?;
        return Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], csv).into_response());
    }
    Ok(Json(Page::whole(rows)).into_response())
}
