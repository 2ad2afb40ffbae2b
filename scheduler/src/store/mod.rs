//! One cell, as its users see it. Its calls are written on a handle for each subject, and `forwards` makes them public.

mod forwards;

use std::sync::{Arc, OnceLock};

use crate::caller::Caller;
use crate::commands::batch::BatchCalls;
use crate::commands::cell::CellCalls;
use crate::commands::failure::FailureCalls;
use crate::commands::fleet::FleetCalls;
use crate::commands::job::JobCalls;
use crate::commands::key::KeyCalls;
use crate::commands::plan::PlanCalls;
use crate::commands::pool::PoolCalls;
use crate::commands::quota::QuotaCalls;
use crate::commands::rounds::Rounds;
use crate::commands::schedule::ScheduleCalls;
use crate::commands::tenant::TenantCalls;
use crate::commands::upkeep::UpkeepCalls;
use crate::commands::usage::UsageCalls;
use crate::commands::webhook::WebhookCalls;
use crate::commands::worker::WorkerCalls;
use crate::error::Error;
use crate::events::{EventCalls, Tail};
use crate::intake::{Intake, SubmitCalls};
use crate::model::ids::Id;
use crate::options::StoreOptions;

/// One cell of Evenhand in Redis. Clones share their connections.
#[derive(Clone)]
pub struct Store {
    pub(crate) caller: Caller,
    intake: Arc<OnceLock<Intake>>,
    tail: Arc<Tail>,
    rounds: Arc<Rounds>,
}

impl Store {
    /// Connects with the default options, and checks the server.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        let store = Self::new(StoreOptions::new(url))?;
        store.check().await?;
        Ok(store)
    }

    /// A store that connects when it is first used. Call [`check`](Self::check) before trusting it with work.
    pub fn new(options: StoreOptions) -> Result<Self, Error> {
        Caller::new(options).map(Self::over)
    }

    /// Another cell with the same options, on this one's Redis unless it has its own.
    pub(crate) fn sibling(&self, cell: &str, url: Option<&str>) -> Result<Self, Error> {
        self.caller.sibling(cell, url).map(Self::over)
    }

    /// The same cell over connections of its own, which belong to the runtime that first uses them.
    #[doc(hidden)]
    pub fn fork(&self) -> Self {
        Self::over(self.caller.fork())
    }

    fn over(caller: Caller) -> Self {
        Self { caller, intake: Arc::default(), tail: Arc::default(), rounds: Arc::default() }
    }

    /// The name of its cell.
    pub fn cell_name(&self) -> &str {
        self.caller.cell()
    }

    #[doc(hidden)]
    pub fn mint_id(&self) -> Id {
        self.caller.mint_id()
    }

    #[doc(hidden)]
    pub fn waits_for_replicas(&self) -> bool {
        self.caller.waits_for_replicas()
    }

    /// Refuses a Redis that could lose jobs to eviction or that holds newer data, warns of weak
    /// persistence, loads the library, and opens the cell.
    pub async fn check(&self) -> Result<(), Error> {
        self.caller.check().await
    }

    /// Whether the store can take a write now. It tries once, and gives up after a second.
    pub async fn ping(&self) -> Result<(), Error> {
        self.caller.ping().await
    }

    /// Sets the clock of a store that was made with the stepped bundle.
    #[doc(hidden)]
    pub async fn set_clock(&self, now_ms: i64) -> Result<(), Error> {
        self.caller.set_clock(now_ms).await
    }
}

/// The handles, one for each subject.
impl Store {
    pub(crate) fn submit_calls(&self) -> SubmitCalls<'_> {
        SubmitCalls { caller: &self.caller, intake: &self.intake }
    }

    pub(crate) fn job_calls(&self) -> JobCalls<'_> {
        JobCalls { caller: &self.caller, tail: &self.tail }
    }

    pub(crate) fn failure_calls(&self) -> FailureCalls<'_> {
        FailureCalls { caller: &self.caller }
    }

    pub(crate) fn batch_calls(&self) -> BatchCalls<'_> {
        BatchCalls { caller: &self.caller, tail: &self.tail }
    }

    pub(crate) fn event_calls(&self) -> EventCalls<'_> {
        EventCalls { caller: &self.caller, tail: &self.tail }
    }

    pub(crate) fn tenant_calls(&self) -> TenantCalls<'_> {
        TenantCalls { caller: &self.caller }
    }

    pub(crate) fn plan_calls(&self) -> PlanCalls<'_> {
        PlanCalls { caller: &self.caller }
    }

    pub(crate) fn quota_calls(&self) -> QuotaCalls<'_> {
        QuotaCalls { caller: &self.caller }
    }

    pub(crate) fn schedule_calls(&self) -> ScheduleCalls<'_> {
        ScheduleCalls { caller: &self.caller }
    }

    pub(crate) fn key_calls(&self) -> KeyCalls<'_> {
        KeyCalls { caller: &self.caller }
    }

    pub(crate) fn usage_calls(&self) -> UsageCalls<'_> {
        UsageCalls { caller: &self.caller }
    }

    pub(crate) fn pool_calls(&self) -> PoolCalls<'_> {
        PoolCalls { caller: &self.caller }
    }

    pub(crate) fn fleet_calls(&self) -> FleetCalls<'_> {
        FleetCalls { caller: &self.caller }
    }

    pub(crate) fn worker_calls(&self) -> WorkerCalls<'_> {
        WorkerCalls { caller: &self.caller, rounds: &self.rounds }
    }

    pub(crate) fn cell_calls(&self) -> CellCalls<'_> {
        CellCalls { caller: &self.caller }
    }

    pub(crate) fn webhook_calls(&self) -> WebhookCalls<'_> {
        WebhookCalls { caller: &self.caller }
    }

    pub(crate) fn upkeep_calls(&self) -> UpkeepCalls<'_> {
        UpkeepCalls { caller: &self.caller }
    }
}
