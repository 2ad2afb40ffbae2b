//! An error as a Lambda runtime reports it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenhand_scheduler::internal::Failure;
use hyper::HeaderMap;
use serde::Deserialize;
use serde_bytes::ByteBuf;
use serde_json::value::RawValue;

use crate::Context;
use crate::runners::log_traceback;

const TYPE_HEADER: &str = "lambda-runtime-function-error-type";
const BODY_TRAILER: &str = "lambda-runtime-function-error-body";

#[derive(Default)]
pub(super) struct HandlerError {
    kind: String,
    message: String,
    frames: Vec<String>,
}

/// A string's text, even if it has half of a surrogate pair; or else the JSON.
fn text(value: &RawValue) -> String {
    let string = serde_json::from_str::<ByteBuf>(value.get()).ok().filter(|_| value.get().starts_with('"'));
    string.map_or_else(|| value.get().into(), |bytes| String::from_utf8_lossy(&bytes).into())
}

impl HandlerError {
    pub fn read(body: &[u8], headers: &HeaderMap) -> Self {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Stated {
            error_type: Option<Box<RawValue>>,
            error_message: Option<Box<RawValue>>,
            stack_trace: Option<Box<RawValue>>,
        }
        let body = String::from_utf8_lossy(body);
        let kind =
            headers.get(TYPE_HEADER).and_then(|kind| kind.to_str().ok()).unwrap_or_default().to_owned();
        let Ok(stated) = serde_json::from_str::<Stated>(&body) else {
            return Self { kind, message: body.into(), frames: Vec::new() };
        };
        let frames =
            stated.stack_trace.as_ref().and_then(|trace| serde_json::from_str::<Vec<_>>(trace.get()).ok());
        Self {
            kind: stated.error_type.as_deref().map_or(kind, text),
            message: stated.error_message.as_deref().map(text).unwrap_or_default(),
            frames: frames.into_iter().flatten().map(text).collect(),
        }
    }

    /// The one with which a streamed response has broken off, if it has.
    pub fn in_trailers(trailers: &HeaderMap) -> Option<Self> {
        let body = trailers
            .get(BODY_TRAILER)
            .map(|body| STANDARD.decode(body).unwrap_or_else(|_| body.as_bytes().into()));
        (body.is_some() || trailers.contains_key(TYPE_HEADER))
            .then(|| Self::read(&body.unwrap_or_default(), trailers))
    }

    /// Its stack trace goes to the log. A type may be given with its module's path, or without. Ruby's runtime
    /// writes it as `Function<Type>`.
    pub fn failure(self, permanent_types: &[String], context: &Context) -> Failure {
        if !self.frames.is_empty() {
            log_traceback(
                context,
                &Vec::from_iter(self.frames.iter().map(|frame| frame.trim_end())).join("\n"),
            );
        }
        let inner =
            self.kind.strip_prefix("Function<").and_then(|rest| rest.strip_suffix('>')).unwrap_or(&self.kind);
        let names = [&*self.kind, inner, inner.rsplit([':', '.']).next().unwrap_or_default()];
        let permanent = permanent_types
            .iter()
            .map(String::as_str)
            .chain(["PermanentError"])
            .any(|name| names.contains(&name));
        let message = format!("{}: {}", self.kind, self.message);
        Failure {
            permanent,
            ..Failure::new("handler_error", message.trim_start_matches(": ")).of_type(Some(&self.kind))
        }
    }
}
