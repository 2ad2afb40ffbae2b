//! Failed and stuck jobs, with what can be done about many at once.

use axum::Extension;
use axum::extract::State;
use evenhand_scheduler::{self as model, FailureFilter, JobFilter, Paging, Unserved};
use maud::{Markup, html};

use super::failures::Groups;
use super::job_actions::on_all;
use super::jobs::{self, Query};
use super::layout::{View, Visitor};
use super::widgets::*;
use super::{PAGE_ROWS, schedules};
use crate::App;
use crate::auth::Follower;
use crate::extract::Params;
use crate::problem::Answer;

const MAX_POOLS: usize = 20;
const SHOWN_GROUPS: u64 = 20;

/// The largest groups of jobs that no worker offers to run, each with its pool.
async fn unserved(app: &App, filter: &JobFilter) -> Answer<Vec<(String, Unserved)>> {
    let (mut groups, fits) = (Vec::new(), |wanted: &Option<String>, name: &str| {
        wanted.as_ref().is_none_or(|wanted| wanted == name)
    });
    let pools = app.cells.pools(&Paging::default()).await?.items;
    for pool in
        pools.iter().filter(|pool| pool.counts.queued > 0 && fits(&filter.pool, &pool.name)).take(MAX_POOLS)
    {
        let found = app
            .cells
            .store(pool.cell.as_deref())
            .await?
            .measurements(&pool.name)
            .await?
            .0
            .unserved
            .into_iter();
        let found =
            found.filter(|group| fits(&filter.tenant, &group.tenant) && fits(&filter.task, &group.task));
        groups.extend(found.map(|group| (pool.name.clone(), group)));
    }
    Ok(groups)
}

fn unserved_table(visitor: &Visitor, groups: &[(String, Unserved)]) -> Markup {
    let row = |(pool, group): &(String, Unserved)| {
        let mut filter = JobFilter::default();
        (filter.tenant, filter.task) = (Some(group.tenant.clone()), Some(group.task.clone()));
        (filter.pool, filter.state) = (Some(pool.clone()), Some(model::State::Queued));
        let list = address(
            "/jobs",
            &[("tenant", &group.tenant), ("task", &group.task), ("pool", pool), ("state", "queued")],
        );
        vec![
            html! { span.name { (group.task) } },
            tenant_link(&group.tenant),
            text(pool),
            html! { a href=(list) { (number(group.jobs)) } },
            on_all(visitor, "cancel", "Cancel", "Cancel all of these jobs?", &filter),
        ]
    };
    table("Jobs with no worker", &["Task", "Tenant", "Pool~", "#Jobs", "#"], groups.iter().map(row))
}

pub(super) async fn page(
    State(app): State<App>,
    caller: Follower,
    Extension(visitor): Extension<Visitor>,
    Params(query): Params<Query>,
) -> View {
    let (mut failures, mut stalls) = (query.filter(&caller)?, query.filter(&caller)?);
    (failures.state, stalls.state, stalls.stuck) =
        (Some(model::State::Failed), Some(model::State::Running), true);
    let failed = jobs::find(&app, &caller, &failures, Paging::new(PAGE_ROWS, query.cursor.clone())).await?;
    let stuck = jobs::find(&app, &caller, &stalls, Paging::new(PAGE_ROWS, None)).await?.items;
    let unserved = unserved(&app, &failures).await?;
    let cells = if caller.is_staff() { app.cells.list().await? } else { Vec::new() };
    let mut causes = FailureFilter::default();
    (causes.tenant, causes.task, causes.since) =
        (failures.tenant.clone(), failures.task.clone(), failures.since);
    let groups = Groups::read(&app, &caller, causes, SHOWN_GROUPS).await?;
    // A group's count and buttons would pass over the other filters.
    let is_narrower = [&failures.pool, &failures.key, &failures.failure, &failures.error_code]
        .iter()
        .any(|field| field.is_some())
        || failures.batch.or(failures.parent).is_some()
        || failures.until.is_some();
    let ticked = |jobs, action: &str, label: &str| {
        visitor.form(
            "/jobs",
            html! { (jobs::list(jobs, true)) p.more { button name="action" value=(action) { (label) } } },
        )
    };
    let main = html! {
        h1 { "Failed and stuck jobs" }
        form.filters role="search" { (query.fields(&visitor)) button { "Find" } }
        (missing_cells(&failed))
        @for cell in cells.iter().filter(|cell| cell.damaged_records > 0) { section.damaged {
            h2 { (number(cell.damaged_records)) " damaged record(s) in cell " (cell.name) }
            ul { @for name in &cell.damaged { li.name { (name) } } }
            p { (prose("They have been set aside. `evenhand doctor` says what to do.")) }
        } }
        (schedules::troubled(&cells))
        @if !is_narrower { (groups.section(&visitor, html! { span.quiet { "There are smaller groups. Name a tenant or a task to find them." } })) }
        section #stuck {
            .heading {
                h2 { "Running, and getting nowhere" }
                @if !stuck.is_empty() { (on_all(&visitor, "cancel", "Cancel all", "Cancel every stuck job that matches the filters?", &stalls)) }
            }
            @if stuck.is_empty() {
                (empty("No job is stuck.", text("One shows here when it has been silent for a minute and has run ten times as long as usual, or ignores an order to stop.")))
            } @else { (ticked(&stuck, "cancel", "Cancel the ticked jobs")) }
        }
        @if !unserved.is_empty() { section #unserved { h2 { "Queued for a task that no worker offers" } (unserved_table(&visitor, &unserved)) } }
        section #failed {
            .heading {
                h2 { "Failed" }
                @if !failed.items.is_empty() { (on_all(&visitor, "retry", "Retry all", "Retry every failed job that matches the filters, on all pages?", &failures)) }
            }
            @if failed.items.is_empty() {
                (jobs::none(&failed, "No job has failed.", text("One that does stays here, with its error and its log.")))
            } @else { (ticked(&failed.items, "retry", "Retry the ticked jobs")) }
            (visitor.next_page(failed.next_cursor.as_deref()))
        }
    };
    Ok(visitor.page("Failed and stuck", main))
}
