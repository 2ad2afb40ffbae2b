//! What operators do: change settings, quarantine, pause and purge.

use super::world::{POOLS, Step, TENANTS, World, plain};
use crate::support::*;

const TASKS: [&str; 2] = ["work", "other"];

/// Each setting, and the values besides `null` that it is given.
fn limits() -> Value {
    json!({
        "weight": [0.5, 4], "floor": [1, 3], "lend_floor": [false], "limit": [0, 1, 2], "max_queued": [3, 8],
        "start_rate": [{"per_second": 4, "burst": 2}], "submit_rate": [{"per_second": 10, "burst": 8}],
        "max_queued_bytes": [1500], "max_batch_size": [4], "enforcement": ["warn"], "slo_wait_ms": [100],
        "pools": [["default"]], "tasks": [["work"]], "min_cost": [{"work": 2}], "max_timeout_ms": [500], "cost_unit_ms": [50], "batch_order": ["share", "finish", "performance"], "batch_alpha": [0.5], "floor_resources": [{"cpu": 2}], "limit_resources": [{"cpu": 2}, {"gpu": 1}],
    })
}

fn pool_settings() -> Value {
    json!({"fairness": ["starts", "fifo"], "horizon_ms": [0, 500], "headroom": [1, 0.3], "headroom_return_ms": [600], "paused": [true], "floor_return_ms": [600]})
}

fn quota_settings() -> Value {
    let rates =
        [(2, 3), (20, 12)].map(|(rate, burst)| json!({"tokens": {"per_second": rate, "burst": burst}}));
    json!({"rates": rates, "concurrency": [1, 4], "max_pause_ms": [0, 500]})
}

fn reset(settings: &Value) -> Value {
    settings.as_object().unwrap().keys().map(|name| (name.clone(), Value::Null)).collect()
}

impl World {
    /// Sets one of the settings, and takes a few others back.
    fn patch(&mut self, settings: Value) -> Value {
        let (names, mut patch) = (settings.as_object().unwrap().keys().collect::<Vec<_>>(), json!({}));
        for _ in 0..4 {
            patch[self.pick(&names)] = Value::Null;
        }
        let name = self.pick(&names);
        patch[name] = self.pick(settings[name].as_array().unwrap());
        patch
    }

    pub async fn operate(&mut self) -> Step {
        let (store, tenant, pool, on) =
            (self.lab.store.clone(), self.pick(&TENANTS), self.pick(&POOLS), self.one_in(3));
        let (kind, mut patch) = (self.random.u32(..21), self.patch(limits()));
        let outcome = match kind {
            0..6 => {
                patch["plan"] = self.pick(&[Value::Null, json!("gold")]);
                store.set_tenant(tenant, &change(patch.clone()), &by()).await.map(drop)
            }
            6..9 => {
                patch["budget"] = self.pick(&[Value::Null, json!(20)]);
                (patch["breaker_failures"], patch["breaker_after_ms"], patch["breaker_cooldown_ms"]) =
                    (json!(2), json!(0), json!(300));
                store.set_plan(self.pick(&["default", "gold"]), &change(patch.clone()), &by()).await.map(drop)
            }
            9..12 => {
                patch = self.patch(pool_settings());
                store.set_pool(pool, &change(patch.clone()), &by()).await.map(drop)
            }
            12 if self.has_gates && self.random.bool() => {
                patch = self.patch(quota_settings());
                store.set_quota(self.pick(&["shared", "own"]), &change(patch.clone()), &by()).await.map(drop)
            }
            12 => store
                .set_cell(&change(json!({"max_outstanding_cost": on.then_some(30)})), &by())
                .await
                .map(drop),
            13..17 if on => store.quarantine(tenant, self.random.bool(), &by()).await.map(drop),
            13..17 => store.release(tenant, &by()).await.and(self.dismiss_group(tenant).await),
            17..19 => store.set_task_paused(pool, self.pick(&TASKS), on, &by()).await,
            19 => {
                let (from, to) = (self.lab.time(400), self.lab.time(self.random.i64(500..2000)));
                let booking =
                    json!({"tenant": tenant, "from": from, "to": to, "slots": 2, "resources": {"cpu": 1}});
                store
                    .book_as(self.mint(), pool, &serde_json::from_value(booking).unwrap(), &by())
                    .await
                    .map(drop)
            }
            _ => store.purge(tenant, &by()).await.map(drop),
        };
        assert!(
            outcome
                .as_ref()
                .err()
                .is_none_or(|error| ["not_found", "conflict", "moved"].iter().any(|code| error.is(code))),
            "{outcome:?}"
        );
        plain(format!("operation {kind} on {tenant} or {pool}, with {on} or {patch}: {outcome:?}"))
    }

    /// Makes the quotas ample. With one cell they keep limits, which the last jobs must get through; with two, nothing
    /// divides them any more.
    pub async fn lift_quotas(&mut self, wholly: bool) {
        let ample = json!({"rates": {"tokens": {"per_second": 50, "burst": 50}}, "concurrency": 8});
        let ample = if wholly { reset(&ample) } else { ample };
        for name in
            ["shared", "own"].into_iter().filter(|_| self.has_gates && self.lab.store.cell_name() == "main")
        {
            self.lab.store.set_quota(name, &change(ample.clone()), &by()).await.unwrap();
        }
    }

    /// Takes away every limit and hold. A tenant that is being purged refuses, and needs neither.
    pub async fn lift_everything(&mut self) {
        let store = &self.lab.store;
        for tenant in TENANTS {
            let _ = store.set_tenant(tenant, &change(reset(&limits())), &by()).await;
            let _ = store.release(tenant, &by()).await;
        }
        for plan in ["default", "gold"].into_iter().filter(|_| store.cell_name() == "main") {
            store.set_plan(plan, &change(reset(&limits())), &by()).await.unwrap();
        }
        for pool in POOLS {
            store.set_pool(pool, &change(reset(&pool_settings())), &by()).await.unwrap();
            for task in TASKS {
                store.set_task_paused(pool, task, false, &by()).await.unwrap();
            }
        }
    }
}
