//! The simulated world: it picks a step at random, takes it, and has it audited.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use evenhand_scheduler::internal::{Bundle, Webhook, WebhookTry};
use redis::aio::MultiplexedConnection;

use super::auditor::{Auditor, Claims};
use super::snapshot::Snapshot;
use super::workers::SimWorker;
use super::{Verdict, hostile, isolation, require};
use crate::support::*;

/// More than the most hostile seed needs at one moment.
const MAX_UPKEEP_STEPS: usize = 1000;
pub const TENANTS: [&str; 4] = ["a", "b", "c", "d"];
pub const POOLS: [&str; 2] = ["default", "side"];

pub struct World {
    pub lab: Lab,
    pub connection: MultiplexedConnection,
    pub random: fastrand::Rng,
    pub auditor: Auditor,
    /// Even seeds keep to one task and to fixed settings, so that the fairness bound applies.
    pub is_steady: bool,
    /// Most of the rest have wide jobs, resources, gangs and preemption.
    pub has_placement: bool,
    /// The others, and some of those, have orders of batches, held slots, copies and split stages.
    pub has_batching: bool,
    /// Two seeds in three of those that begin at the newest format have keys and quotas.
    pub has_gates: bool,
    /// Some of the same seeds have jobs that wait, and schedules.
    pub has_waits: bool,
    /// Its tenants submit nothing more.
    pub is_winding_down: bool,
    /// The size of its assaults, if it has any.
    hostility: Option<usize>,
    pub workers: Vec<SimWorker>,
    pub last_submission: Vec<NewJob>,
    pub census: Option<u64>,
    pub steps: u64,
    /// Its store began at data format 1, and has yet to finish its upgrade.
    is_upgrading: bool,
    duty: u32,
    /// How many writes Redis had made by the last step.
    writes: u64,
    minted: u128,
    digest: DefaultHasher,
    history: VecDeque<String>,
}

/// What a step did, in words that are the same in every replay, and what the auditor should know.
pub type Step = (String, Claims);

pub fn plain(what: String) -> Step {
    (what, Claims::default())
}

pub fn has_two_cells(seed: u64) -> bool {
    seed % 16 >= 8 && seed % 2 == 1
}

/// One seed in five, of those that have one cell.
fn begins_at_format_1(seed: u64) -> bool {
    seed % 5 == 4 && !has_two_cells(seed) && hostile::size(seed).is_none()
}

/// A world in a second cell has its home's seed in its lower half.
pub fn has_gates(seed: u64) -> bool {
    let seed = u64::from(seed as u32);
    seed % 3 != 1 && !begins_at_format_1(seed)
}

pub fn has_waits(seed: u64) -> bool {
    let seed = u64::from(seed as u32);
    matches!(seed % 7, 0 | 3 | 4) && !begins_at_format_1(seed) && hostile::size(seed).is_none()
}

/// Whether a seed has placement, and whether it has batching.
fn features(seed: u64) -> (bool, bool) {
    (seed % 4 == 1 || seed % 8 == 7, seed % 4 == 3)
}

impl World {
    pub async fn new(seed: u64, bundle: Bundle) -> Self {
        let is_upgrading = begins_at_format_1(seed);
        let lab = if is_upgrading { Lab::of_format_1(bundle).await } else { Lab::with(bundle).await };
        let is_steady = seed.is_multiple_of(2);
        for pool in POOLS {
            let settings = json!({"lease_ms": 1000, "horizon_ms": 200, "retention_bytes": 3000, "retention_ms": 5000, "time_slice_ms": 100, "locality_wait_ms": 200});
            lab.store.set_pool(pool, &change(settings), &by()).await.unwrap();
        }
        lab.set_plan("gold", json!({"weight": 3})).await;
        lab.set_tenant("d", json!({"webhook_url": "http://127.0.0.1:1/", "webhook_secret": service::SECRET}))
            .await;
        let (has_placement, has_batching) = features(seed);
        for (tenant, order) in
            TENANTS.into_iter().zip(["finish", "share", "performance"]).filter(|_| has_batching)
        {
            lab.set_tenant(tenant, json!({"batch_order": order})).await;
        }
        if has_placement {
            lab.set_tenant("a", json!({"floor": 3})).await;
            lab.set_tenant("b", json!({"floor": 3})).await;
        }
        for (name, scope) in [("shared", "all"), ("own", "tenant")].into_iter().filter(|_| has_gates(seed)) {
            let rates = json!({"tokens": {"per_second": 10, "burst": 12}});
            let settings = json!({"rates": rates, "concurrency": 3, "scope": scope, "max_pause_ms": 300});
            lab.store.set_quota(name, &change(settings), &by()).await.unwrap();
        }
        if is_steady {
            lab.set_plan("default", json!({"breaker_failures": 0})).await;
            lab.set_tenant("a", json!({"weight": 2})).await;
        }
        Self { is_upgrading, ..Self::over(lab, seed).await }
    }

    /// A world in a cell as it is.
    pub async fn over(lab: Lab, seed: u64) -> Self {
        let (is_steady, (has_placement, has_batching)) = (seed.is_multiple_of(2), features(seed));
        let mut auditor = Auditor::default();
        auditor.fairness = is_steady.then(Default::default);
        Self {
            connection: connect(&lab.url).await.unwrap(),
            lab,
            random: fastrand::Rng::with_seed(seed),
            auditor,
            is_steady,
            has_placement,
            has_batching,
            has_gates: has_gates(seed),
            has_waits: has_waits(seed),
            is_winding_down: false,
            hostility: hostile::size(seed),
            workers: Vec::new(),
            last_submission: Vec::new(),
            census: None,
            steps: 0,
            is_upgrading: false,
            duty: 0,
            writes: 0,
            minted: u128::from(seed >> 32) << 32,
            digest: DefaultHasher::new(),
            history: VecDeque::new(),
        }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    pub fn mint(&mut self) -> Id {
        self.minted += 1;
        Id::from_number(self.minted)
    }

    pub async fn step(&mut self) -> Verdict {
        let step = match self.random.u32(..100) {
            _ if self.steps % 120 == 40 && self.hostility.is_some() => {
                self.assault(self.hostility.unwrap()).await
            }
            0 if self.is_upgrading && self.steps > 500 => self.upgrade().await,
            1 if self.has_waits && !self.is_winding_down => self.change_schedule().await,
            0..12 => self.produce().await,
            12..50 => self.work().await,
            50..64 => self.tick().await,
            64..66 => self.send_webhooks().await,
            66..88 => self.upkeep().await?,
            88..91 => self.steer_job().await,
            91..94 => self.harm_worker().await,
            94..97 => self.take_census().await?,
            _ if self.is_steady || self.steps % 3 > u64::from(!self.has_placement) => self.produce().await,
            _ => self.operate().await,
        };
        self.audit(step).await
    }

    pub async fn audit(&mut self, (what, claims): Step) -> Verdict {
        self.steps += 1;
        what.hash(&mut self.digest);
        self.history.push_back(
            format!("  step {} at {} ms: {what}", self.steps, self.lab.now - lab::START_MS)
                .chars()
                .take(400)
                .collect(),
        );
        if self.history.len() > 12 {
            self.history.pop_front();
        }
        // A store that has had no write since its last audit, the clock's aside, would pass again.
        let mut commands = redis::pipe();
        commands
            .cmd("INFO")
            .arg(&["persistence", "stats", "commandstats"])
            .cmd("CONFIG")
            .arg("RESETSTAT")
            .ignore();
        let (info,): (redis::InfoDict,) = commands.query_async(&mut self.connection).await.unwrap();
        let writes = info.get::<u64>("rdb_changes_since_last_save").unwrap();
        let has_written = std::mem::replace(&mut self.writes, writes) != writes;
        isolation::check_cost(&info)?;
        if !has_written && claims.accepted.is_empty() {
            return Ok(());
        }
        let mut store = Snapshot::take(&mut self.connection, self.lab.now).await;
        if !self.is_upgrading {
            store.weigh(&mut self.connection).await;
        }
        redis::cmd("CONFIG").arg("RESETSTAT").exec_async(&mut self.connection).await.unwrap();
        store.jobs.iter().for_each(|(id, job)| (id, job.state(), job.token()).hash(&mut self.digest));
        self.auditor.audit(store, &claims)
    }

    /// Now and then Redis is away for longer than a lease.
    async fn tick(&mut self) -> Step {
        let ms = if self.one_in(200) { 1500 } else { self.random.i64(1..150) };
        self.lab.jump(ms).await;
        self.writes += 1;
        plain(format!("{ms} ms pass"))
    }

    async fn count_writes(&mut self) -> u64 {
        let info =
            redis::cmd("INFO").arg("persistence").query_async::<redis::InfoDict>(&mut self.connection).await;
        info.unwrap().get("rdb_changes_since_last_save").unwrap()
    }

    async fn upkeep(&mut self) -> Result<Step, String> {
        let before = self.count_writes().await;
        let step = self.lab.store.upkeep_step(self.duty).await.unwrap();
        require!(step.worked || self.count_writes().await == before, "upkeep had nothing to do, and wrote");
        require!(step.failure.is_none(), "upkeep failed: {:?}", step.failure);
        self.duty = step.next;
        Ok((
            format!("upkeep, up to duty {}", step.next),
            Claims { upkeep: Some(step.worked), ..Claims::default() },
        ))
    }

    /// Its steps are far apart, so that much happens to records of both formats.
    async fn upgrade(&mut self) -> Step {
        self.is_upgrading = !self.lab.store.take_upgrade_step().await.unwrap();
        ("a step of the upgrade".into(), Claims { changes_no_job: true, ..Claims::default() })
    }

    /// A sender may fail, or die before it has settled anything.
    async fn send_webhooks(&mut self) -> Step {
        let (store, mut claims) =
            (self.lab.store.clone(), Claims { changes_no_job: true, ..Claims::default() });
        for Webhook { tenant, delivery, .. } in
            store.claim_webhooks(8, Vec::new(), [].into()).await.unwrap().items
        {
            let failure = self.one_in(4).then(|| "it is down".into());
            if !self.one_in(8) {
                claims.delivered.extend(failure.is_none().then(|| delivery.id.to_string()));
                store
                    .settle_webhooks(&[WebhookTry {
                        tenant,
                        delivery,
                        failure,
                        retry_after_ms: None,
                        is_gone: false,
                    }])
                    .await
                    .unwrap();
            }
        }
        (format!("webhooks are delivered: {:?}", claims.delivered), claims)
    }

    /// A census in small steps, among everything else, must never see a problem.
    async fn take_census(&mut self) -> Result<Step, String> {
        let Some(run) = self.census else {
            self.census = Some(self.lab.store.census_start(false, Some(8)).await.unwrap().0);
            return Ok(plain("a census begins".into()));
        };
        let step = self.lab.store.census_step(run).await.ok();
        self.census = step.as_ref().filter(|step| !step.done).map(|_| run);
        let findings = step.map(|step| step.findings).unwrap_or_default();
        require!(findings.is_empty(), "the census found {findings:?}");
        Ok(("a step of the census".into(), Claims { changes_no_job: true, ..Claims::default() }))
    }

    /// Time passes, and upkeep does all that is then due.
    async fn keep_up_after(&mut self, ms: i64) -> Verdict {
        self.lab.jump(ms).await;
        self.writes += 1;
        for _ in 0..MAX_UPKEEP_STEPS {
            let step = self.upkeep().await?;
            self.audit(step).await?;
            if self.duty == 0 {
                return Ok(());
            }
        }
        Err("upkeep never rests".into())
    }

    async fn see_doctor(&self) -> Verdict {
        let diagnosis = self.lab.store.doctor(false, |_, _| ()).await.unwrap();
        require!(diagnosis.consistent, "doctor found {:?}", diagnosis.findings);
        Ok(())
    }

    /// After the drain, a pool's workers leave and its jobs expire. It must then go, with the books in balance.
    pub async fn delete_pool(&mut self) -> Verdict {
        if self.is_upgrading {
            return Ok(());
        }
        self.lab.store.set_pool(POOLS[1], &change(json!({"retention_ms": 0})), &by()).await.unwrap();
        let mut outcome = Ok(false);
        for _ in 0..40 {
            self.keep_up_after(500).await?;
            outcome = self.lab.store.delete_pool(POOLS[1], &by()).await;
            self.audit(plain(format!("deleting a pool: {outcome:?}"))).await?;
            if outcome.is_ok() {
                return self.see_doctor().await;
            }
        }
        Err(format!("an empty pool stays: {outcome:?}"))
    }

    /// The faults stop, and every job must end.
    pub async fn drain(&mut self) -> Verdict {
        self.lift_everything().await;
        self.lift_quotas(self.is_winding_down).await;
        self.cancel_retried_assaults().await;
        self.delete_schedules().await;
        self.auditor.fairness = None;
        self.workers.clear();
        for pool in POOLS {
            self.hire(pool, &["work", "other", "rare"], 9).await;
        }
        self.audit(plain("the faults stop".into())).await?;
        for _ in 0..400 {
            let store = &self.auditor.store;
            if store.live_jobs() == 0
                && store.records("batch:").all(|(_, batch)| !batch["finished_ms"].is_nil())
            {
                return self.see_doctor().await;
            }
            for at in 0..self.workers.len() {
                let step = self.take_turn(at, true).await;
                self.audit(step).await?;
            }
            self.keep_up_after(250).await?;
        }
        let left = all_jobs(&self.lab.store, &JobFilter::default()).await;
        let first = left.iter().find(|job| job.finished_at.is_none());
        Err(format!("{} job(s) never drained, such as {first:?}", self.auditor.store.live_jobs()))
    }

    pub fn digest(&self) -> u64 {
        self.digest.finish()
    }

    pub fn last_steps(&self) -> String {
        Vec::from(self.history.clone()).join("\n")
    }
}
