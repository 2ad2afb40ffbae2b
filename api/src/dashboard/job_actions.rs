//! Retrying and cancelling: the jobs that are ticked, or all that match a filter.

use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::State;
use axum::response::Redirect;
use evenhand_scheduler::{Error, JobFilter};
use maud::{Markup, html};

use super::layout::Visitor;
use super::session::Form;
use super::widgets::disclose;
use crate::App;
use crate::auth::Follower;
use crate::extract::query;
use crate::problem::Answer;

/// What has not been done by then is left for another click.
const PATIENCE: Duration = Duration::from_secs(5);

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
    let (mut done, mut refused, mut dismissed, mut cursor) = (0, 0, 0, None);
    for id in form.all("id") {
        let id = id.parse()?;
        match if is_retry { cells.retry(&scope, id).await } else { cells.cancel(&scope, id).await.map(drop) }
        {
            Ok(()) => done += 1,
            Err(Error::Refused(_)) if form.all("id").count() > 1 => refused += 1,
            Err(error) => return Err(error.into()),
        }
    }
    if let Some(text) = form.get("filter") {
        let (mut filter, started) = (query::<JobFilter>(&text)?, Instant::now());
        filter.tenant = caller.tenant(filter.tenant)?;
        loop {
            let step = if is_retry {
                let step = cells.retry_matching(&scope, &filter, cursor).await?;
                (step.retried, step.refused, step.next_cursor)
            } else {
                let step = cells.cancel_matching(&scope, &filter, cursor).await?;
                dismissed += step.dismissed;
                (step.cancelled, 0, step.next_cursor)
            };
            (done, refused, cursor) = (done + step.0, refused + step.1, step.2);
            if cursor.is_none() || started.elapsed() > PATIENCE {
                break;
            }
        }
    }
    let action = if is_retry { "retry" } else { "cancel" };
    Ok(form.back(&format!("{action}.{done}.{refused}.{}.{dismissed}", u8::from(cursor.is_some()))))
}
