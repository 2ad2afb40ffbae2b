//! What a handler in any language can say besides its result: a JSON object on each line.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use evenhand_scheduler::internal::{Ending, Failure, from_json};
use evenhand_scheduler::{Error, Json, NewJob};
use serde::{Deserialize, Deserializer};

use super::{log_traceback, succeed};
use crate::Context;

pub(super) const MAX_LINE_BYTES: usize = 4 * 1024 * 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Directive {
    log: Option<String>,
    progress: Option<f64>,
    message: Option<String>,
    checkpoint: Option<String>,
    children: Option<Vec<NewJob>>,
    used: Option<BTreeMap<String, f64>>,
    throttled_ms: Option<u64>,
    wait: Option<Awaited>,
    wait_ms: Option<u64>,
    #[serde(default)]
    more_results: bool,
    retry: Option<bool>,
    retry_after_ms: Option<u64>,
    #[serde(default, deserialize_with = "even_null")]
    result: Option<Json>,
    error: Option<String>,
    code: Option<Code>,
    r#type: Option<String>,
    traceback: Option<String>,
    /// An app marks each line with its attempt's.
    #[serde(rename = "token")]
    _token: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Awaited {
    Children,
}

/// What a handler may say that its error is, if not its own.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Code {
    InvalidPayload,
    InvalidResult,
    StepsChanged,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

fn invalid(problem: impl std::fmt::Display) -> Failure {
    Failure::new("invalid_directive", format!("the handler's directive was refused: {problem}"))
}

/// A line for a handler to read. In JSON a line's end can only be space between values.
pub(super) fn line(value: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    line.push(b'\n');
    line
}

/// One attempt's directives.
pub(super) struct Directives {
    context: Context,
    /// What has come, of which the first `searched` bytes hold no line's end.
    unread: Vec<u8>,
    searched: usize,
    /// Children keep their ids until Redis has answered, so that sending them again is harmless.
    unsent: VecDeque<Vec<NewJob>>,
    retry: Option<bool>,
    retry_after: Option<Duration>,
    throttled: Option<Duration>,
    suspension: Option<Failure>,
    /// A web service asks to be called again, with the next page of results.
    pub wants_more_results: bool,
    /// The last that the handler has given.
    pub checkpoint: Option<String>,
    /// The `result` or the `error`, if the handler has given one.
    pub ending: Option<Ending>,
}

impl Directives {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            unread: Vec::new(),
            searched: 0,
            unsent: VecDeque::new(),
            retry: None,
            retry_after: None,
            throttled: None,
            suspension: None,
            wants_more_results: false,
            checkpoint: None,
            ending: None,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    fn take(&mut self, line: &[u8]) -> Result<(), Failure> {
        let (directive, context) = (from_json::<Directive>(line).map_err(invalid)?, &self.context);
        directive.log.into_iter().for_each(|text| context.log(text.trim_end_matches('\n')));
        directive.progress.into_iter().for_each(|fraction| {
            context.progress(fraction, directive.message.as_deref().unwrap_or_default())
        });
        if let Some(text) = directive.checkpoint {
            context.0.notes.checkpoint(Context::checked(text.clone().into_bytes()).map_err(invalid)?);
            self.checkpoint = Some(text);
        }
        if let Some(mut children) = directive.children {
            children.iter_mut().for_each(|child| child.id = Some(context.0.store.mint_id()));
            self.unsent.push_back(children);
        }
        for (rate, amount) in directive.used.into_iter().flatten() {
            context.used(&rate, amount).map_err(invalid)?;
        }
        self.throttled = directive.throttled_ms.map(Duration::from_millis).or(self.throttled);
        match (directive.wait, directive.wait_ms) {
            (Some(_), Some(_)) => return Err(invalid("`wait` and `wait_ms` exclude each other")),
            (None, None) => {}
            (_, ms) => self.suspension = Some(Failure::suspended(ms.map(Duration::from_millis))),
        }
        self.wants_more_results |= directive.more_results;
        self.retry = directive.retry.or(self.retry);
        self.retry_after = directive.retry_after_ms.map(Duration::from_millis).or(self.retry_after);
        directive.traceback.iter().for_each(|text| log_traceback(context, text));
        let failed = directive.error.map(|message| {
            Ending::Failed(match directive.code {
                Some(Code::InvalidPayload) => Failure::new("invalid_payload", message).permanent(),
                Some(Code::InvalidResult) => Failure::new("invalid_result", message).permanent(),
                Some(Code::StepsChanged) => Failure::new("steps_changed", message).permanent(),
                None => Failure::new("handler_error", message).of_type(directive.r#type.as_deref()),
            })
        });
        self.ending = failed.or(directive.result.map(succeed)).or(self.ending.take());
        Ok(())
    }

    /// Carries out the whole lines that have come. It may be dropped at any point and called again.
    /// A handler cannot be told that a directive was refused, so that fails its attempt.
    pub async fn obey(&mut self) -> Result<(), Failure> {
        if let Some(last) = self.unread[self.searched..].iter().rposition(|byte| *byte == b'\n') {
            let lines: Vec<u8> = self.unread.drain(..=self.searched + last).collect();
            self.searched = 0;
            let lines = lines.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
            lines.into_iter().try_for_each(|line| self.take(line))?;
        }
        self.searched = self.unread.len();
        if self.searched > MAX_LINE_BYTES {
            return Err(invalid(format_args!("a line may have at most {MAX_LINE_BYTES} bytes")));
        }
        while let Some(children) = self.unsent.front() {
            match self.context.spawn(children.clone()).await {
                Ok(_) => drop(self.unsent.pop_front()),
                Err(Error::Unavailable(_)) => {}
                Err(error) => {
                    let wait =
                        error.refusal().and_then(|refusal| refusal.retry_after_ms).map(Duration::from_millis);
                    return Err(Failure::new(
                        "children_refused",
                        format!("its children were refused: {error}"),
                    )
                    .after(wait));
                }
            }
        }
        Ok(())
    }

    /// The same once the handler has ended, when the last line needs no line end.
    pub async fn obey_last(&mut self) -> Result<(), Failure> {
        if !self.unread.is_empty() {
            self.feed(b"\n");
        }
        self.obey().await
    }

    /// Whether the handler has said how its attempt ends.
    pub fn has_ending(&self) -> bool {
        self.ending.is_some() || self.throttled.is_some() || self.suspension.is_some()
    }

    /// The ending, with what the handler has said of it and of retrying.
    pub fn amend(self, ending: Ending) -> Ending {
        match self.ending.filter(|_| matches!(ending, Ending::Succeeded(_))).unwrap_or(ending) {
            Ending::Succeeded(_) | Ending::Failed(_) if self.throttled.is_some() => {
                Ending::Failed(Failure::throttled(self.throttled.unwrap_or_default()))
            }
            done @ Ending::Succeeded(_) => self.suspension.map_or(done, Ending::Failed),
            Ending::Failed(failure) => {
                let permanent = failure.permanent || self.retry == Some(false);
                Ending::Failed(Failure { permanent, ..failure.after(self.retry_after) })
            }
            other => other,
        }
    }
}
