//! The first page: who has the pool, who waits, and what to do.

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use evenhand_scheduler::internal::{Stack, span};
use evenhand_scheduler::{
    Activity, Change, Concern, Counts, FailureFilter, Paging, Pool, PoolSettings, Task, TenantActivity,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::chart;
use super::failures::Groups;
use super::layout::Visitor;
use super::session::Form;
use super::widgets::*;
use crate::App;
use crate::auth::{Follower, Observer, Operator};
use crate::extract::{Named, Params};
use crate::problem::{Answer, Problem};

const SHOWN_GROUPS: u64 = 5;

#[derive(Deserialize)]
pub(super) struct Choice {
    pool: Option<String>,
    cell: Option<String>,
}

fn concern(concern: &Concern) -> Markup {
    let (path, label) = match (&*concern.kind, &concern.tenant) {
        ("stuck" | "unserved", _) => ("/trouble".into(), "See the jobs".into()),
        (_, Some(tenant)) => (tenant_path(tenant), format!("Open {tenant}")),
        _ => ("/workers".into(), "See the workers".to_owned()),
    };
    html! {
        li.notice.bad[concern.kind != "saturated"].mild[concern.kind == "saturated"] {
            span { strong { (concern.problem) } " " (concern.remedy) }
            @if concern.kind != "paused" { a.name href=(path) { (label) } }
        }
    }
}

fn held_task(task: &Task) -> Markup {
    html! { @if let Some(hold) = &task.paused {
        li.notice.mild { span { strong { "Task " (task.name) " is paused: " } (hold.reason) ". " code { "evenhand task resume" } " lets it run." } (when(hold.since)) }
    } }
}

fn tiles(activity: &Activity) -> Markup {
    let (demand, none) = (&activity.demand, || text("–"));
    let busiest = activity.tenants.first().filter(|tenant| tenant.received > 0.0);
    let longest = activity.longest_waiting();
    html! {
        .tiles {
            (tile("Slots in use", html! { (number(demand.running)) " / " (number(demand.slots)) },
                html! { "on " (demand.workers) " worker(s)" @if demand.applied_workers.is_some() { ", " (demand.desired_workers) " desired" } }))
            (tile("Queued", text(number(activity.counts.queued)), html! { (number(demand.runnable)) " could run now" }))
            (tile("Busiest tenant", busiest.map_or_else(none, |tenant| tenant_link(&tenant.name)),
                busiest.map_or(text("nothing has run lately"), |tenant| html! { (format!("{:.1}%", activity.percent(tenant.received))) " of the pool" })))
            (tile("Longest wait", longest.map_or_else(none, |tenant| text(span(tenant.oldest_wait_ms))),
                longest.map_or(text("nobody waits"), |tenant| tenant_link(&tenant.name))))
            (tile("Fairness index", activity.fairness_index.map_or_else(none, |index| text(format!("{index:.2}"))),
                html! { @if activity.fairness_index.is_some() { "of " (number(activity.contending)) " tenants; 1 is even" } @else { "no tenants compete" } }))
        }
    }
}

fn shares(activity: &Activity, stack: &Stack) -> Markup {
    let row = |tenant: &TenantActivity| {
        let [received, owed] = [tenant.received, tenant.owed].map(|slots| activity.percent(slots));
        let (colour, mark) = (chart::colour(stack, &tenant.name), format!("{:.1}%", owed.clamp(0.4, 99.6)));
        vec![
            html! { .label { (swatch(&colour)) (tenant_link(&tenant.name)) } },
            html! { svg.bar aria-hidden="true" { rect class=(colour) width=(format!("{received:.1}%")) height="100%" {} line x1=(mark) x2=(mark) y2="100%" {} } },
            text(format!("{received:.0}%")),
            text(format!("{owed:.0}%")),
            text(number(tenant.running)),
            text(number(tenant.queued)),
            html! { @if tenant.queued > 0 { (span(tenant.oldest_wait_ms)) } },
            html! { @if let Some(reason) = &tenant.waiting { (badge(reason)) } },
        ]
    };
    let headings = [
        "Tenant",
        "Received, with a mark at what is owed~",
        "#Received",
        "#Owed",
        "#Running~",
        "#Queued",
        "#Oldest wait~",
        "Waits for~",
    ];
    table("Shares", &headings, activity.tenants.iter().map(row))
}

pub(super) async fn page(
    State(app): State<App>,
    follower: Result<Follower, Problem>,
    Extension(visitor): Extension<Visitor>,
    Params(choice): Params<Choice>,
) -> Answer<Response> {
    if !Observer::admits(&visitor.identity) {
        return Ok(Redirect::to(&visitor.identity.tenant.as_deref().map_or("/jobs".into(), tenant_path))
            .into_response());
    }
    let (listing, home) = (app.cells.pools(&Paging::new(1000, None)).await?, app.cells.home().cell_name());
    let (pools, cell_of) = (&listing.items, |pool: &Pool| pool.cell.clone().unwrap_or_default());
    let fits = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
    let busiest = pools
        .iter()
        .filter(|pool| fits(&choice.pool, &pool.name) && fits(&choice.cell, &cell_of(pool)))
        .max_by_key(|pool| {
            (pool.counts.live() > 0 || pool.workers > 0, pool.name == "default", cell_of(pool) == home)
        });
    let name = busiest.map(|pool| pool.name.clone()).or(choice.pool).unwrap_or_else(|| "default".into());
    let cell = busiest.map(cell_of).or(choice.cell).unwrap_or_else(|| home.into());
    let has_cells = cell != home || pools.iter().any(|pool| cell_of(pool) != home);
    let activity = app.cells.store(Some(&cell)).await?.activity(&name).await?;
    let groups = match follower {
        Err(problem) if problem.status() == StatusCode::FORBIDDEN => None,
        caller => Some(Groups::read(&app, &caller?, FailureFilter::default(), SHOWN_GROUPS).await?),
    };
    let stack = activity.stack(chart::LAYERS, chart::COLUMNS);
    let pause = visitor.form(
        &format!("/pools/{}/pause", segment(&name)),
        html! {
            input type="hidden" name="cell" value=(cell);
            input type="hidden" name="paused" value=(!activity.paused);
            label { "Reason" input name="reason" maxlength="400"; }
            button.primary { @if activity.paused { "Let jobs start again" } @else { "Start no more jobs" } }
        },
    );
    let is_empty = |pool: &Pool| pool.workers == 0 && pool.counts == Counts::default();
    let delete = visitor.form(
        &format!("/pools/{}/delete", segment(&name)),
        html! {
            input type="hidden" name="cell" value=(cell);
            label { "Reason" input name="reason" maxlength="400"; }
            button.primary #delete-pool { "Delete this empty pool" }
        },
    );
    let main = html! {
        .heading {
            h1 { "Pool " span.name { (name) } @if has_cells { " in cell " span.name { (cell) } } }
            @if pools.len() > 1 {
                nav.tabs aria-label="Pools" {
                    @for pool in pools {
                        @let (own, is_shown) = (cell_of(pool), pool.name == name && cell_of(pool) == cell);
                        a href=(address("/", &[("pool", &pool.name), ("cell", if has_cells { &own } else { "" })])) aria-current=[is_shown.then_some("page")] {
                            @if has_cells { (own) "/" } (pool.name)
                        }
                    }
                }
            }
            @if Operator::admits(&visitor.identity) {
                @if name != "default" && busiest.is_some_and(is_empty) { (disclose("Delete", delete)) }
                (disclose(if activity.paused { "Resume" } else { "Pause" }, pause))
            }
        }
        #live {
            (missing_cells(&listing))
            ul.concerns {
                @for one in &activity.concerns { (concern(one)) }
                @for task in busiest.iter().flat_map(|pool| &pool.tasks) { (held_task(task)) }
            }
            @if let Some(groups) = &groups { (groups.section(&visitor, html! { a href="/trouble" { "See the smaller groups" } })) }
            (tiles(&activity))
            @if activity.tenants.is_empty() {
                (empty("No job has run in this pool yet.", html! { "Try " code { "evenhand submit echo '\"hello\"'" } ", or " code { "evenhand dev --demo" } "." }))
            } @else {
                (chart::draw(&stack))
                h2 { "Share of the pool over the last 30 s" }
                (shares(&activity, &stack))
            }
        }
    };
    Ok(visitor.page("Overview", main).into_response())
}

pub(super) async fn pause(
    State(app): State<App>,
    caller: Operator,
    Named(name): Named,
    Extension(form): Extension<Form>,
) -> Answer<Redirect> {
    let change = Change::<PoolSettings>::with(|pool| {
        pool.paused = Some(form.get("paused").as_deref() == Some("true"))
    });
    let cell = form.get("cell");
    app.cells.pool(cell.as_deref(), &name).await?;
    app.cells.set_pool(cell.as_deref(), &name, &change, &caller.author(form.get("reason"))?).await?;
    Ok(form.back("saved"))
}

pub(super) async fn delete(
    State(app): State<App>,
    caller: Operator,
    Named(name): Named,
    Extension(form): Extension<Form>,
) -> Answer<Redirect> {
    app.cells.delete_pool(form.get("cell").as_deref(), &name, &caller.author(form.get("reason"))?).await?;
    Ok(Redirect::to("/?done=saved"))
}
