//! Who changed what.

use std::collections::BTreeSet;

use axum::Extension;
use axum::extract::State;
use evenhand_scheduler::{AuditEntry, Paging};
use maud::{Markup, html};
use serde_json::{Map, Value};

use super::PAGE_ROWS;
use super::layout::{View, Visitor};
use super::widgets::*;
use super::workers::Position;
use crate::App;
use crate::auth::Operator;
use crate::extract::Params;

fn changes(entry: &AuditEntry) -> Markup {
    let names: BTreeSet<_> =
        [&entry.before, &entry.after].into_iter().flatten().flat_map(Map::keys).collect();
    let value = |side: &Option<Map<String, Value>>, name: &str| {
        side.as_ref()?.get(name).map(|value| value.as_str().map_or_else(|| value.to_string(), String::from))
    };
    html! { @for name in names.into_iter().filter(|name| *name != "since_ms") { div {
        span.quiet { (name) " " }
        @if let Some(before) = value(&entry.before, name) { del { (before) } " " }
        @if let Some(after) = value(&entry.after, name) { ins { (after) } }
    } } }
}

pub(super) async fn page(
    State(app): State<App>,
    _: Operator,
    Extension(visitor): Extension<Visitor>,
    Params(position): Params<Position>,
) -> View {
    let page = app.cells.audit(&Paging::new(PAGE_ROWS, position.cursor)).await?;
    let row = |entry: &AuditEntry| {
        vec![
            when(entry.at),
            text(&entry.actor),
            html! { (entry.action) div { strong.name { (entry.subject) } } },
            changes(entry),
            text(entry.reason.as_deref().unwrap_or_default()),
        ]
    };
    let main = html! {
        h1 { "Audit trail" }
        @if page.items.is_empty() {
            (empty("Nothing has been changed yet.", text("Changes of settings, holds and keys will show here.")))
        } @else {
            (table("Changes", &["When", "Who~", "What", "Change", "Why~"], page.items.iter().map(row)))
        }
        (visitor.next_page(page.next_cursor.as_deref()))
    };
    Ok(visitor.page("Audit trail", main))
}
