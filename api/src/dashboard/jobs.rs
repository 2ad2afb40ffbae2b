//! The list of jobs, and its filters.

use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use evenhand_scheduler::internal::span;
use evenhand_scheduler::{self as model, Id, Job, JobFilter, Page, Paging, Refusal, Timestamp};
use maud::{Markup, html};
use serde::Deserialize;

use super::PAGE_ROWS;
use super::layout::Visitor;
use super::widgets::*;
use crate::App;
use crate::auth::Follower;
use crate::extract::Params;
use crate::problem::Answer;

/// A search that has not filled its page by then shows what it has, and offers to go on.
const SEARCH_TIME: Duration = Duration::from_millis(80);

#[derive(Deserialize)]
pub(super) struct Query {
    id: Option<String>,
    tenant: Option<String>,
    state: Option<model::State>,
    task: Option<String>,
    pool: Option<String>,
    batch: Option<Id>,
    parent: Option<Id>,
    key: Option<String>,
    failure: Option<String>,
    error_code: Option<String>,
    since: Option<String>,
    until: Option<String>,
    pub cursor: Option<String>,
}

/// A time as the API has it, or as a browser's field does, in UTC.
fn moment(field: &str, text: &Option<String>) -> Result<Option<Timestamp>, Refusal> {
    let read = |text: &str| text.parse().or_else(|_| format!("{text}Z").parse());
    text.as_deref().map(read).transpose().map_err(|_| Refusal::invalid(field, "must be a date and a time"))
}

impl Query {
    pub fn filter(&self, caller: &Follower) -> Answer<JobFilter> {
        let (mut filter, trimmed) =
            (JobFilter::default(), |text: &Option<String>| text.as_deref().map(|text| text.trim().into()));
        (filter.tenant, filter.state, filter.batch) =
            (caller.tenant(trimmed(&self.tenant))?, self.state, self.batch);
        (filter.task, filter.pool) = (trimmed(&self.task), trimmed(&self.pool));
        (filter.parent, filter.key) = (self.parent, self.key.clone());
        (filter.failure, filter.error_code) = (trimmed(&self.failure), trimmed(&self.error_code));
        (filter.since, filter.until) = (moment("since", &self.since)?, moment("until", &self.until)?);
        Ok(filter)
    }

    /// The fields that name things. A tenant has no other tenants to choose from.
    pub fn fields(&self, visitor: &Visitor) -> Markup {
        html! {
            @if visitor.identity.tenant.is_none() { label { "Tenant" input name="tenant" value=[&self.tenant]; } }
            label { "Task" input name="task" value=[&self.task]; }
            @let is_used = [&self.pool, &self.key, &self.error_code, &self.since, &self.until].iter().any(|field| field.is_some());
            details open[is_used] { summary { "More filters" } .filters {
                label { "Pool" input name="pool" value=[&self.pool]; }
                label { "Key" input name="key" value=[&self.key]; }
                label { "Error code" input name="error_code" value=[&self.error_code]; }
                label.time { "Since, UTC" input type="datetime-local" name="since" value=[&self.since]; }
                label.time { "Until, UTC" input type="datetime-local" name="until" value=[&self.until]; }
            } }
            @if let Some(failure) = &self.failure { label { "Group of failures" input name="failure" value=(failure); } }
            @if let Some(parent) = self.parent { label { "Parent" input name="parent" value=(parent); } }
            @if let Some(batch) = self.batch { label { "Batch" input name="batch" value=(batch); } }
        }
    }
}

pub(super) async fn find(
    app: &App,
    caller: &Follower,
    filter: &JobFilter,
    paging: Paging,
) -> Answer<Page<Job>> {
    Ok(app.cells.outline_jobs(&caller.scope(), filter, &paging, SEARCH_TIME).await?)
}

/// With `ticks`, each row has a box for the form around it.
pub(super) fn list(jobs: &[Job], ticks: bool) -> Markup {
    let row = |job: &Job| {
        let ran = job
            .attempts
            .last()
            .map(|last| last.finished_at.unwrap_or_else(now).as_millis() - last.started_at.as_millis());
        vec![
            html! { .label { @if ticks { input type="checkbox" name="id" value=(job.id) aria-label={ "Job " (job.id) }; } (id_link("jobs", job.id)) } },
            tenant_link(&job.tenant),
            html! { span.name { (job.task) } },
            if job.stuck { badge("stuck") } else { badge(job.state) },
            when(job.created_at),
            html! { @if let Some(ran_ms) = ran { (span(ran_ms)) } },
            html! { @if let Some(error) = &job.error { span.clipped title=(error.message) { (error_line(error)) } } },
        ]
    };
    let headings = ["Job", "Tenant", "Task~", "State", "Created~", "#Ran for~", "Error~"];
    table(
        "Jobs",
        &headings[..if jobs.iter().any(|job| job.error.is_some()) { 7 } else { 6 }],
        jobs.iter().map(row),
    )
}

/// What stands in for a page that has no rows.
pub(super) fn none(page: &Page<Job>, what: &str, advice: Markup) -> Markup {
    match page.next_cursor {
        Some(_) => empty(
            "None of the jobs searched so far matches.",
            text("The next page searches older ones. Naming a tenant makes it quicker."),
        ),
        None => empty(what, advice),
    }
}

pub(super) async fn page(
    State(app): State<App>,
    caller: Follower,
    Extension(visitor): Extension<Visitor>,
    Params(query): Params<Query>,
) -> Answer<Response> {
    if let Some(id) = &query.id {
        return Ok(Redirect::to(&format!("/jobs/{}", id.trim().parse::<Id>()?)).into_response());
    }
    let filter = query.filter(&caller)?;
    let page = find(&app, &caller, &filter, Paging::new(PAGE_ROWS, query.cursor.clone())).await?;
    let main = html! {
        h1 { "Jobs" }
        form.filters role="search" {
            (query.fields(&visitor))
            (state_field(filter.implied_state()))
            label { "Or a job's id" input name="id"; }
            button { "Find" }
        }
        (missing_cells(&page))
        @if page.items.is_empty() {
            (none(&page, "No job matches.", html! { a href="/jobs" { "Clear the filters" } ", or submit one with " code { "evenhand submit" } "." }))
        } @else { (list(&page.items, false)) }
        (visitor.next_page(page.next_cursor.as_deref()))
    };
    Ok(visitor.page("Jobs", main).into_response())
}
