//! Retrying and cancelling: the jobs that are ticked, or all that match a filter.

use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::State;
use axum::response::Redirect;
use evenhand_scheduler::{Error, JobFilter, Scope};
use maud::{Markup, html};

use super::layout::Visitor;
use super::session::Form;
use super::widgets::disclose;
use crate::App;
use crate::auth::Follower;
use crate::extract::query;
use crate::problem::Answer;

/// A form is answered after this long, and its work goes on behind it, up to the longest.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Tally {
    done: u64,
    refused: u64,
    dismissed: u64,
}

/// A retry or a cancellation of all the jobs that match.
struct Sweep {
    scope: Scope,
    filter: JobFilter,
    is_retry: bool,
    cursor: Option<String>,
}

impl Sweep {
    /// Gives whether any of it is left.
    async fn run(&mut self, app: &App, tally: &mut Tally, limit: Duration) -> Result<bool, Error> {
        let started = Instant::now();
        loop {
            self.cursor = if self.is_retry {
                let step = app.cells.retry_matching(&self.scope, &self.filter, self.cursor.take()).await?;
                (tally.done, tally.refused) = (tally.done + step.retried, tally.refused + step.refused);
                step.next_cursor
            } else {
                let step = app.cells.cancel_matching(&self.scope, &self.filter, self.cursor.take()).await?;
                (tally.done, tally.dismissed) =
                    (tally.done + step.cancelled, tally.dismissed + step.dismissed);
                step.next_cursor
            };
            if self.cursor.is_none() || started.elapsed() > limit {
                return Ok(self.cursor.is_some());
            }
        }
    }
}

/// A form that acts on every job that matches. `action` is `retry` or `cancel`.
pub(super) fn on_all(
    visitor: &Visitor,
    action: &str,
    label: &str,
    question: &str,
    filter: &JobFilter,
) -> Markup {
    let fields = html! {
        p { (question) }
        input type="hidden" name="filter" value=(serde_urlencoded::to_string(filter).unwrap_or_default());
        button.primary[action == "retry"].danger[action == "cancel"] name="action" value=(action) { (label) }
    };
    disclose(label, visitor.form("/jobs", fields))
}

pub(super) async fn act(
    State(app): State<App>,
    caller: Follower,
    Extension(form): Extension<Form>,
) -> Answer<Redirect> {
    let (cells, scope, is_retry) =
        (&app.cells, caller.scope(), form.get("action").as_deref() == Some("retry"));
    let mut tally = Tally::default();
    for id in form.all("id") {
        let id = id.parse()?;
        match if is_retry { cells.retry(&scope, id).await } else { cells.cancel(&scope, id).await.map(drop) }
        {
            Ok(()) => tally.done += 1,
            Err(Error::Refused(_)) if form.all("id").count() > 1 => tally.refused += 1,
            Err(error) => return Err(error.into()),
        }
    }
    let mut goes_on = false;
    if let Some(text) = form.get("filter") {
        let mut filter = query::<JobFilter>(&text)?;
        filter.tenant = caller.tenant(filter.tenant)?;
        let (turn, mut sweep) =
            (caller.turnstile(&app).await, Sweep { scope, filter, is_retry, cursor: None });
        goes_on = sweep.run(&app, &mut tally, PATIENCE).await?;
        if goes_on {
            tokio::spawn(async move {
                let _turn = turn;
                if let Err(error) = sweep.run(&app, &mut Tally::default(), LONGEST).await {
                    tracing::warn!("a form's retry or cancellation stopped short: {error}");
                }
            });
        }
    }
    let (Tally { done, refused, dismissed }, action) = (tally, if is_retry { "retry" } else { "cancel" });
    Ok(form.back(&format!("{action}.{done}.{refused}.{}.{dismissed}", u8::from(goes_on))))
}
