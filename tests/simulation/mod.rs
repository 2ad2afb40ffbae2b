//! A seeded simulation of the whole life cycle, on the real Lua, with an audit after every step.
//!
//! `SIM_STEPS` sets how many steps to take in all, and `SIM_SEED` the first seed. A failure names
//! its seed, which replays exactly.

mod auditor;
mod batching;
mod books;
mod failures;
mod fairness;
mod gates;
mod handoffs;
mod hostile;
mod isolation;
mod moves;
mod operators;
mod placement;
mod producers;
mod schedules;
mod snapshot;
mod waiting;
mod workers;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use evenhand_scheduler::internal::Bundle;

use self::snapshot::Snapshot;
use self::world::{World, has_two_cells};
use crate::support::{Lab, connect, json, number_from_env};

const STEPS_A_SEED: u64 = 2500;

/// Fails the audit, with a message, unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
use require;

type Verdict = Result<(), String>;

fn steps_of(seed: u64) -> u64 {
    if hostile::size(seed).is_some() { hostile::STEPS } else { STEPS_A_SEED }
}

/// Gives a digest of all that happened, or what the auditor objected to. One seed in four has two cells.
async fn run(seed: u64, steps: u64, bundle: Bundle) -> Result<u64, String> {
    play(seed, steps, bundle, true).await
}

/// The same. Unless it `may_wait`, a seed of one cell has no waits or schedules, and so more of all else.
async fn play(seed: u64, steps: u64, bundle: Bundle, may_wait: bool) -> Result<u64, String> {
    if has_two_cells(seed) {
        return moves::run(seed, steps, bundle)
            .await
            .map_err(|objection| format!("SIM_SEED={seed}: {objection}"));
    }
    let mut world = World::new(seed, bundle).await;
    world.has_waits &= may_wait;
    let mut play = async || {
        for _ in 0..steps.min(steps_of(seed)) {
            world.step().await?;
        }
        world.drain().await?;
        world.delete_pool().await
    };
    match play().await {
        Ok(()) => Ok(world.digest()),
        Err(objection) => Err(format!("SIM_SEED={seed}: {objection}\n{}", world.last_steps())),
    }
}

#[test]
fn every_step_passes_the_audit_and_everything_drains() {
    let (first, steps) =
        (number_from_env("SIM_SEED", 0), number_from_env("SIM_STEPS", 11 * STEPS_A_SEED + hostile::STEPS));
    let (next, mut end, mut planned) = (AtomicU64::new(first), first, 0);
    while planned < steps {
        (planned, end) = (planned + steps_of(end), end + 1);
    }
    let take_seeds = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| *seed < end) {
            // Its own, so that no task that an earlier seed has left takes time from it.
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let play = AssertUnwindSafe(|| runtime.block_on(run(seed, STEPS_A_SEED, Bundle::stepped())));
            if let Err(objection) = catch_unwind(play).unwrap_or(Err(format!("SIM_SEED={seed} panicked"))) {
                next.store(end, Relaxed);
                panic!("{objection}");
            }
        }
    };
    std::thread::scope(|threads| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            threads.spawn(take_seeds);
        }
    });
}

#[tokio::test]
async fn a_seed_replays_exactly() {
    let digest = async |seed| run(seed, 1000, Bundle::stepped()).await.unwrap();
    assert_eq!(digest(7).await, digest(7).await);
    assert_eq!(digest(9).await, digest(9).await);
    assert_ne!(digest(7).await, digest(5).await);
}

#[tokio::test]
async fn records_that_are_kept_decoded_between_calls_change_nothing() {
    let forgetful = || Bundle::stepped().patched("store.recent", "record.packed == packed", "false");
    for seed in [0, 1, 3] {
        assert_eq!(run(seed, 1000, Bundle::stepped()).await, run(seed, 1000, forgetful()).await);
    }
}

/// What the auditor says of a library with one line broken.
async fn objection_to(module: &str, old: &str, new: &str) -> String {
    let needs_waits = ["batching.parents", "commands.schedule_fire"].contains(&module);
    // Where few seeds show a fault, the search begins at one that does.
    let first = match module {
        "batching.copies" => 35,
        "placement.kept_room" => 25,
        "dispatch.handoff" => 10,
        _ => 0,
    };
    for seed in (first..128).chain(0..first).filter(|seed| {
        if module.starts_with("format1") {
            seed % 5 == 4
        } else if module.starts_with("commands.move") {
            has_two_cells(*seed)
        } else if needs_waits {
            world::has_waits(*seed)
        } else if module.starts_with("batching") && module != "batching.gangs" {
            seed % 4 == 3
        } else {
            seed % 4 == 1 || !(module.starts_with("placement") || module == "batching.gangs")
        }
    }) {
        let steps = if module == "dispatch.handoff" { producers::LULL.end } else { STEPS_A_SEED };
        if let Err(objection) =
            play(seed, steps, Bundle::stepped().patched(module, old, new), needs_waits).await
        {
            println!("seed {seed} has caught it");
            return objection;
        }
    }
    panic!("the simulation passed with `{old}` broken");
}

#[tokio::test]
async fn a_broken_fence_is_caught() {
    let objection =
        objection_to("lifecycle.attempts", " and job.token == token and job.worker == worker", "").await;
    assert!(objection.contains("stale"), "{objection}");
}

#[tokio::test]
async fn a_slot_that_is_not_released_is_caught() {
    let objection = objection_to("lifecycle.lifecycle", "workers.count(call, job, -1, 0)", "").await;
    assert!(objection.contains("held"), "{objection}");
}

#[tokio::test]
async fn a_missing_lift_is_caught() {
    let lift = "share.clock = math.max(share.clock, share.pool.clock - holding(share, slots))";
    let objection = objection_to("queue.fairness", lift, "").await;
    assert!(objection.contains("bound"), "{objection}");
}

#[tokio::test]
async fn a_hand_off_that_jumps_the_line_is_caught() {
    let objection = objection_to("dispatch.handoff", "not has_rivals(pool, worker) and ", "").await;
    assert!(objection.contains("handed off past"), "{objection}");
}

#[tokio::test]
async fn a_confirmed_hand_off_that_lapses_is_caught() {
    let objection = objection_to("dispatch.handoff", "worker and worker.heard >= job.token", "false").await;
    assert!(objection.contains("had confirmed"), "{objection}");
}

#[tokio::test]
async fn an_upgrade_that_drops_a_counter_is_caught() {
    let objection = objection_to("format1.records", "'capacity slots held ", "'capacity slots ").await;
    assert!(objection.contains("held"), "{objection}");
}

#[tokio::test]
async fn backfill_that_ignores_the_reservation_is_caught() {
    let objection =
        objection_to("placement.rooms", "    elseif reserved then", "    elseif false then").await;
    assert!(objection.contains("delays the reservation"), "{objection}");
}

#[tokio::test]
async fn a_gang_that_runs_on_without_a_member_is_caught() {
    let objection = objection_to("batching.gangs", "attempts.stop(call, member, 'gang')", "").await;
    assert!(objection.contains("without the rest"), "{objection}");
}

/// Few seeds come to two floors that want the same slots, so this sets that up.
#[tokio::test]
async fn preemption_below_a_floor_is_caught() {
    let verdict = async |bundle| {
        let mut lab = Lab::with(bundle).await;
        let (mut worker, mut connection) = (lab.worker(3).await, connect(&lab.url).await.unwrap());
        for tenant in ["first", "second"] {
            lab.set_tenant(tenant, json!({"floor": 3})).await;
            lab.submit_many(3, json!({"tenant": tenant, "preemptible": true})).await;
            worker.claim().await;
        }
        let before = Snapshot::take(&mut connection, lab.now).await;
        lab.pass(1000).await;
        placement::check(&before, &Snapshot::take(&mut connection, lab.now).await)
    };
    let broken =
        Bundle::stepped().patched("placement.victims", "score_after <= fairness.FLOOR_SCORE or ", "");
    assert_eq!(verdict(Bundle::stepped()).await, Ok(()));
    assert!(verdict(broken).await.unwrap_err().contains("below its floor"));
}

#[tokio::test]
async fn a_copy_that_is_not_dismissed_is_caught() {
    let objection =
        objection_to("batching.copies", "  if copy then\n    attempts", "  if false then\n    attempts")
            .await;
    assert!(objection.contains("outlived"), "{objection}");
}

#[tokio::test]
async fn a_round_that_begins_early_is_caught() {
    let objection =
        objection_to("batching.splits", "done == job.options.parts and has_next", "done > 0 and has_next")
            .await;
    // Which shows first depends on whether another part is running at the time.
    assert!(objection.contains("skipped a round") || objection.contains("report ended job"), "{objection}");
}

#[tokio::test]
async fn a_parcel_that_is_not_kept_until_its_delivery_is_caught() {
    let objection =
        objection_to("commands.move_out", " and stored.number ~= request.delivered", " and false").await;
    assert!(objection.contains("never arrived"), "{objection}");
}

#[tokio::test]
async fn a_slot_left_idle_behind_jobs_that_cannot_start_is_caught() {
    let objection = objection_to(
        "placement.round",
        "if plan.work <= 0 then",
        "if plan.waste > 0 then return false end if false then",
    )
    .await;
    assert!(objection.contains("left idle"), "{objection}");
}

#[tokio::test]
async fn a_reservation_that_never_lends_its_room_is_caught() {
    let objection = objection_to("placement.kept_room", "if patience.excess <= 0 or", "if true or").await;
    assert!(objection.contains("more than its fair share"), "{objection}");
}

#[tokio::test]
async fn bytes_that_are_charged_to_nobody_are_caught() {
    let objection = objection_to("lifecycle.weighing", "add(call, job, LOGS, logs - old_logs)", "").await;
    assert!(objection.contains("/logs has 0 bytes"), "{objection}");
}

#[tokio::test]
async fn timers_that_do_not_take_turns_are_caught() {
    let objection = objection_to("state.timetable", "math.ceil(count / 4)", "1").await;
    assert!(objection.contains("passed over"), "{objection}");
}

#[tokio::test]
async fn a_permit_that_is_not_passed_on_is_caught() {
    let objection =
        objection_to("gates.permits", "gate.place ~= 'apart' and may_have_lines(share)", "false").await;
    assert!(objection.contains("waits for a free permit"), "{objection}");
}

#[tokio::test]
async fn a_start_that_takes_nothing_of_its_quota_is_caught() {
    let objection = objection_to("gates.passes", "supplies.take(supply, passes.uses(job), 1)", "").await;
    assert!(objection.contains("past its quota's rate"), "{objection}");
}

#[tokio::test]
async fn a_parent_that_is_not_woken_is_caught() {
    let objection = objection_to("batching.parents", "if trail.unended <= 0 then", "if false then").await;
    assert!(objection.contains("waits for no child"), "{objection}");
}

#[tokio::test]
async fn a_result_that_is_not_kept_for_its_parent_is_caught() {
    let objection = objection_to("batching.parents", "return parent ~= nil and", "return false and").await;
    assert!(objection.contains("is left to retention"), "{objection}");
}

#[tokio::test]
async fn a_tick_that_is_not_marked_as_fired_is_caught() {
    let objection =
        objection_to("commands.schedule_fire", "left == 0 and order.upto_ms or", "order.upto_ms - 1500 or")
            .await;
    assert!(objection.contains("tick"), "{objection}");
}

#[tokio::test]
async fn a_retried_job_that_stays_in_its_group_is_caught() {
    let objection = objection_to("lifecycle.failures", "record.count - 1", "record.count").await;
    assert!(objection.contains("groups of failures") || objection.contains("miscounts"), "{objection}");
}

/// In this seed a tenant has more misfits than a round can look at, and plain jobs besides.
#[tokio::test]
async fn a_sweep_that_never_ends_is_caught() {
    let endless = Bundle::stepped().patched("placement.sweep", "(ranks[kind] or 0) < size", "true");
    let objection = run(103, STEPS_A_SEED, endless).await.unwrap_err();
    assert!(objection.contains("never rests"), "{objection}");
}
