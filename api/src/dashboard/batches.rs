//! Batches, and how far each has come.

use axum::Extension;
use axum::extract::State;
use axum::response::Redirect;
use evenhand_scheduler::{self as model, Batch, JobFilter, Paging, Scope};
use maud::html;
use serde::Deserialize;

use super::layout::{View, Visitor};
use super::session::Form;
use super::widgets::*;
use super::{PAGE_ROWS, jobs};
use crate::App;
use crate::auth::Follower;
use crate::extract::{Named, Params, PathId};
use crate::problem::Answer;

#[derive(Deserialize)]
pub(super) struct Query {
    tenant: Option<String>,
    state: Option<model::State>,
    cursor: Option<String>,
}

pub(super) async fn list(
    State(app): State<App>,
    caller: Follower,
    Extension(visitor): Extension<Visitor>,
    Params(query): Params<Query>,
) -> View {
    let scope = caller.tenant(query.tenant.clone())?.map_or_else(Scope::all, Scope::tenant);
    let page = app.cells.batches_in(&scope, query.state, &Paging::new(PAGE_ROWS, query.cursor)).await?;
    let row = |batch: &Batch| {
        vec![
            id_link("batches", batch.id),
            tenant_link(&batch.tenant),
            badge(batch.state),
            progress(&batch.counts, batch.size),
            html! { (number(batch.size as i64 - batch.counts.live())) " / " (number(batch.size)) },
            text(number(batch.counts.failed)),
            when(batch.created_at),
        ]
    };
    let main = html! {
        h1 { "Batches" }
        form.filters role="search" {
            @if visitor.identity.tenant.is_none() { label { "Tenant" input name="tenant" value=[&query.tenant]; } }
            (state_field(query.state))
            button { "Find" }
        }
        #live {
            (missing_cells(&page))
            @if page.items.is_empty() && query.state.is_some() {
                (empty("None of the batches searched is in that state.", html! { a href="/batches" { "Clear the filters" } }))
            } @else if page.items.is_empty() {
                (empty("There are no batches.", html! { "Submit many jobs as one with " code { "evenhand batch submit" } "." }))
            } @else {
                (table("Batches", &["Batch", "Tenant", "State~", "Progress", "#Ended~", "#Failed~", "Created~"], page.items.iter().map(row)))
            }
            (visitor.next_page(page.next_cursor.as_deref()))
        }
    };
    Ok(visitor.page("Batches", main))
}

pub(super) async fn page(
    State(app): State<App>,
    caller: Follower,
    Extension(visitor): Extension<Visitor>,
    Named(id): PathId,
) -> View {
    let (batch, mut filter) = (app.cells.batch(&caller.scope(), id).await?, JobFilter::default());
    (filter.batch, filter.oldest_first) = (Some(id), true);
    let (first, counts) =
        (jobs::find(&app, &caller, &filter, Paging::new(20, None)).await?.items, batch.counts);
    let states = [
        ("Waiting", "queued", counts.queued + counts.scheduled),
        ("Running", "running", counts.running),
        ("Succeeded", "succeeded", counts.succeeded),
        ("Failed", "failed", counts.failed),
        ("Cancelled", "cancelled", counts.cancelled),
    ];
    let cancel = html! { p { "Cancel every job of it that has not ended?" } button.danger { "Cancel them" } };
    let main = html! {
        #live data-final[batch.state.is_final()] {
            .heading {
                h1 { "Batch of " (number(batch.size)) " " (badge(batch.state)) }
                @if !batch.state.is_final() && !batch.cancel_requested { (disclose("Cancel", visitor.form(&format!("/batches/{id}/cancel"), cancel))) }
                @if batch.state.is_final() && counts.failed + counts.cancelled > 0 { (visitor.form(&format!("/batches/{id}/retry"), html! { button #retry { "Retry" } })) }
            }
            p { (progress(&counts, batch.size)) }
            .tiles { @for (label, state, count) in states {
                (tile(label, html! { a href=(address("/jobs", &[("batch", &id.to_string()), ("state", state)])) { (number(count)) } }, html! {}))
            } }
            (facts([
                ("Id", Some(html! { span.id { (id) } })),
                ("Tenant", Some(tenant_link(&batch.tenant))),
                ("Stage", Some(html! { (batch.stage) " of " (batch.stages) })),
                ("Slots held idle", (batch.held_slots > 0).then(|| html! { (batch.held_slots) @if let Some(at) = batch.held_until { ", which lapse " (when(at)) } })),
                ("Profile", batch.profile.as_ref().map(text)),
                ("Best speed on", batch.speedup.as_ref().and_then(|curve| curve.iter().position(|speed| *speed >= 0.99)).map(|at| html! { (at + 1) " slot(s)" })),
                ("Created", Some(when(batch.created_at))),
                ("Finished", batch.finished_at.map(when)),
            ]))
            @if !first.is_empty() { h2 { "First jobs" } (jobs::list(&first, false)) }
        }
    };
    Ok(visitor.page("Batch", main))
}

pub(super) async fn cancel(
    State(app): State<App>,
    caller: Follower,
    Named(id): PathId,
    Extension(form): Extension<Form>,
) -> Answer<Redirect> {
    app.cells.cancel_batch(&caller.scope(), id).await?;
    Ok(form.back("saved"))
}

pub(super) async fn retry(
    State(app): State<App>,
    caller: Follower,
    Named(id): PathId,
    Extension(form): Extension<Form>,
) -> Answer<Redirect> {
    app.cells.retry_batch(&caller.scope(), id).await?;
    Ok(form.back("saved"))
}
