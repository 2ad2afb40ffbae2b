//! The live workers, and how full each is.

use axum::Extension;
use axum::extract::State;
use axum::response::Redirect;
use evenhand_scheduler::{Paging, Pool, WorkerState, WorkerStatus};
use maud::{Markup, html};
use serde::Deserialize;

use super::PAGE_ROWS;
use super::layout::{View, Visitor};
use super::session::Form;
use super::widgets::*;
use crate::App;
use crate::auth::{Observer, Operator};
use crate::extract::{Named, Params};
use crate::problem::Answer;

#[derive(Deserialize)]
pub(super) struct Position {
    pub cursor: Option<String>,
}

fn fill(name: &str, used: f64, capacity: f64) -> Markup {
    html! {
        .fill {
            svg.bar aria-hidden="true" { rect.running width=(format!("{:.1}%", 100.0 * used / capacity.max(1e-9))) height="100%" {} }
            span { (used) " / " (capacity) " " (name) }
        }
    }
}

fn packing(worker: &WorkerStatus) -> Markup {
    let used = |name: &String| worker.used.as_ref().and_then(|used| used.get(name)).copied().unwrap_or(0.0);
    // Every worker has these two, and most jobs ask for neither.
    let is_shown = |name: &String| used(name) > 0.0 || !["cpu", "memory_mb"].contains(&&**name);
    html! {
        (fill("slots", worker.running as f64, worker.slots as f64))
        @for (name, capacity) in worker.resources.iter().flatten().filter(|(name, _)| is_shown(name)) {
            (fill(name, used(name), *capacity))
        }
    }
}

/// What is being kept from other jobs in a pool.
fn kept(pool: &Pool) -> Markup {
    html! {
        @if let Some(reservation) = &pool.reservation {
            p.notice.mild { span {
                "Workers of pool " code { (pool.name) } " are reserved for " (tenant_link(&reservation.tenant)) "'s job "
                (id_link("jobs", reservation.job))
                @if let Some(at) = reservation.at { ", which starts " (when(at.max(now()))) " at the latest" } "."
            } }
        }
        @for booking in &pool.bookings {
            p.notice { span {
                (tenant_link(&booking.tenant)) " has booked " (booking.slots) " slot(s) of pool " code { (pool.name) }
                @if let Some(resources) = &booking.resources { " with " (pairs(resources)) }
                ": from " (when(booking.from)) ", ending " (when(booking.to)) "."
            } }
        }
    }
}

pub(super) async fn page(
    State(app): State<App>,
    _: Observer,
    Extension(visitor): Extension<Visitor>,
    Params(position): Params<Position>,
) -> View {
    let page = app.cells.workers(&Paging::new(PAGE_ROWS, position.cursor)).await?;
    let pools = app.cells.pools(&Paging::new(PAGE_ROWS, None)).await?.items;
    let reserved: Vec<_> =
        pools.iter().flat_map(|pool| &pool.reservation).flat_map(|kept| &kept.workers).collect();
    let row = |worker: &WorkerStatus| {
        let action = if worker.status == WorkerState::Active { "Cordon" } else { "Uncordon" };
        let unenforced =
            worker.isolation.iter().flat_map(|isolation| isolation.unenforced.clone()).collect::<Vec<_>>();
        vec![
            html! { span.name { (worker.name) } .id.quiet.wide { (worker.id) } @if let Some(version) = &worker.version { .quiet { (version) } } @if let Some(labels) = &worker.labels { .quiet { (pairs(labels)) } } },
            html! { (worker.pool) @if let Some(cell) = &worker.cell { .quiet.id { "in " (cell) } } },
            html! {
                (badge(worker.status))
                @if reserved.contains(&&worker.id) { " " (badge("reserved")) }
                @if worker.suspect { " " (badge("suspect")) }
                @if let Some(reason) = &worker.reason { .quiet.reason { (reason) } }
            },
            packing(worker),
            html! { span.clipped title=(worker.tasks.join(", ")) { (worker.tasks.join(", ")) } @if !unenforced.is_empty() { .quiet { "Cannot enforce " (unenforced.join(", ")) } } },
            when(worker.seen_at),
            html! { @if Operator::admits(&visitor.identity) { (visitor.form(&format!("/workers/{}", segment(&worker.id)), html! { button name="action" value=(action) { (action) } })) } },
        ]
    };
    let main = html! {
        h1 { "Workers" }
        #live {
            (missing_cells(&page))
            @for pool in &pools { (kept(pool)) }
            @if page.items.is_empty() {
                (empty("No worker is alive, so no job can start.", html! { "Start one with " code { "evenhand-worker --redis-url URL --exec NAME=COMMAND" } "." }))
            } @else {
                (table("Workers", &["Worker", "Pool~", "Status", "In use", "Tasks~", "Last heard~", "#"], page.items.iter().map(row)))
            }
            (visitor.next_page(page.next_cursor.as_deref()))
        }
    };
    Ok(visitor.page("Workers", main))
}

pub(super) async fn act(
    State(app): State<App>,
    caller: Operator,
    Named(id): Named,
    Extension(form): Extension<Form>,
) -> Answer<Redirect> {
    let by = caller.author(None)?;
    match form.get("action").as_deref() {
        Some("Cordon") => app.cells.cordon(&id, &by).await?,
        _ => app.cells.uncordon(&id, &by).await?,
    };
    Ok(form.back("saved"))
}
