//! The small parts that pages share.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::SystemTime;

use evenhand_scheduler::internal::span;
use evenhand_scheduler::{Counts, Error, Id, JobError, Page, State, Timestamp};
use maud::{Markup, html};

pub(super) fn now() -> Timestamp {
    SystemTime::now().into()
}

pub(super) fn address(path: &str, query: &[(&str, &str)]) -> String {
    let query = query.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

/// A name as one part of a path.
pub(super) fn segment(name: &str) -> String {
    url::form_urlencoded::byte_serialize(name.as_bytes()).collect()
}

pub(super) fn tenant_path(name: &str) -> String {
    format!("/tenants/{}", segment(name))
}

pub(super) fn tenant_link(name: &str) -> Markup {
    html! { a.name href=(tenant_path(name)) { (name) } }
}

/// A message, with what it has in backticks as code.
pub(super) fn prose(message: &str) -> Markup {
    html! { @for (at, part) in message.split('`').enumerate() { @if at % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// Ids that were made together differ in one of these two places.
pub(super) fn id_link(collection: &str, id: Id) -> Markup {
    let id = id.to_string();
    html! { a.id href={ "/" (collection) "/" (id) } title=(id) { (&id[14..18]) "…" (&id[28..32]) } }
}

/// With marks between its thousands.
pub(super) fn number(count: impl Display) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",").replace("-,", "-")
}

/// A state, a status or a reason, in its colour.
pub(super) fn badge(word: impl Display) -> Markup {
    let word = word.to_string();
    html! { span class={ "badge " (word) } { (word.replace('_', " ")) } }
}

pub(super) fn when(at: Timestamp) -> Markup {
    let ago_ms = now().as_millis() - at.as_millis();
    let words = match ago_ms {
        ..-999 => format!("in {}", span(-ago_ms)),
        -999..1000 => "now".into(),
        _ => format!("{} ago", span(ago_ms)),
    };
    html! { time datetime=(at) title=(at) { (words) } }
}

pub(super) fn tile(label: &str, value: Markup, detail: Markup) -> Markup {
    html! { .card.tile { .quiet { (label) } strong { (value) } .quiet { (detail) } } }
}

/// A heading that begins with `#` is of numbers, and one that ends with `~` is left out on a phone.
pub(super) fn table(label: &str, headings: &[&str], rows: impl IntoIterator<Item = Vec<Markup>>) -> Markup {
    let class = |heading: &str| {
        let classes = [(heading.starts_with('#'), "number"), (heading.ends_with('~'), "wide")];
        Some(classes.iter().filter(|(has, _)| *has).map(|(_, class)| *class).collect::<Vec<_>>().join(" "))
            .filter(|class| !class.is_empty())
    };
    html! {
        .card.scroll role="region" aria-label=(label) {
            table {
                thead { tr { @for heading in headings { th scope="col" class=[class(heading)] { (heading.trim_matches(['#', '~'])) } } } }
                tbody { @for row in rows { tr { @for (cell, heading) in row.into_iter().zip(headings) { td class=[class(heading)] { (cell) } } } } }
            }
        }
    }
}

pub(super) fn text(value: impl Display) -> Markup {
    html! { (value) }
}

pub(super) fn pairs(map: &BTreeMap<String, impl Display>) -> Markup {
    text(map.iter().map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", "))
}

/// Names and values; a value that is absent leaves its name out.
pub(super) fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<Markup>)>) -> Markup {
    html! { dl.card { @for (name, value) in facts { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } } } }
}

pub(super) fn empty(what: &str, advice: Markup) -> Markup {
    html! { .card.empty { p { (what) } p.quiet { (advice) } } }
}

pub(super) fn missing_cells<T>(page: &Page<T>) -> Markup {
    html! {
        @for cell in &page.missing_cells { p.notice.bad { span { "Cell " code { (cell) } " is down, so this page has nothing of it." } } }
    }
}

/// A choice of one state, or of any.
pub(super) fn state_field(chosen: Option<State>) -> Markup {
    let states =
        [State::Scheduled, State::Queued, State::Running, State::Succeeded, State::Failed, State::Cancelled];
    html! {
        label { "State" select name="state" {
            option value="" { "any" }
            @for state in states { option selected[chosen == Some(state)] { (state) } }
        } }
    }
}

/// An error on one line, with its type unless the message begins with that.
pub(super) fn error_line(error: &JobError) -> String {
    match &error.r#type {
        Some(kind) if error.message.starts_with(kind) => error.message.clone(),
        kind => format!("{}: {}", kind.as_ref().unwrap_or(&error.code), error.message),
    }
}

/// What a cell of format 1 cannot say is left off the page.
pub(super) fn unless_outdated<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if error.is("conflict") => Ok(None),
        answer => answer.map(Some),
    }
}

/// A button that shows a form, so that nothing grave takes just one click.
pub(super) fn disclose(label: &str, form: Markup) -> Markup {
    html! { details.action { summary.button { (label) } .card { (form) } } }
}

/// How far a batch has come.
pub(super) fn progress(counts: &Counts, size: u64) -> Markup {
    let parts = [
        ("succeeded", counts.succeeded),
        ("failed", counts.failed),
        ("cancelled", counts.cancelled),
        ("running", counts.running),
    ];
    let percent = |count: i64| format!("{:.2}%", 100.0 * count as f64 / size.max(1) as f64);
    let starts = parts.iter().scan(0, |sum, (_, count)| Some(std::mem::replace(sum, *sum + count)));
    html! {
        svg.bar role="img" aria-label={ (size as i64 - counts.live()) " of " (size) " jobs have ended" } {
            @for ((state, count), start) in parts.iter().zip(starts) {
                rect class=(state) x=(percent(start)) width=(percent(*count)) height="100%" {}
            }
        }
    }
}

/// An SVG has no styles of its own here, so its colours come from classes.
pub(super) fn swatch(class: &str) -> Markup {
    html! { svg.swatch aria-hidden="true" { rect class=(class) width="100%" height="100%" {} } }
}
