//! Watch URLs, through which a browser follows one job or batch with no API key.
//!
//! The URL holds all that is known of it, under the scheduler's seal, so any scheduler serves it and nothing is stored.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use evenhand_scheduler::{self as model, Batch, Counts, Id, Job, Progress, Refusal, Scope, Timestamp};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::App;
use crate::allowances::Allowance;
use crate::auth::{ADMIN_ID, Producer, unauthorized};
use crate::extract::{self, Named, PathId};
use crate::problem::Answer;

const PURPOSE: &str = "watch ";
const DEFAULT_LIFE_MS: u64 = 15 * 60 * 1000;
const MAX_LIFE_MS: u64 = 24 * 60 * 60 * 1000;
const READ_EVERY: Duration = Duration::from_millis(400);
/// The least time between the reads for one tenant's streams. If those are many, each is read less often.
const SPACING: Duration = Duration::from_millis(4);
const RECONNECT_AFTER: Duration = Duration::from_secs(1);
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(3);
/// The id of the last event.
const END: &str = "end";

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(watch_job)).routes(routes!(watch_batch)).routes(routes!(follow_watch))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewWatch {
    /// For how long the URL works: 15 minutes unless stated, and at most 24 hours.
    #[schema(minimum = 1, maximum = 86_400_000)]
    expires_in_ms: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct Watch {
    /// For a browser's `EventSource`. Whoever has it can follow the progress.
    url: String,
    expires_at: Timestamp,
}

/// What a watch URL shows of a job or a batch.
#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
struct Snapshot {
    id: Id,
    state: model::State,
    /// It has ended, and this is the last event.
    done: bool,
    /// What a job's handler last reported, or the part of a batch's jobs that have ended. It is 1 after a success.
    progress: Progress,
    /// The code of a job's error.
    error_code: Option<String>,
    /// A batch's jobs, by state.
    counts: Option<Counts>,
    #[serde(skip)]
    tenant: String,
}

impl From<Job> for Snapshot {
    fn from(job: Job) -> Self {
        let Job { id, state, tenant, .. } = job;
        let mut progress = job.progress.unwrap_or_else(|| Progress::new(0.0, ""));
        if state == model::State::Succeeded {
            progress.fraction = 1.0;
        }
        let error_code = job.error.map(|error| error.code);
        Self { id, state, done: state.is_final(), progress, error_code, counts: None, tenant }
    }
}

impl From<Batch> for Snapshot {
    fn from(Batch { id, state, tenant, size, counts, .. }: Batch) -> Self {
        let ended = size as i64 - counts.live();
        let progress = Progress::new(ended as f64 / size as f64, &format!("{ended} of {size}"));
        Self { id, state, done: state.is_final(), progress, error_code: None, counts: Some(counts), tenant }
    }
}

/// What a URL says.
struct Claim {
    is_batch: bool,
    id: Id,
    expires_at: Timestamp,
    /// The id of the key that made it, with which it ends.
    key: String,
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

impl Claim {
    fn seal(&self, app: &App) -> String {
        let kind = if self.is_batch { "batch" } else { "job" };
        app.gate.seal(PURPOSE, &format!("{kind}.{}.{}.{}", self.id, self.expires_at.as_millis(), self.key))
    }

    fn unseal(app: &App, token: &str) -> Option<Self> {
        let [kind, id, expiry, key] =
            Vec::from_iter(app.gate.unseal(PURPOSE, token)?.split('.')).try_into().ok()?;
        let expires_at = Timestamp::from_millis(expiry.parse().ok()?);
        Some(Self { is_batch: kind == "batch", id: id.parse().ok()?, expires_at, key: key.into() })
    }

    async fn read(&self, app: &App) -> Answer<Snapshot> {
        if now() >= self.expires_at {
            return Err(unauthorized("the watch URL has expired"));
        }
        let tenant = match &*self.key {
            ADMIN_ID => None,
            id => {
                app.cells
                    .live_key(id)
                    .await?
                    .ok_or_else(|| unauthorized("the watch URL's key is revoked"))?
                    .tenant
            }
        };
        let scope = tenant.map_or_else(Scope::all, Scope::tenant).without_data().with_progress_messages();
        Ok(match self.is_batch {
            true => app.cells.batch(&scope, self.id).await?.into(),
            false => app.cells.job(&scope, self.id).await?.into(),
        })
    }

    /// How things stand, and a stream's places. A key's URLs have an allowance of reads apart from the key's own.
    async fn open(&self, app: &App, token: &str) -> Answer<(Snapshot, [OwnedSemaphorePermit; 2])> {
        let (allowances, readers) = (&app.gate.allowances, format!("{PURPOSE}{}", self.key));
        let of_url = allowances.take_place(token, Allowance::Watchers)?;
        let _waiting = allowances.take_place(&readers, Allowance::Reads)?;
        let _served = allowances.await_place(&readers, Allowance::ServedReads).await;
        let first = self.read(app).await?;
        let of_tenant = allowances.take_place(&first.tenant, Allowance::Watches)?;
        Ok((first, [of_url, of_tenant]))
    }

    /// Nothing once it cannot be read. The browser then asks again, and hears why.
    async fn next_change(&self, app: &App, tenant: &str, last: &str) -> Option<Snapshot> {
        loop {
            sleep(READ_EVERY).await;
            let _turn = app.gate.allowances.await_place(tenant, Allowance::WatchReads).await;
            let snapshot = tokio::join!(self.read(app), sleep(SPACING)).0.ok()?;
            if snapshot.text() != last {
                return Some(snapshot);
            }
        }
    }
}

impl Snapshot {
    fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    fn event(&self) -> Event {
        let event = Event::default().data(self.text());
        if self.done { event.id(END) } else { event }
    }
}

async fn issue(
    app: &App,
    caller: &Producer,
    headers: &HeaderMap,
    body: Body,
    is_batch: bool,
    id: Id,
) -> Answer<Response> {
    let life_ms = extract::json::<NewWatch>(body).await?.expires_in_ms.unwrap_or(DEFAULT_LIFE_MS);
    if !(1..=MAX_LIFE_MS).contains(&life_ms) {
        return Err(Refusal::invalid(
            "expires_in_ms",
            format!("must be from 1 to {MAX_LIFE_MS}, which is 24 hours"),
        )
        .into());
    }
    let scope = caller.scope().without_data();
    if is_batch {
        app.cells.batch(&scope, id).await.map(drop)
    } else {
        app.cells.job(&scope, id).await.map(drop)
    }?;
    let expires_at = Timestamp::from_millis(now().as_millis() + life_ms as i64);
    let token = Claim { is_batch, id, expires_at, key: caller.identity().id.clone() }.seal(app);
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let scheme = if text("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    let as_called = format!("{scheme}://{}{}", text("host").unwrap_or("localhost"), app.base_path);
    let url = format!("{}/watch/{token}", app.public_url.as_deref().unwrap_or(&as_called));
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(Watch { url, expires_at })).into_response())
}

/// Make a URL through which a browser follows this job.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/watch", tag = "jobs", params(("id" = Id, Path)), request_body = Option<NewWatch>,
    responses((status = OK, body = Watch)),
)]
async fn watch_job(
    State(app): State<App>,
    caller: Producer,
    Named(id): PathId,
    headers: HeaderMap,
    body: Body,
) -> Answer<Response> {
    issue(&app, &caller, &headers, body, false, id).await
}

/// Make a URL through which a browser follows this batch.
#[utoipa::path(
    post, path = "/v1/batches/{id}/watch", tag = "batches", params(("id" = Id, Path)), request_body = Option<NewWatch>,
    responses((status = OK, body = Watch)),
)]
async fn watch_batch(
    State(app): State<App>,
    caller: Producer,
    Named(id): PathId,
    headers: HeaderMap,
    body: Body,
) -> Answer<Response> {
    issue(&app, &caller, &headers, body, true, id).await
}

/// Follow a watch URL, as server-sent events.
///
/// The first tells how things stand, and another comes with each change.
#[utoipa::path(
    get, path = "/watch/{token}", tag = "jobs", params(("token" = String, Path)),
    responses(
        (status = OK, body = Snapshot, content_type = "text/event-stream"),
        (status = NO_CONTENT, description = "The browser has had the last event, and is to ask no more."),
    ),
)]
async fn follow_watch(State(app): State<App>, Named(token): Named, headers: HeaderMap) -> Answer<Response> {
    let claim = Claim::unseal(&app, &token)
        .ok_or_else(|| unauthorized("this is not a watch URL of this scheduler's"))?;
    if headers.get("last-event-id").is_some_and(|id| id == END) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let retry_after = |wait| Ok::<_, Infallible>(Event::default().retry(wait));
    let (first, places) = match claim.open(&app, &token).await {
        // After any status but 200, a browser never asks again.
        Err(problem)
            if matches!(
                problem.status(),
                StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS
            ) =>
        {
            let events = [Ok(Event::default().comment(problem.detail())), retry_after(RETRY_AFTER_REFUSAL)];
            return Ok(Sse::new(stream::iter(events)).into_response());
        }
        opened => opened?,
    };
    let opening = stream::iter([retry_after(RECONNECT_AFTER)]);
    let (now, shutdown) = (first.event(), app.shutdown.clone());
    let changes = stream::unfold((app, claim, first), async |(app, claim, last)| {
        let next = if last.done { None } else { claim.next_change(&app, &last.tenant, &last.text()).await }?;
        Some((next.event(), (app, claim, next)))
    });
    let ends = async move {
        let _places = places;
        shutdown.cancelled().await;
    };
    let events = opening.chain(stream::iter([now]).chain(changes).map(Ok)).take_until(ends);
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}
