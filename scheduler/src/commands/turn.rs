//! A worker's turn: the endings that it reports, and the grants that it gets.
#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::format1;
use super::grant::{Grant, Rows};
use crate::caller::{Caller, Route, pack};
use crate::error::{Error, Refusal};
use crate::model::ids::{Id, Token};
use crate::model::job::Measured;
use crate::model::json::Json;
use crate::model::time::millis;

/// The most reports, grants or renewals in one call.
pub const TURN_JOBS: usize = 128;
/// The most bytes of results in one turn, unless it has just one.
pub const TURN_BYTES: usize = 512 * 1024;
const MAX_TYPE_BYTES: usize = 100;
/// The longest wait that a handler may ask for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAX_SLEEP: Duration = Duration::from_secs(3650 * 24 * 60 * 60);

#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    pub code: &'static str,
    pub r#type: Option<Box<str>>,
    pub message: String,
    pub permanent: bool,
    pub retry_after_ms: Option<u64>,
    /// The task's defaults, for a job that states none.
    pub max_attempts: Option<u64>,
    pub backoff_ms: Option<u64>,
}

impl Failure {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if let Some((cut, _)) = message.char_indices().nth(2000) {
            message.replace_range(cut.., " [truncated]");
        }
        Self {
            code,
            r#type: None,
            message,
            permanent: false,
            retry_after_ms: None,
            max_attempts: None,
            backoff_ms: None,
        }
    }

    /// With the name of its error's type, if that looks like one. Readers who see no messages see this.
    pub fn of_type(self, name: Option<&str>) -> Self {
        let is_plain = |character: char| character.is_alphanumeric() || "_.:$<>/\\-".contains(character);
        let name =
            name.filter(|name| (1..=MAX_TYPE_BYTES).contains(&name.len()) && name.chars().all(is_plain));
        Self { r#type: name.map(Box::from), ..self }
    }

    /// An outside service's word to wait. Format 1 takes it for a failure with that wait.
    pub fn throttled(wait: Duration) -> Self {
        Self::new("throttled", "an outside service told it to wait, again and again").after(Some(wait))
    }

    /// A wait of this long, or else for its children. Format 1 takes it for a failure for good.
    pub fn suspended(sleep: Option<Duration>) -> Self {
        if sleep > Some(MAX_SLEEP) {
            return Self::new("cannot_wait", "a job may sleep for at most 3,650 days").permanent();
        }
        let failure = Self::new("suspended", Refusal::needs_upgrade("waiting").message);
        Self { retry_after_ms: sleep.map(millis), ..failure.permanent() }
    }

    /// With this wait, if there is one, in place of the backoff.
    pub fn after(self, wait: Option<Duration>) -> Self {
        Self {
            retry_after_ms: wait.map(|wait| millis(wait.min(MAX_RETRY_AFTER))).or(self.retry_after_ms),
            ..self
        }
    }

    pub fn permanent(self) -> Self {
        Self { permanent: true, ..self }
    }
}

/// How an attempt ended, as its worker sees it.
#[derive(Clone, Debug)]
pub enum Ending {
    Succeeded(Json),
    Failed(Failure),
    TimedOut(Failure),
    OutOfMemory(Failure),
    /// It was stopped, on an order or for a shutdown. Redis knows which.
    Stopped,
    /// The worker's machine was short of something, so the handler never began.
    Unstarted(Failure),
}

#[derive(Clone, Debug)]
pub struct Report {
    pub id: Id,
    pub token: Token,
    pub ending: Ending,
    pub measured: Option<Measured>,
    /// Of its quota's rates, as far as its handler has said.
    pub used: Option<BTreeMap<String, f64>>,
}

impl Report {
    pub fn new(id: Id, token: Token, ending: Ending) -> Self {
        Self { id, token, ending, measured: None, used: None }
    }
}

/// Reports travel as a list for each field, since Lua is slow to build a table for each.
pub(super) fn in_columns<S: Serializer>(reports: &[Report], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Detail<'a> {
        Result(&'a Json),
        Failure(&'a Failure),
    }
    #[derive(Default, Serialize)]
    struct Columns<'a> {
        ids: Vec<Id>,
        tokens: Vec<Token>,
        /// None for a success, and empty if all are.
        outcomes: Vec<Option<&'static str>>,
        details: Vec<Option<Detail<'a>>>,
        measured: Vec<Option<Measured>>,
        /// By place, from 1.
        used: Option<BTreeMap<usize, &'a BTreeMap<String, f64>>>,
        /// The same. Among the details, format 1 would take these for failures.
        unstarted: Option<BTreeMap<usize, &'a Failure>>,
    }
    let mut columns = Columns::default();
    for report in reports {
        let (outcome, detail) = match &report.ending {
            Ending::Succeeded(result) => ("succeeded", Some(Detail::Result(result))),
            Ending::Failed(failure) => ("failed", Some(Detail::Failure(failure))),
            Ending::TimedOut(failure) => ("timed_out", Some(Detail::Failure(failure))),
            Ending::OutOfMemory(failure) => ("out_of_memory", Some(Detail::Failure(failure))),
            Ending::Stopped => ("handed_back", None),
            Ending::Unstarted(failure) => {
                columns.unstarted.get_or_insert_default().insert(columns.ids.len() + 1, failure);
                ("handed_back", None)
            }
        };
        columns.ids.push(report.id);
        columns.tokens.push(report.token);
        columns.outcomes.push(Some(outcome).filter(|outcome| *outcome != "succeeded"));
        columns.details.push(detail);
        if let Some(used) = &report.used {
            columns.used.get_or_insert_default().insert(columns.ids.len(), used);
        }
    }
    if columns.outcomes.iter().all(Option::is_none) {
        columns.outcomes.clear();
    }
    if reports.iter().any(|report| report.measured.is_some()) {
        columns.measured = reports.iter().map(|report| report.measured).collect();
    }
    columns.serialize(serializer)
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
pub struct Turn {
    pub worker: String,
    pub number: u64,
    pub room: usize,
    /// The slots that the cell is to count on from now, for a worker that serves several.
    pub slots: Option<usize>,
    pub draining: bool,
    /// From a worker that takes hand-offs: the token of the last that it has had, or 0.
    pub heard: Option<u64>,
    #[serde(serialize_with = "in_columns")]
    pub reports: Vec<Report>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TurnReply {
    #[serde(deserialize_with = "format1::grants")]
    pub granted: Vec<Grant>,
    /// Empty once they have been given their payloads.
    grants: Rows,
    /// The reports that came too late.
    pub stale: Vec<Token>,
    /// Whether another turn at once might start more.
    pub more: bool,
    pub lease_ms: Option<u64>,
    /// For a turn with `slots`: how many its jobs now take up.
    pub held: usize,
    /// When a tenant's start rate next lets it run.
    pub wake_in_ms: Option<u64>,
    /// Redis does not know the worker, which must register and repeat the turn.
    pub unknown: bool,
    /// A later turn has been taken, so this one changed nothing.
    pub old: bool,
}

/// Calls `turn` or `claim`.
pub(super) async fn take(
    caller: &Caller,
    command: &str,
    request: &impl Serialize,
) -> Result<TurnReply, Error> {
    let answer = caller.exchange::<TurnReply>(Route::Durable, command, &[&pack(request)]).await?;
    let (mut reply, payloads) = (answer.value, answer.attached.into_iter());
    let payloads = payloads.map(|payload| redis::from_redis_value(payload).unwrap_or_default());
    reply.granted.extend(std::mem::take(&mut reply.grants).with_payloads(payloads));
    Ok(reply)
}
