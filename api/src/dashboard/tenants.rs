//! The list of tenants.

use axum::Extension;
use axum::extract::State;
use evenhand_scheduler::{Paging, Tenant};
use maud::html;
use serde::Deserialize;

use super::PAGE_ROWS;
use super::layout::{View, Visitor};
use super::widgets::*;
use crate::App;
use crate::auth::Operator;
use crate::extract::Params;

#[derive(Deserialize)]
pub(super) struct Search {
    search: Option<String>,
    cursor: Option<String>,
}

pub(super) async fn page(
    State(app): State<App>,
    _: Operator,
    Extension(visitor): Extension<Visitor>,
    Params(query): Params<Search>,
) -> View {
    let search = query.search.as_deref().unwrap_or_default().trim();
    let page = app.cells.search_tenants(search, &Paging::new(PAGE_ROWS, query.cursor)).await?;
    let row = |tenant: &Tenant| {
        let (settings, counts) = (&tenant.settings, tenant.counts);
        vec![
            tenant_link(&tenant.name),
            badge(tenant.status),
            text(&tenant.cell),
            text(settings.plan.as_deref().unwrap_or_default()),
            text(settings.weight.unwrap_or(1.0)),
            text(settings.limit.map_or("–".into(), number)),
            text(number(counts.running)),
            text(number(counts.queued)),
            text(number(counts.failed)),
        ]
    };
    let headings =
        ["Tenant", "Status", "Cell~", "Plan~", "#Weight~", "#Limit~", "#Running", "#Queued", "#Failed~"];
    let main = html! {
        h1 { "Tenants" }
        form.filters role="search" { label { "Name contains" input type="search" name="search" value=(search); } button { "Search" } }
        #live {
            (missing_cells(&page))
            @if !page.items.is_empty() {
                (table("Tenants", &headings, page.items.iter().map(row)))
            } @else if search.is_empty() {
                (empty("There are no tenants yet.", text("A tenant comes into being with its first job.")))
            } @else {
                (empty("No tenant's name contains that.", html! { a href="/tenants" { "Show them all" } }))
            }
            (visitor.next_page(page.next_cursor.as_deref()))
        }
    };
    Ok(visitor.page("Tenants", main))
}
