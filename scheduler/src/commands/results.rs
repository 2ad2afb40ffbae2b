//! What a job that goes on from others' work reads: their results, and its own record of steps.
#![allow(missing_docs)]

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::batch::BatchCalls;
use super::lua_values::OrFlag;
use super::requests::Target;
use super::worker::{Lease, Under, WorkerCalls};
use crate::caller::{Route, pack};
use crate::connection::library::Format;
use crate::error::{Error, Refusal};
use crate::model::access::Scope;
use crate::model::ids::Id;
use crate::model::json::Json;
use crate::model::page::{Page, Paging};
use crate::model::results::{JobResult, Kin};

/// A page is given as it is once its results take this much.
const PAGE_BYTES: usize = 16 * 1024 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub number: u64,
    /// The time since it was recorded.
    pub age_ms: u64,
    pub record: Json,
}

fn index_of(cursor: Option<&str>) -> Result<u32, Refusal> {
    cursor.map_or(Ok(0), str::parse).map_err(|_| Refusal::invalid("cursor", "is not one that a page gave"))
}

impl WorkerCalls<'_> {
    /// Gives nothing if the lease is stale.
    async fn read_under<T: DeserializeOwned>(
        &self,
        command: &str,
        request: &impl Serialize,
    ) -> Result<Option<T>, Error> {
        let reply: Option<OrFlag<T>> = self.caller.call_newest(Route::Light, command, request).await?;
        Ok(reply.ok_or_else(|| Refusal::needs_upgrade("reading results"))?.0)
    }

    pub async fn results(
        &self,
        lease: &Lease,
        of: Kin,
        cursor: Option<&str>,
    ) -> Result<Option<Page<JobResult>>, Error> {
        #[derive(Serialize)]
        struct Request {
            of: Kin,
            from: u32,
        }
        self.read_under("results_get", &Under { lease, request: Request { of, from: index_of(cursor)? } })
            .await
    }

    pub async fn steps(&self, lease: &Lease) -> Result<Option<Vec<Step>>, Error> {
        Ok(self.read_under::<Page<Step>>("steps_get", lease).await?.map(|page| page.items))
    }

    /// False if the lease is stale.
    pub async fn record_step(&self, lease: &Lease, number: u32, record: &Json) -> Result<bool, Error> {
        #[derive(Serialize)]
        struct Request {
            number: u32,
        }
        #[derive(Deserialize)]
        struct Reply {
            stale: bool,
        }
        record.check("step")?;
        let arguments = [&*pack(&Under { lease, request: Request { number } }), record.as_str().as_bytes()];
        let answer =
            self.caller.call_in::<Reply>(Route::Durable, Format::Newest, "step_put", &arguments).await?;
        Ok(!answer.ok_or_else(|| Refusal::needs_upgrade("a step"))?.value.stale)
    }
}

impl BatchCalls<'_> {
    pub async fn batch_results(
        &self,
        scope: &Scope,
        id: Id,
        stage: Option<u32>,
        paging: &Paging,
    ) -> Result<Page<JobResult>, Error> {
        #[derive(Serialize)]
        struct Request<'a> {
            #[serde(flatten)]
            target: Target<'a>,
            stage: Option<u32>,
            from: u32,
            limit: usize,
        }
        if !scope.with_data {
            return Err(Refusal::new("forbidden", "results are data, which this reader may not see").into());
        }
        let (wanted, mut page, mut bytes) = (paging.checked_limit()?, Page::at(paging), 0);
        loop {
            let (from, limit) = (index_of(page.next_cursor.as_deref())?, wanted - page.items.len());
            let request = Request { target: Target::new(scope, id), stage, from, limit };
            let step = self.caller.call_newest(Route::Read, "batch_results_list", &request).await?;
            let step: Page<JobResult> = step.ok_or_else(|| Refusal::needs_upgrade("reading results"))?;
            bytes += step
                .items
                .iter()
                .flat_map(|item| &item.result)
                .map(|json| json.as_str().len())
                .sum::<usize>();
            page.items.extend(step.items);
            page.next_cursor = step.next_cursor;
            if page.next_cursor.is_none() || page.items.len() >= wanted || bytes > PAGE_BYTES {
                return Ok(page);
            }
        }
    }
}
