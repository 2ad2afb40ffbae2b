//! The ways that a task can be run.

mod app;
mod builtins;
mod checkpoint_file;
mod command;
mod directives;
mod function;
mod http;
mod lambda;
mod log_pipe;
mod process;
mod program;
mod results_file;

use std::pin::Pin;
use std::sync::Arc;

use evenhand_scheduler::Json;
use evenhand_scheduler::internal::{Ending, Failure, MAX_JSON_BYTES};

pub(crate) use self::app::{App, Setting};
pub(crate) use self::builtins::builtins;
pub(crate) use self::function::function;
use self::program::Program;
use crate::isolation::Host;
use crate::{Context, Defaults, TaskDefinition};

type Work = Pin<Box<dyn Future<Output = Ending> + Send>>;

pub(crate) struct Runner {
    /// Makes the future that runs one attempt. Dropping that future must end the work.
    pub run: Box<dyn Fn(Json, Context) -> Work + Send + Sync>,
    pub defaults: Defaults,
    /// Whether the attempt's time-outs wait until the runner says that the handler has begun.
    pub starts_clock: bool,
    /// Whether its work is all in this process, and may be over in microseconds.
    pub is_function: bool,
}

impl Runner {
    fn new<F>(run: impl Fn(Json, Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Ending> + Send + 'static,
    {
        let run = Box::new(move |payload, context| Box::pin(run(payload, context)) as Work);
        Self { run, defaults: Defaults::default(), starts_clock: false, is_function: false }
    }

    /// `host` is there if any task starts processes. A task's limits are tried on it before any job is.
    pub async fn of(
        name: &str,
        task: TaskDefinition,
        host: Option<&Arc<Host>>,
        slots: usize,
        lambdas: u64,
    ) -> Result<Self, String> {
        let defaults = task.defaults;
        let Some(host) = host.filter(|_| task.command().is_some()) else {
            return Ok(Self { defaults, ..http::http(name, &task)? });
        };
        let (is_lambda, program) = (task.lambda.is_some(), Program { task, host: host.clone() });
        program.try_out().await?;
        Ok(Self {
            defaults,
            ..if is_lambda {
                lambda::lambda(name, program, slots, lambdas)
            } else {
                command::command(program)
            }
        })
    }
}

/// A result past the limits would be the same next time, so it fails the job for good.
fn succeed(result: Json) -> Ending {
    match result.check("result") {
        Ok(()) => Ending::Succeeded(result),
        Err(refusal) => Ending::Failed(Failure::new("invalid_result", refusal.message).permanent()),
    }
}

/// Its marks set it apart for the SDKs, and for readers who may see no other part of the log.
fn log_traceback(context: &Context, text: &str) {
    let [opening, closing] = evenhand_scheduler::internal::TRACEBACK_MARKS;
    context.log(format_args!("{opening}{}{closing}", text.trim_end()));
}

fn unread(what: &str, error: impl std::fmt::Display) -> Failure {
    Failure::new("cannot_run", format!("cannot read {what}: {error}"))
}

/// Output is JSON if it parses, and else a string.
fn result_of(output: &[u8], context: &Context) -> Ending {
    let text = String::from_utf8_lossy(output);
    if matches!(text, std::borrow::Cow::Owned(_)) {
        context.log("[the output is not UTF-8, so the result has U+FFFD in places; encode binary output]");
    }
    let json = (output.len() <= MAX_JSON_BYTES).then(|| Json::from_text(text.trim_ascii()).ok()).flatten();
    succeed(json.or_else(|| Json::encode(&text).ok()).unwrap_or_else(Json::null))
}
