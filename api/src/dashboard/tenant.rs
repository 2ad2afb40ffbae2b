//! One tenant: its work, its use, its limits, and the forms that change them.

use axum::Extension;
use axum::extract::State;
use axum::response::Redirect;
use evenhand_scheduler::internal::span;
use evenhand_scheduler::{
    Cell, Change, FailureFilter, JobFilter, Paging, Plan, Refusal, StoredBytes, TaskUsage, Tenant, Usage,
    UsageGroup, UsageQuery,
};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::failures::Groups;
use super::layout::{View, Visitor};
use super::session::Form;
use super::widgets::*;
use super::{backlog, jobs, schedules};
use crate::App;
use crate::auth::{Follower, Operator};
use crate::extract::Named;
use crate::problem::Answer;

const USAGE_DAYS: usize = 7;
const SHOWN_TASKS: usize = 10;
const SHOWN_GROUPS: u64 = 5;

/// The limits that the page shows, each by its place in the settings' JSON.
const LIMITS: [(&str, &str); 9] = [
    ("weight", "Weight"),
    ("floor", "Floor, in slots"),
    ("limit", "Limit, in slots"),
    ("max_queued", "Most jobs waiting"),
    ("slo_wait_ms", "Wait objective, ms"),
    ("submit_rate/per_second", "Submit rate, cost/s"),
    ("submit_rate/burst", "Submit burst"),
    ("start_rate/per_second", "Start rate, jobs/s"),
    ("start_rate/burst", "Start burst"),
];

/// Each limit's field, its label, its value, and whether that is the tenant's own.
fn limits(tenant: &Tenant) -> [(&'static str, &'static str, Option<String>, bool); 9] {
    let settings = json!(tenant.settings);
    LIMITS.map(|(field, label)| {
        let value =
            settings.pointer(&format!("/{field}")).filter(|value| !value.is_null()).map(Value::to_string);
        (field, label, value, tenant.overrides.iter().any(|name| field.split('/').next() == Some(name)))
    })
}

fn limits_form(visitor: &Visitor, tenant: &Tenant, plans: &[Plan]) -> Markup {
    let own = tenant.settings.plan.as_deref().unwrap_or("default");
    let others = plans.iter().map(|plan| &*plan.name).filter(|name| *name != own);
    let fields = html! {
        .fields {
            label { "Plan" select name="plan" { @for name in [own].into_iter().chain(others) { option { (name) } } } }
            @for (field, label, value, is_own) in limits(tenant) {
                label { (label) input type="number" step="any" min="0" name=(field) value=[value.as_ref().filter(|_| is_own)] placeholder=(value.as_deref().unwrap_or("none")); }
            }
            label { "Reason" input name="reason" maxlength="400"; }
        }
        p { button.primary #save { "Save" } span.quiet { " An empty field follows the plan. A change reaches the jobs already queued." } }
    };
    html! { .card { (visitor.form(&format!("{}/limits", tenant_path(&tenant.name)), fields)) } }
}

fn hold_form(visitor: &Visitor, tenant: &Tenant) -> Markup {
    let path = tenant_path(&tenant.name);
    if tenant.quarantine.is_some() {
        return visitor.form(&format!("{path}/release"), html! { button.primary #release { "Release" } });
    }
    let fields = html! {
        p { "None of its jobs will start. Nothing is deleted." }
        label { "Reason, which the tenant can read" input name="reason" required maxlength="400"; }
        label.tick { input type="checkbox" name="stop_running"; "Put its running jobs back in its queue" }
        button.danger { "Quarantine" }
    };
    disclose("Quarantine", visitor.form(&format!("{path}/quarantine"), fields))
}

fn move_form(visitor: &Visitor, tenant: &Tenant, cells: &[Cell]) -> Markup {
    let takes = |cell: &&Cell| {
        cell.name != tenant.cell
            && cell.dedicated_to.as_ref().is_none_or(|names| names.contains(&tenant.name))
    };
    let fields = html! {
        p { "Its waiting jobs go at once, and the others as they end." }
        label { "To cell" select name="cell" required { @for cell in cells.iter().filter(takes) { option { (cell.name) } } } }
        label { "Reason" input name="reason" maxlength="400"; }
        button.primary #move { "Move" }
    };
    disclose(
        &format!("Move from {}", tenant.cell),
        visitor.form(&format!("{}/move", tenant_path(&tenant.name)), fields),
    )
}

fn usage_table(days: &[Usage]) -> Markup {
    let row = |day: &Usage| {
        vec![
            html! { time { (day.day.as_deref().unwrap_or_default()) } },
            text(&day.plan),
            text(span((day.slot_seconds * 1000.0) as i64)),
            text(number(day.starts)),
            text(day.mean_wait_ms.map_or("–".into(), |wait_ms| span(wait_ms as i64))),
            text(day.slo_attainment.map_or("–".into(), |part| format!("{:.1}%", 100.0 * part))),
            text(number(day.rejected_cost)),
        ]
    };
    let headings =
        ["Day, UTC", "Plan~", "#Slot time", "#Starts", "#Mean wait", "#On time~", "#Refused cost~"];
    table("Usage", &headings, days.iter().rev().take(USAGE_DAYS).map(row))
}

fn task_table(tasks: &[TaskUsage]) -> Markup {
    let row = |usage: &TaskUsage| {
        vec![
            html! { span.name { (usage.task) } },
            text(&usage.plan),
            text(span((usage.slot_seconds * 1000.0) as i64)),
            text(number(usage.starts)),
            text(number(usage.failed_attempts)),
        ]
    };
    table(
        "Usage by task",
        &["Task", "Plan~", "#Slot time", "#Attempts", "#Failed"],
        tasks.iter().take(SHOWN_TASKS).map(row),
    )
}

fn memory_table(stored: StoredBytes) -> Markup {
    let kinds = stored.kinds().filter(|(_, bytes)| *bytes > 0).chain([("in all", stored.total())]);
    let row = |(kind, bytes): (&str, u64)| vec![text(kind.replace('_', " ")), text(number(bytes))];
    table("Memory in Redis", &["Kind", "#Bytes"], kinds.map(row))
}

pub(super) async fn page(
    State(app): State<App>,
    caller: Follower,
    Extension(visitor): Extension<Visitor>,
    Named(name): Named,
) -> View {
    let (mut usage, mut filter) = (UsageQuery::default(), JobFilter::default());
    filter.tenant = caller.tenant(Some(name.clone()))?;
    (usage.tenant, usage.group) = (filter.tenant.clone(), UsageGroup::Day);
    let (tenant, days) = (app.cells.tenant(&name).await?, app.cells.usage_of(false, &usage).await?);
    let (latest, counts) =
        (jobs::find(&app, &caller, &filter, Paging::new(10, None)).await?.items, tenant.counts);
    let plans = if caller.is_staff() { Some(app.cells.plans(&Paging::default()).await?.items) } else { None };
    let all_cells = if caller.is_staff() { app.cells.list().await? } else { Vec::new() };
    let own_schedules =
        app.cells.schedules(&caller.scope().without_data(), &name, &Paging::default()).await?;
    let mut own_failures = FailureFilter::default();
    own_failures.tenant = Some(name.clone());
    let groups = Groups::read(&app, &caller, own_failures, SHOWN_GROUPS).await?;
    let waiting = unless_outdated(app.cells.backlog(&name).await)?.unwrap_or_default();
    usage.from = days.iter().rev().take(USAGE_DAYS).next_back().and_then(|first| first.day.clone());
    let mut tasks = unless_outdated(app.cells.task_usage_of(false, &usage).await)?.unwrap_or_default();
    tasks.sort_by(|a, b| b.slot_seconds.total_cmp(&a.slot_seconds));
    let states = [
        ("Running", "running", counts.running),
        ("Queued", "queued", counts.queued),
        ("Scheduled", "scheduled", counts.scheduled),
        ("Succeeded", "succeeded", counts.succeeded),
        ("Failed", "failed", counts.failed),
    ];
    let main = html! {
        .heading {
            h1 { span.name { (name) } " " (badge(tenant.status)) }
            @if all_cells.len() > 1 { (move_form(&visitor, &tenant, &all_cells)) }
            @if plans.is_some() { (hold_form(&visitor, &tenant)) }
        }
        #live {
            @if let Some(cell) = tenant.moving_to.as_ref().filter(|_| caller.is_staff()) {
                p.notice.mild { span { "It is moving from cell " code { (tenant.cell) } " to " code { (cell) } "." } }
            }
            @if let Some(hold) = &tenant.quarantine {
                p.notice.bad { span { strong { "Its jobs are held: " } (hold.reason) } (when(hold.since)) }
            }
            @if let Some(hit) = tenant.last_refusal.as_ref().filter(|hit| now().since(hit.at).as_secs() < 3600) {
                p.notice.mild { span { strong { @if hit.enforced { "A request was refused: " } @else { "A request would have been refused: " } } (prose(&hit.message)) } (when(hit.at)) }
            }
            .tiles { @for (label, state, count) in states {
                (tile(label, html! { a href=(address("/jobs", &[("tenant", &name), ("state", state)])) { (number(count)) } }, html! {}))
            } }
            (backlog::section(&waiting))
            (groups.section(&visitor, html! { a href=(address("/trouble", &[("tenant", &name)])) { "See the smaller groups" } }))
            (schedules::section(&visitor, &own_schedules))
            @if !days.is_empty() { h2 { "Usage" } (usage_table(&days)) }
            @if !tasks.is_empty() { h2 { "Its busiest tasks on those days" } (task_table(&tasks)) }
            @if tenant.stored_bytes.total() > 0 { h2 { "Memory" } (memory_table(tenant.stored_bytes)) }
        }
        h2 { "Limits" }
        @if let Some(plans) = &plans {
            (limits_form(&visitor, &tenant, plans))
        } @else {
            (facts([("Plan", tenant.settings.plan.as_ref().map(text))].into_iter().chain(limits(&tenant).map(|(_, label, value, _)| (label, value.map(text))))))
        }
        h2 { "Latest jobs" }
        @if latest.is_empty() { (empty("It has no jobs.", text("Finished jobs are kept until their pool's retention ends."))) } @else { (jobs::list(&latest, false)) }
    };
    Ok(visitor.page(&name, main))
}

/// The merge patch of a form of limits. A rate with no burst may burst for a second.
fn patch(form: &Form) -> Result<Value, Refusal> {
    let mut patch = json!({"plan": form.get("plan").filter(|plan| plan != "default")});
    for (field, _) in LIMITS {
        let read = |text: String| {
            text.parse::<u64>().map(Value::from).or_else(|_| text.parse::<f64>().map(Value::from))
        };
        let value =
            form.get(field).map(read).transpose().map_err(|_| Refusal::invalid(field, "must be a number"))?;
        match (field.split_once('/'), value) {
            (None, value) => patch[field] = value.into(),
            (Some((rate, "per_second")), value) => {
                patch[rate] = value
                    .map(|each| json!({"per_second": each, "burst": each.as_f64().map(|each| each.max(1.0))}))
                    .into()
            }
            (Some((rate, part)), Some(value)) => patch[rate][part] = value,
            (Some(_), None) => {}
        }
    }
    Ok(patch)
}

pub(super) async fn act(
    State(app): State<App>,
    caller: Operator,
    Named((name, action)): Named<(String, String)>,
    Extension(form): Extension<Form>,
) -> Answer<Redirect> {
    let (cells, by) = (&app.cells, caller.author(form.get("reason"))?);
    match &*action {
        "quarantine" => drop(cells.quarantine(&name, form.get("stop_running").is_some(), &by).await?),
        "move" => drop(cells.move_tenant(&name, &form.get("cell").unwrap_or_default(), &by).await?),
        "release" => drop(cells.release(&name, &by).await?),
        "limits" => drop(
            cells.set_tenant(&name, &Change::from_json(patch(&form)?.to_string().as_bytes())?, &by).await?,
        ),
        _ => return Err(Refusal::new("not_found", "a tenant has no such form").into()),
    }
    Ok(form.back("saved"))
}
