//! What a pull worker reads and writes for an attempt, under its token. A stale one gets 409 and changes nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use evenhand_scheduler::internal::{
    self, Ending, Failure, Kin, Lease, MAX_CHECKPOINT_BYTES, Report, check_amounts, from_json,
};
use evenhand_scheduler::{self as model, Id, JobResult, NewJob, Page, Progress, Refusal, Token};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::App;
use crate::auth::Puller;
use crate::extract::{self, MIB, Named};
use crate::problem::{Answer, Problem};

const MAX_LOG_BYTES: usize = 64 * 1024;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(finish))
        .routes(routes!(note))
        .routes(routes!(add_children))
        .routes(routes!(read_results))
}

fn lease_lost() -> Problem {
    Problem::new(StatusCode::CONFLICT, "lease_lost", "this attempt no longer holds the job")
}

/// With none of `error`, `stopped`, `throttled_ms`, `wait` and `wait_ms`, the attempt has succeeded.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Finish {
    id: Id,
    token: Token,
    #[schema(value_type = model::Json, required = false)]
    result: Option<model::Json>,
    /// Why it failed.
    error: Option<String>,
    /// With `error`: false fails the job for good.
    retry: Option<bool>,
    /// With `error`: the wait, in place of the backoff.
    retry_after_ms: Option<u64>,
    /// It was stopped on an order, or for a shutdown, and uses no attempt.
    #[serde(default)]
    stopped: bool,
    /// With `error`: the name of its type or class, by which failures are grouped.
    r#type: Option<String>,
    /// An outside service has told it to wait this long. It pauses the job's quota, and uses no attempt.
    throttled_ms: Option<u64>,
    /// Suspends the job until its children have ended. It uses no attempt.
    wait: Option<Awaited>,
    /// The same, for this long.
    wait_ms: Option<u64>,
    /// What it has really used of its quota's rates.
    used: Option<BTreeMap<String, f64>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Awaited {
    Children,
}

impl Finish {
    fn ending(self) -> Result<Ending, Refusal> {
        if let Some(wait_ms) = self.throttled_ms {
            return Ok(Ending::Failed(Failure::throttled(Duration::from_millis(wait_ms))));
        }
        let waits = [self.wait.is_some(), self.wait_ms.is_some()];
        if waits.contains(&true) {
            let is_alone = waits.contains(&false) && self.error.is_none() && !self.stopped;
            let ending = Ending::Failed(Failure::suspended(self.wait_ms.map(Duration::from_millis)));
            let refusal =
                || Refusal::invalid("wait", "and `wait_ms` exclude each other, `error` and `stopped`");
            return is_alone.then_some(ending).ok_or_else(refusal);
        }
        let has_advice = self.retry.is_some() || self.retry_after_ms.is_some();
        match (self.result, self.error, self.stopped) {
            (_, None, _) if has_advice => {
                Err(Refusal::invalid("error", "is required with `retry` and `retry_after_ms`"))
            }
            (None, None, true) => Ok(Ending::Stopped),
            (None, Some(error), false) => {
                let failure = Failure::new("handler_error", error)
                    .of_type(self.r#type.as_deref())
                    .after(self.retry_after_ms.map(Duration::from_millis));
                Ok(Ending::Failed(Failure { permanent: self.retry == Some(false), ..failure }))
            }
            (result, None, false) => {
                let result = result.unwrap_or_else(model::Json::null);
                result.check("result").map(|()| Ending::Succeeded(result))
            }
            _ => Err(Refusal::invalid("result", "excludes `error` and `stopped`, which exclude each other")),
        }
    }
}

/// End an attempt. It is safe to repeat.
#[utoipa::path(
    post, path = "/v1/workers/{id}/finish", tag = "pull", params(("id" = String, Path)), request_body = Finish,
    responses((status = NO_CONTENT)),
)]
async fn finish(
    State(app): State<App>,
    caller: Puller,
    Named(worker): Named,
    body: Body,
) -> Answer<StatusCode> {
    let store = caller.store_of(&app, &worker).await?;
    let mut finish: Finish = from_json(&extract::bytes(body, 2 * MIB, "result").await?)?;
    let used = finish.used.take();
    used.iter().try_for_each(|used| check_amounts("used", used))?;
    let report = Report { used, ..Report::new(finish.id, finish.token, finish.ending()?) };
    store.finish(&worker, report).await?.then_some(StatusCode::NO_CONTENT).ok_or_else(lease_lost)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Note {
    id: Id,
    token: Token,
    /// Number an attempt's notes from 1, and a repeat adds nothing.
    #[serde(default)]
    number: u32,
    /// Text for the job's log, up to 64 KiB.
    log: Option<String>,
    /// How far it has come, from 0 to 1.
    progress: Option<f64>,
    /// With `progress`: what it is doing.
    message: Option<String>,
    /// Text for the next attempt, up to 256 KiB.
    checkpoint: Option<String>,
}

/// Log, report progress, or save a checkpoint. It also renews the lease.
#[utoipa::path(
    post, path = "/v1/workers/{id}/note", tag = "pull", params(("id" = String, Path)), request_body = Note,
    responses((status = NO_CONTENT)),
)]
async fn note(
    State(app): State<App>,
    caller: Puller,
    Named(worker): Named,
    body: Body,
) -> Answer<StatusCode> {
    let store = caller.store_of(&app, &worker).await?;
    let said: Note = from_json(&extract::bytes(body, 2 * MIB, "checkpoint").await?)?;
    for (field, text, max) in
        [("log", &said.log, MAX_LOG_BYTES), ("checkpoint", &said.checkpoint, MAX_CHECKPOINT_BYTES)]
    {
        if text.as_ref().is_some_and(|text| text.len() > max) {
            return Err(Refusal::of_field("too_large", field, format!("must be at most {max} bytes")).into());
        }
    }
    let note = internal::Note {
        number: said.number.into(),
        log: said.log.map(|log| if log.ends_with('\n') { log } else { log + "\n" }),
        progress: said.progress.map(|fraction| Progress::new(fraction, &said.message.unwrap_or_default())),
        checkpoint: said.checkpoint.map(String::into_bytes),
    };
    let is_live = store.note(&Lease { id: said.id, token: said.token, worker }, &note).await?;
    is_live.then_some(StatusCode::NO_CONTENT).ok_or_else(lease_lost)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Children {
    id: Id,
    token: Token,
    #[schema(max_items = 200)]
    children: Vec<NewJob>,
}

#[derive(Serialize, ToSchema)]
struct ChildIds {
    ids: Vec<Id>,
}

/// Add child jobs: all of them, or none.
#[utoipa::path(
    post, path = "/v1/workers/{id}/children", tag = "pull", params(("id" = String, Path)), request_body = Children,
    responses((status = OK, body = ChildIds)),
)]
async fn add_children(
    State(app): State<App>,
    caller: Puller,
    Named(worker): Named,
    body: Body,
) -> Answer<Json<ChildIds>> {
    let store = caller.store_of(&app, &worker).await?;
    let Children { id, token, children } = from_json(&extract::bytes(body, 4 * MIB, "children").await?)?;
    let ids = store.spawn(&Lease { id, token, worker }, children).await?.ok_or_else(lease_lost)?;
    Ok(Json(ChildIds { ids }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Reading {
    id: Id,
    token: Token,
    of: Kin,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// Read a page of the results of a job's children, or of the stage before its own.
#[utoipa::path(
    post, path = "/v1/workers/{id}/results", tag = "pull", params(("id" = String, Path)), request_body = Reading,
    responses((status = OK, body = Page<JobResult>)),
)]
async fn read_results(
    State(app): State<App>,
    caller: Puller,
    Named(worker): Named,
    body: Body,
) -> Answer<Json<Page<JobResult>>> {
    let store = caller.store_of(&app, &worker).await?;
    let Reading { id, token, of, cursor } = extract::json(body).await?;
    store.results(&Lease { id, token, worker }, of, cursor.as_deref()).await?.map(Json).ok_or_else(lease_lost)
}
