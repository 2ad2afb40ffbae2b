//! Why a tenant's jobs wait.

use evenhand_scheduler::Backlog;
use maud::{Markup, html};

use super::widgets::*;

pub(super) fn section(backlog: &[Backlog]) -> Markup {
    html! { @if !backlog.is_empty() { section #waiting {
        h2 { "Why its jobs wait" }
        ul.card.groups { @for Backlog { jobs, task, first, waiting, .. } in backlog { li {
            .count { strong { (number(jobs)) } }
            .cause {
                .sentence { (prose(&waiting.detail)) "." }
                .quiet {
                    @if let Some(task) = task { span.name { (task) } }
                    @if let Some(id) = first { " · first in line " (id_link("jobs", *id)) }
                    @if let Some(at) = waiting.until { @if task.is_some() { " · " } "next " (when(at.max(now()))) }
                }
            }
            (badge(&waiting.reason))
        } } }
    } } }
}
