//! The quotas, and how much of each is left.

use axum::Extension;
use axum::extract::State;
use evenhand_scheduler::{Quota, QuotaScope};
use maud::html;

use super::layout::{View, Visitor};
use super::widgets::*;
use crate::App;
use crate::auth::Observer;

/// To the nearest whole one, unless it is small.
fn amount(amount: f64) -> String {
    if amount.abs() < 10.0 { format!("{}", (100.0 * amount).round() / 100.0) } else { number(amount.round()) }
}

pub(super) async fn page(
    State(app): State<App>,
    _: Observer,
    Extension(visitor): Extension<Visitor>,
) -> View {
    let quotas = app.cells.quotas().await?;
    let row = |quota: &Quota| {
        let (settings, rates) = (&quota.settings, || quota.settings.rates.iter().flatten());
        let left =
            |name: &String| quota.available.as_ref().and_then(|available| available.get(name).copied());
        let status = match quota.paused_until {
            Some(until) => html! { (badge("paused")) " ends " (when(until)) },
            None if quota.waiting > 0 => html! { span.badge.short { "jobs wait" } },
            None => html! { span.badge.ample { "no job waits" } },
        };
        vec![
            html! { span.name { (quota.name) } @if settings.scope == Some(QuotaScope::Tenant) { .quiet { "for each tenant" } } },
            status,
            html! { @for (name, rate) in rates() { div { (amount(rate.per_second)) " " (name) " a second" } } },
            html! { @for (name, rate) in rates() { div { @if let Some(left) = left(name) { (amount(left)) " / " } (amount(rate.burst)) } } },
            html! { (number(quota.running)) @if let Some(most) = settings.concurrency { " / " (number(most)) } },
            text(number(quota.waiting)),
            text(number(quota.throttles)),
        ]
    };
    let headings = ["Quota", "Status", "Rates~", "#Left / burst~", "#Running", "#Waiting", "#Throttled~"];
    let main = html! {
        h1 { "Quotas" }
        #live {
            @if quotas.is_empty() {
                (empty("There are no quotas.", html! { "A quota shares an outside limit among tenants. Make one with " code { "evenhand quota set" } "." }))
            } @else { (table("Quotas", &headings, quotas.iter().map(row))) }
        }
    };
    Ok(visitor.page("Quotas", main))
}
