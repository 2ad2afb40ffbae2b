//! One job: why it waits, its attempts, and its data.

use axum::Extension;
use axum::extract::State;
use evenhand_scheduler::internal::span;
use evenhand_scheduler::{self as model, Attempt, Job, Timestamp};
use maud::{Markup, html};

use super::family;
use super::layout::{View, Visitor};
use super::widgets::*;
use crate::App;
use crate::auth::{Follower, Producer};
use crate::extract::{Named, PathId};
use crate::problem::Answer;

const MAX_SHOWN_CHARS: usize = 100_000;
const MAX_LOG_READS: usize = 20;

fn standing(job: &Job) -> Markup {
    html! {
        @if let Some(waiting) = &job.waiting {
            p.notice.mild #why { span {
                strong { "Why it waits: " } (prose(&waiting.detail)) "."
                @if let Some(id) = waiting.job { " " a href={ "/jobs/" (id) } { "See that job" } "." }
                @if let Some(position) = waiting.position { " It is number " (number(position)) " in its tenant's line." }
                @if let Some(at) = waiting.estimated_start { " It may start " (when(at.max(now()))) "." }
                @else if let Some(at) = waiting.until { " That ends " (when(at.max(now()))) "." }
            } (badge(&waiting.reason)) }
        }
        @if let Some(error) = &job.error {
            p.notice.bad {
                span { strong { (error.code) ": " } @if error.r#type.is_some() { (error_line(error)) } @else { (error.message) } }
                @if let Some(id) = &job.failure { a href={ "/failures/" (id) } { "See the jobs that failed like it" } }
            }
        }
        @if job.cancel_requested { p.notice.mild { "It has been told to stop, and keeps its slot until it has." } }
        @else if job.stuck { p.notice.bad { "It is silent, and has run far longer than its task usually does." } }
        @if let Some(progress) = job.progress.as_ref().filter(|_| !job.state.is_final()) {
            p.label { progress value=(progress.fraction) aria-label="Progress" {} (format!("{:.0}% ", 100.0 * progress.fraction)) (progress.message) }
        }
    }
}

/// Each attempt has a bar on one axis, from the job's creation to its end.
fn timeline(job: &Job) -> Markup {
    let (from_ms, end) = (job.created_at.as_millis(), job.finished_at.unwrap_or_else(now));
    let part = |at: Timestamp| {
        (100.0 * (at.as_millis() - from_ms) as f64 / (end.as_millis() - from_ms).max(1) as f64)
            .clamp(0.0, 100.0)
    };
    let row = |attempt: &Attempt| {
        let (start, finish) = (attempt.started_at, attempt.finished_at.unwrap_or(end));
        let outcome = attempt.outcome.map_or("running".into(), |outcome| outcome.to_string());
        let (x, width) = (part(start).min(99.0), (part(finish) - part(start)).max(1.0));
        vec![
            text(attempt.number),
            html! { svg.bar aria-hidden="true" { rect class=(outcome) x=(format!("{x:.1}%")) width=(format!("{width:.1}%")) height="100%" {} } },
            badge(&outcome),
            text(span(start.as_millis() - from_ms)),
            text(span(finish.as_millis() - start.as_millis())),
            html! { @match &attempt.worker_name { Some(name) => span.name title=(attempt.worker) { (name) }, None => span.id { (attempt.worker) } } @if let Some(version) = &attempt.version { .quiet { (version) } } },
            html! { @if let Some(error) = &attempt.error { span.clipped title=(error.message) { (error.message) } } },
        ]
    };
    let headings = ["No.", "Timeline~", "Outcome", "#Began after~", "#Ran for", "Worker", "Error~"];
    table(
        "Attempts",
        &headings[..if job.attempts.iter().any(|one| one.error.is_some()) { 7 } else { 6 }],
        job.attempts.iter().map(row),
    )
}

fn options(job: &Job) -> Markup {
    let length = |millis: Option<u64>| millis.map(|millis| text(span(millis as i64)));

    facts([
        ("Id", Some(html! { span.id { (job.id) } })),
        ("Tenant", Some(tenant_link(&job.tenant))),
        ("Pool", Some(text(&job.pool))),
        ("Priority", Some(text(job.priority))),
        ("Created", Some(when(job.created_at))),
        ("Finished", job.finished_at.map(when)),
        ("Deadline", job.deadline.map(when)),
        ("Usually runs for", length(job.expected_runtime_ms)),
        ("Time-out", length(job.timeout_ms)),
        ("Most attempts", Some(text(job.max_attempts))),
        ("Batch", job.batch.map(|id| id_link("batches", id))),
        ("Parent", job.parent.map(|id| id_link("jobs", id))),
        ("Stage", job.stage.map(text)),
        ("Index", job.index.map(text)),
        (
            "Schedule",
            job.schedule
                .as_ref()
                .map(|name| html! { a.name href={ (tenant_path(&job.tenant)) "#schedules" } { (name) } }),
        ),
        ("Scheduled for", job.scheduled_for.map(when)),
        ("Idempotency key", job.idempotency_key.as_ref().map(text)),
        (
            "Key",
            job.key.as_ref().map(
                |key| html! { a href=(address("/jobs", &[("tenant", &job.tenant), ("key", key)])) { (key) } },
            ),
        ),
        ("Of its key at a time", job.key_limit.filter(|limit| *limit > 1).map(text)),
        ("Merged into it", job.merged.filter(|count| *count > 0).map(|count| text(number(count)))),
        ("Quota", job.quota.as_ref().map(text)),
        ("Uses", job.uses.as_ref().map(pairs)),
        ("Slots", (job.slots > 1).then(|| text(job.slots))),
        ("Resources", job.resources.as_ref().map(pairs)),
        ("Requires", job.require.as_ref().map(pairs)),
        ("Prefers", job.prefer.as_ref().map(pairs)),
        ("Spread over", job.spread.as_ref().map(text)),
        ("Preemptible", job.preemptible.then(|| text("yes"))),
        ("Gang", job.gang.map(|gang| text(format!("rank {}, of {}", gang.rank, gang.size)))),
        (
            "Part",
            job.part.map(|part| {
                text(format!("{}, of {}: items {} to {}", part.part, part.parts, part.from, part.to - 1))
            }),
        ),
        ("Round", job.part.map(|part| text(format!("{} of {}", part.round, part.rounds)))),
        ("Traceparent", job.traceparent.clone().map(text)),
        ("Metadata", job.metadata.as_ref().map(pairs)),
    ])
}

fn block(title: &str, content: &str) -> Markup {
    let cut = content.char_indices().nth(MAX_SHOWN_CHARS).map(|(at, _)| at);
    html! {
        h2 { (title) }
        pre.card tabindex="0" id=(title.to_lowercase()) { (&content[..cut.unwrap_or(content.len())]) }
        @if cut.is_some() { p.quiet { "It is cut short here; the command line shows all of it." } }
    }
}

async fn log(app: &App, caller: &Follower, job: &Job) -> Answer<String> {
    let (mut text, mut cursor) = (String::new(), None);
    for _ in 0..MAX_LOG_READS {
        let logs = app.cells.logs(&caller.scope(), job.id, cursor.as_deref()).await?;
        text.extend(logs.truncated.then_some("[truncated: the start of the log was dropped]\n"));
        text.extend(logs.items.iter().map(|entry| &*entry.text));
        cursor = logs.next_cursor.filter(|_| !logs.items.is_empty());
        if cursor.is_none() {
            break;
        }
    }
    let start = text.char_indices().nth_back(MAX_SHOWN_CHARS - 100).map(|(at, _)| at);
    Ok(start.map_or_else(|| text.clone(), |start| format!("[only the end is shown]\n{}", &text[start..])))
}

pub(super) async fn page(
    State(app): State<App>,
    caller: Follower,
    Extension(visitor): Extension<Visitor>,
    Named(id): PathId,
) -> View {
    let job = app.cells.job(&caller.scope(), id).await?;
    let log = if Producer::admits(&visitor.identity) { Some(log(&app, &caller, &job).await?) } else { None };
    let children = family::tree(&app, &caller, &job).await?;
    let act =
        |fields: Markup| visitor.form("/jobs", html! { input type="hidden" name="id" value=(id); (fields) });
    let main = html! {
        #live data-final[job.state.is_final()] {
            .heading {
                h1 { span.name { (job.task) } " " (badge(job.state)) }
                @if !job.state.is_final() {
                    (disclose("Cancel", act(html! { p { "Cancel this job?" } button.danger name="action" value="cancel" { "Cancel it" } })))
                } @else if job.state != model::State::Succeeded {
                    (act(html! { button.primary name="action" value="retry" { "Retry" } }))
                }
            }
            (standing(&job))
            (options(&job))
            (children)
            @if !job.attempts.is_empty() { h2 { "Attempts" } (timeline(&job)) }
            @if let Some(result) = &job.result { (block("Result", result.as_str())) }
            @if let Some(payload) = &job.payload { (block("Payload", payload.as_str())) }
            @match &log {
                Some(log) if log.is_empty() => { h2 { "Log" } p.quiet { "It has logged nothing." } },
                Some(log) => (block("Log", log)),
                None => p.quiet { "An operator's key sees no payloads, results or logs." },
            }
        }
    };
    Ok(visitor.page(&format!("Job of {}", job.task), main))
}
