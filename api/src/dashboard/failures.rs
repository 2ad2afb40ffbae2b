//! Failed jobs in groups: the list that several pages have, and a page for one group.

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use evenhand_scheduler::{FailureFilter, FailureGroup, JobFilter, Page, Paging};
use maud::{Markup, html};
use serde::Deserialize;

use super::job_actions::on_all;
use super::jobs;
use super::layout::Visitor;
use super::widgets::*;
use crate::App;
use crate::auth::Follower;
use crate::extract::{Named, Params};
use crate::problem::Answer;

/// The largest groups, of all tenants or of one.
pub(super) struct Groups {
    tenant: Option<String>,
    pub page: Page<FailureGroup>,
}

fn jobs_of(group: &FailureGroup, tenant: &Option<String>) -> JobFilter {
    let mut filter = JobFilter::default();
    (filter.failure, filter.tenant) = (Some(group.id.clone()), tenant.clone());
    filter
}

fn buttons(visitor: &Visitor, group: &FailureGroup, tenant: &Option<String>) -> Markup {
    let (filter, count) = (jobs_of(group, tenant), number(group.count));
    let giving_up = format!(
        "Give up on these {count} job(s)? They stay failed, and leave this list. Jobs that wait to be tried again \
         after the same error are cancelled."
    );
    html! { .buttons {
        (on_all(visitor, "retry", "Retry", &format!("Run these {count} job(s) again?"), &filter))
        (on_all(visitor, "cancel", "Cancel", &giving_up, &filter))
    } }
}

fn novelty(group: &FailureGroup) -> Markup {
    html! { @if let Some(version) = &group.new_in_version { " " span.badge.bad.version { "new in " (version) } } }
}

impl Groups {
    pub async fn read(app: &App, caller: &Follower, filter: FailureFilter, most: u64) -> Answer<Self> {
        let page = app.cells.outline_failures(&caller.scope(), &filter, &Paging::new(most, None)).await;
        Ok(Self {
            tenant: filter.tenant,
            page: unless_outdated(page)?.unwrap_or_else(|| Page::whole(Vec::new())),
        })
    }

    /// `more` is what follows the list if that is not whole.
    pub fn section(&self, visitor: &Visitor, more: Markup) -> Markup {
        let tenant = self.tenant.as_deref().unwrap_or_default();
        html! { @if !self.page.items.is_empty() { section #failures {
            h2 { "Failed jobs, by cause" span.quiet { " in all pools" } }
            ul.card.groups { @for group in &self.page.items { li {
                .count { strong { (number(group.count)) } }
                .cause {
                    a.name href=(address(&format!("/failures/{}", group.id), &[("tenant", tenant)])) { (group.summary()) }
                    (novelty(group))
                    .quiet {
                        span.name { (group.task.as_deref().unwrap_or("various tasks")) }
                        @if self.tenant.is_none() { " · " (number(group.tenants)) " tenant(s)" }
                        " · first " (when(group.first_at)) " · last " (when(group.last_at))
                    }
                }
                (buttons(visitor, group, &self.tenant))
            } } }
            @if self.page.next_cursor.is_some() { p.more { (more) } }
        } } }
    }
}

#[derive(Deserialize)]
pub(super) struct Query {
    tenant: Option<String>,
    done: Option<String>,
}

pub(super) async fn page(
    State(app): State<App>,
    caller: Follower,
    Extension(visitor): Extension<Visitor>,
    Named(id): Named,
    Params(query): Params<Query>,
) -> Answer<Response> {
    let tenant = caller.tenant(query.tenant)?;
    let whose = ("tenant", tenant.as_deref().unwrap_or_default());
    let group = match (app.cells.failure(&caller.scope(), &id, tenant.as_deref()).await, &query.done) {
        // A form on this page has emptied it.
        (Err(error), Some(done)) if error.is("not_found") => {
            return Ok(Redirect::to(&address("/trouble", &[whose, ("done", done)])).into_response());
        }
        (group, _) => group?,
    };
    let latest = jobs::find(&app, &caller, &jobs_of(&group, &tenant), Paging::new(10, None)).await?.items;
    let attempt = group.sample.as_ref().and_then(|job| job.attempts.last());
    let main = html! {
        .heading { h1 { span.name { (group.summary()) } (novelty(&group)) } (buttons(&visitor, &group, &tenant)) }
        @if group.is_broad { p.notice.mild { "There was no room for more groups, so these jobs' errors may be of several kinds." } }
        (facts([
            ("Failed jobs", Some(html! { a href=(address("/trouble", &[("failure", &id), whose])) { (number(group.count)) } })),
            ("Task", group.task.as_ref().map(text)),
            ("Tenant", tenant.as_deref().map(tenant_link)),
            ("Tenants", tenant.is_none().then(|| text(number(group.tenants)))),
            ("Code", group.code.as_ref().map(text)),
            ("First", Some(when(group.first_at))),
            ("Last", Some(when(group.last_at))),
            ("Id", Some(html! { span.id { (id) } })),
        ]))
        @if let Some(job) = &group.sample {
            h2 { "A sample" }
            @if let Some(error) = &job.error { p.notice.bad { span { (error_line(error)) } } }
            (facts([
                ("Job", Some(id_link("jobs", job.id))),
                ("Tenant", Some(tenant_link(&job.tenant))),
                ("Worker", attempt.map(|attempt| text(attempt.worker_name.as_ref().unwrap_or(&attempt.worker)))),
                ("Version", attempt.and_then(|attempt| attempt.version.as_ref()).map(text)),
                ("Attempts", attempt.map(|attempt| text(attempt.number))),
            ]))
        }
        @if let Some(traceback) = &group.traceback { h2 { "Its traceback" } pre.card #traceback tabindex="0" { (traceback) } }
        @else if group.message.is_none() && !group.is_broad {
            p.quiet { "This key sees no messages or tracebacks. One made with " code { "--error-messages" } " does." }
        }
        @if !latest.is_empty() { h2 { "Latest jobs" } (jobs::list(&latest, false)) }
    };
    Ok(visitor.page("Failures", main).into_response())
}
