use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::requests::Target;
use crate::caller::{Caller, Route, pack};
use crate::error::{Error, Refusal};
use crate::events::Tail;
use crate::model::access::Scope;
use crate::model::batch::{
    Batch, MAX_MEMBERS, NewBatch, OnFailure, Stage, check_job_count, check_stage_count,
};
use crate::model::ids::Id;
use crate::model::job::State;
use crate::model::json::Json;
use crate::model::new_job::{NewJob, Submitted};
use crate::model::page::{Page, Paging};
use crate::model::placement::Shape;
use crate::model::split::Split;
use crate::model::traceparent;

/// A chunk is what one step of the expansion reads.
const CHUNK_JOBS: usize = 128;
const CHUNK_BYTES: usize = 256 * 1024;
const MAX_SPEEDS: usize = 128;

#[derive(Serialize)]
struct Chunk<'a> {
    stage: usize,
    payloads: &'a [Json],
    times: u64,
}

#[derive(Serialize)]
struct StageSummary {
    spec: NewJob,
    count: u64,
    bytes: u64,
    gang: bool,
    shapes: Vec<Shape>,
    split: Option<Split>,
    speculate: bool,
}

#[derive(Serialize)]
struct OpenRequest {
    id: Id,
    tenant: Option<String>,
    on_failure: OnFailure,
    idempotency_key: Option<String>,
    fingerprint: String,
    stages: Vec<StageSummary>,
    traceparents: BTreeMap<usize, String>,
    chunks: usize,
    hold_slots: Option<bool>,
    hold_confidence: Option<f64>,
    speedup: Option<Vec<f64>>,
    profile: Option<String>,
}

#[derive(Deserialize)]
struct Opened {
    id: Option<Id>,
    #[serde(default)]
    received: usize,
    refused: Option<Refusal>,
}

/// A batch that has been checked and cut into chunks.
pub struct BatchUpload {
    request: OpenRequest,
    chunks: Vec<Vec<u8>>,
}

/// A stage's payloads, and how many times over they run.
fn payloads<'a>(stage: &'a Stage, null: &'a Json, field: &str) -> Result<(&'a [Json], u64), Refusal> {
    let members =
        stage.members.as_ref().map(|members| members.len() as u64).or(stage.split.map(|split| split.parts));
    let (payloads, times) = match (&stage.payloads, &stage.payload, stage.count) {
        (Some(payloads), None, None) => (payloads.as_slice(), 1),
        (Some(_), ..) => {
            return Err(Refusal::invalid(&format!("{field}.payloads"), "excludes `payload` and `count`"));
        }
        (None, payload, count) => {
            (std::slice::from_ref(payload.as_ref().unwrap_or(null)), count.or(members).unwrap_or(1))
        }
    };
    if payloads.is_empty() || times == 0 {
        return Err(Refusal::invalid(field, "must have at least one job"));
    }
    for (at, payload) in payloads.iter().enumerate() {
        // The name is made only for the payload at fault.
        payload.check("").or_else(|_| match stage.payloads {
            Some(_) => payload.check(&format!("{field}.payloads[{at}]")),
            None => payload.check(&format!("{field}.payload")),
        })?;
    }
    Ok((payloads, times))
}

fn check_members(stage: &Stage, count: u64, field: &str) -> Result<(), Refusal> {
    let parts = stage.split.map(|split| split.parts);
    let (name, problem) = match (stage.gang == Some(true), &stage.members) {
        _ if parts > Some(MAX_MEMBERS) => ("split.parts", format!("must be at most {MAX_MEMBERS}")),
        _ if parts.is_some_and(|parts| parts != count) => {
            ("split.parts", format!("must be the number of the stage's jobs, which is {count}"))
        }
        (true, _) if count > MAX_MEMBERS => ("gang", format!("may have at most {MAX_MEMBERS} members")),
        (true, Some(members)) if members.len() as u64 != count => {
            ("members", format!("must have one item for each of the stage's {count} job(s)"))
        }
        (false, Some(_)) => ("members", "is only for a stage with `gang`".into()),
        _ => return Ok(()),
    };
    Err(Refusal::invalid(&format!("{field}.{name}"), problem))
}

/// How many of these payloads, one at least, make the next chunk.
fn chunk_length(payloads: &[Json]) -> usize {
    let (mut length, mut bytes) = (0, 0);
    while length < payloads.len().min(CHUNK_JOBS) && bytes < CHUNK_BYTES {
        bytes += payloads[length].as_str().len();
        length += 1;
    }
    length
}

impl BatchUpload {
    /// Checks a batch, and cuts it up.
    pub fn new(id: Id, batch: &NewBatch) -> Result<Self, Refusal> {
        check_stage_count(batch.stages.len())?;
        let (null, mut stages, mut chunks, mut jobs) = (Json::null(), Vec::new(), Vec::new(), 0u64);
        for (at, stage) in batch.stages.iter().enumerate() {
            let (mut rest, times) = payloads(stage, &null, &format!("stages[{at}]"))?;
            let count = times.saturating_mul(rest.len() as u64);
            jobs = jobs.saturating_add(count);
            check_job_count(jobs)?;
            let spec = stage.spec(batch);
            spec.check()?;
            let bytes = rest.iter().map(|payload| payload.as_str().len() as u64).sum::<u64>() * times;
            check_members(stage, count, &format!("stages[{at}]"))?;
            let (gang, shapes) = (stage.gang == Some(true), stage.members.clone().unwrap_or_default());
            let (split, speculate) = (stage.split, stage.speculate == Some(true));
            stages.push(StageSummary { spec, count, bytes, gang, shapes, split, speculate });
            while !rest.is_empty() {
                let (payloads, later) = rest.split_at(chunk_length(rest));
                chunks.push(pack(&Chunk { stage: at + 1, payloads, times }));
                rest = later;
            }
        }
        let NewBatch { hold_slots, hold_confidence, speedup, profile, .. } = batch;
        if speedup.as_ref().is_some_and(|speeds| speeds.len() > MAX_SPEEDS) {
            return Err(Refusal::invalid("speedup", format!("must have at most {MAX_SPEEDS} entries")));
        }
        let terms = (batch.on_failure, hold_slots, hold_confidence, speedup, profile);
        let traceparents = traceparent::take_all(stages.iter_mut().map(|stage| &mut stage.spec));
        let mut digest = Sha256::new_with_prefix(pack(&(&stages, terms)));
        chunks.iter().for_each(|chunk| digest.update(chunk));
        let request = OpenRequest {
            id,
            tenant: batch.tenant.clone(),
            on_failure: batch.on_failure,
            idempotency_key: batch.idempotency_key.clone(),
            fingerprint: format!("{:.32x}", digest.finalize()),
            stages,
            traceparents,
            chunks: chunks.len(),
            hold_slots: *hold_slots,
            hold_confidence: *hold_confidence,
            speedup: speedup.clone(),
            profile: profile.clone(),
        };
        Ok(Self { request, chunks })
    }
}

/// A search by state gives its page as it is after this long.
const SEARCH_TIME: Duration = Duration::from_millis(250);

/// Submitting, reading and cancelling batches.
pub(crate) struct BatchCalls<'a> {
    pub caller: &'a Caller,
    pub tail: &'a Arc<Tail>,
}

impl BatchCalls<'_> {
    pub async fn submit_batch(&self, batch: &NewBatch) -> Result<Submitted, Error> {
        self.submit_batch_as(self.caller.mint_id(), batch).await
    }

    pub async fn submit_batch_as(&self, id: Id, batch: &NewBatch) -> Result<Submitted, Error> {
        let upload = BatchUpload::new(id, batch)?;
        let (submitted, chunks) = self.open_upload(&upload).await?;
        for index in chunks {
            self.send_chunk(&upload, submitted.id, index).await?;
        }
        self.caller.nudge().notify_one();
        Ok(submitted)
    }

    /// Has the batch admitted, and gives the chunks that are still to be sent.
    pub async fn open_upload(
        &self,
        upload: &BatchUpload,
    ) -> Result<(Submitted, std::ops::Range<usize>), Error> {
        match self.caller.call(Route::Intake, "batch_open", &upload.request).await? {
            Opened { refused: Some(refusal), .. } => Err(refusal.into()),
            Opened { id: Some(id), received, .. } => Ok((
                Submitted { id, repeated: id != upload.request.id, merged: false },
                received..upload.chunks.len(),
            )),
            Opened { .. } => Err(Error::Internal("a batch was neither opened nor refused".into())),
        }
    }

    /// Sends one chunk of the batch that `open_upload` named.
    pub async fn send_chunk(&self, upload: &BatchUpload, id: Id, index: usize) -> Result<(), Error> {
        #[derive(Serialize)]
        struct Request {
            id: Id,
            index: usize,
        }
        let request = pack(&Request { id, index });
        self.caller
            .call_with::<bool>(Route::Intake, "batch_upload", &request, Some(&upload.chunks[index]))
            .await
            .map(drop)
    }

    pub async fn batch(&self, scope: &Scope, id: Id) -> Result<Batch, Error> {
        self.caller.call(Route::Read, "batch_get", &Target::new(scope, id)).await
    }

    pub async fn wait_batch(&self, scope: &Scope, id: Id, limit: Duration) -> Result<Batch, Error> {
        let read = || async { Ok(Some(self.batch(scope, id).await?).filter(|batch| batch.state.is_final())) };
        match self.tail.await_end(self.caller, ("batch", id), limit, read).await? {
            Some(batch) => Ok(batch),
            None => self.batch(scope, id).await,
        }
    }

    pub async fn batches(&self, scope: &Scope, paging: &Paging) -> Result<Page<Batch>, Error> {
        self.caller.list("batch_list", scope.tenant.as_deref().map(|name| ("tenant", name)), paging).await
    }

    pub async fn batches_in(
        &self,
        scope: &Scope,
        state: Option<State>,
        paging: &Paging,
    ) -> Result<Page<Batch>, Error> {
        let (wanted, started, mut page) =
            (paging.checked_limit()?, std::time::Instant::now(), Page::at(paging));
        loop {
            let step = self
                .batches(scope, &Paging::new((wanted - page.items.len()) as u64, page.next_cursor))
                .await?;
            page.items.extend(
                step.items.into_iter().filter(|batch| state.is_none_or(|state| batch.state == state)),
            );
            page.next_cursor = step.next_cursor;
            if page.next_cursor.is_none() || page.items.len() >= wanted || started.elapsed() > SEARCH_TIME {
                return Ok(page);
            }
        }
    }

    pub async fn retry_batch(&self, scope: &Scope, id: Id) -> Result<Batch, Error> {
        #[derive(Serialize)]
        struct Request<'a> {
            #[serde(flatten)]
            target: Target<'a>,
            request_id: Id,
        }
        let request = Request { target: Target::new(scope, id), request_id: self.caller.mint_id() };
        let batch = self.caller.call_newest(Route::Intake, "batch_retry", &request).await?;
        let batch = batch.ok_or_else(|| Refusal::needs_upgrade("retrying a whole batch"))?;
        self.caller.nudge().notify_one();
        Ok(batch)
    }

    pub async fn cancel_batch(&self, scope: &Scope, id: Id) -> Result<Batch, Error> {
        let batch = self.caller.call(Route::Durable, "batch_cancel", &Target::new(scope, id)).await?;
        self.caller.nudge().notify_one();
        Ok(batch)
    }
}
