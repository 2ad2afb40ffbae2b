//! Metrics, alerts and Grafana's queries, on Prometheus's own programs.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::fleet::{start_scheduler, start_worker};
use crate::support::process::run;
use crate::support::prometheus::Prometheus;
use crate::support::*;

// Users' alerts and dashboards query these names, so none may change.
const GAUGES: &str = "
    jobs queue_depth oldest_wait_seconds starvation_seconds workers slots utilization_ratio demand_slots
    desired_workers scaling_fails paused fairness_index contending_tenants stuck_jobs unserved_jobs
    resource_capacity resource_used held_slots reserved omitted_pools omitted_tasks plan_outstanding_cost
    tenant_running_jobs tenant_queued_jobs tenant_oldest_wait_seconds tenant_received_slots tenant_owed_slots
    tenant_stored_bytes damaged_records troubled_schedules cell_up cell_tenants moving_tenants forwarding_jobs redis_memory_used_bytes redis_memory_max_bytes";
const COUNTERS: &str = "
    starts_total occupied_seconds_total wasted_seconds_total held_seconds_total copies_total copies_won_total
    lost_leases_total stale_results_total retries_total repeated_hand_backs_total admitted_cost_total
    rejected_cost_total warned_cost_total attempts_total finished_jobs_total lent_reservations_total schedule_ticks_total
    tenant_starts_total tenant_occupied_seconds_total tenant_admitted_cost_total tenant_rejected_cost_total
    tenant_slo_starts_total tenant_slo_met_total plan_slo_starts_total plan_slo_met_total task_attempts_total";
const HISTOGRAMS: &str =
    "wait_seconds runtime_seconds slowdown cancellation_seconds task_wait_seconds task_runtime_seconds";

async fn assert_promtool_passes(fleet: &Fleet) {
    if has_program("promtool") {
        let file = fleet.file("metrics");
        std::fs::write(&file, fleet.api.get("/metrics").await.text).unwrap();
        let ran = run("sh", &["-c", "promtool check metrics <\"$0\"", file.to_str().unwrap()]).await;
        assert!(ran.ok, "{ran:?}");
    }
}

async fn scrape(api: &Api) -> BTreeMap<String, f64> {
    let text = api.get("/metrics").await.text;
    let samples =
        text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples
        .map(|(series, value)| (series.replace(r#"pool="default""#, "")[9..].into(), value.parse().unwrap()))
        .collect()
}

#[tokio::test]
async fn two_schedulers_give_the_same_exact_counts_and_promtool_passes_them() {
    let fleet = Fleet::start().await.with_lease(1000).await;
    let (_second, other) = start_scheduler(&fleet.redis.url, &[]).await;
    let plan = json!({"slo_wait_ms": 600_000, "max_queued": 20});
    fleet.store.set_plan("default", &change(plan), &by()).await.unwrap();
    fleet.store.submit_many(vec![job(json!({"task": "noop", "tenant": "o'brien"})); 25]).await;
    fleet.submit(json!({"task": "fail", "backoff_ms": 0, "cost": 7})).await;
    let long = fleet.submit(json!({"task": "sleep", "payload": {"ms": 600_000}})).await;
    for attempts in 1..=4 {
        let mut worker = fleet.worker(&["--drain", "0s"]).await;
        eventually!(fleet.job(long).await.attempts.len() == attempts && fleet.counts().await.live() == 1);
        worker.signal(if attempts == 4 {
            rustix::process::Signal::KILL
        } else {
            rustix::process::Signal::TERM
        });
        worker.exit().await;
    }
    let _worker = fleet.worker(&[]).await;
    eventually!(fleet.job(long).await.attempts.len() == 5);
    fleet.store.cancel(&all(), long).await.unwrap();
    fleet.ended(long).await;

    for metrics in [scrape(&fleet.api).await, scrape(&other).await] {
        for (series, value) in [
            ("starts_total{}", 28),
            ("wait_seconds_bucket{,le=\"+Inf\"}", 28),
            ("runtime_seconds_count{}", 23),
            ("slowdown_count{}", 20),
            ("cancellation_seconds_count{}", 1),
            ("attempts_total{,outcome=\"handed_back\"}", 3),
            ("finished_jobs_total{,state=\"failed\"}", 1),
            ("retries_total{}", 2),
            ("task_attempts_total{,task=\"fail\",outcome=\"failed\"}", 3),
            ("task_attempts_total{,task=\"noop\",outcome=\"succeeded\"}", 20),
            ("task_attempts_total{,task=\"sleep\",outcome=\"lost\"}", 1),
            ("task_attempts_total{,task=\"echo\",outcome=\"failed\"}", 0),
            ("task_wait_seconds_count{,task=\"sleep\"}", 5),
            ("task_runtime_seconds_count{,task=\"noop\"}", 20),
            ("lost_leases_total{}", 1),
            ("repeated_hand_backs_total{}", 1),
            ("admitted_cost_total{}", 28),
            ("rejected_cost_total{}", 5),
            ("tenant_slo_met_total{,tenant=\"o'brien\"}", 20),
            ("plan_slo_met_total{plan=\"default\"}", 28),
        ] {
            assert_eq!(metrics.get(series), Some(&f64::from(value)), "{series}");
        }
    }
    assert_promtool_passes(&fleet).await;
}

#[tokio::test]
async fn names_types_and_bucket_bounds_are_the_released_ones() {
    let fleet = Fleet::start().await;
    let _worker = fleet.worker(&["--resource", "gpu=1"]).await;
    fleet.store.set_plan("default", &change(json!({})), &by()).await.unwrap();
    fleet.submit(json!({"task": "sleep", "payload": {"ms": 600_000}})).await;
    eventually!(fleet.counts().await.running == 1);
    eventually!(fleet.api.get("/metrics").await.text.contains("evenhand_tenant_stored_bytes{"));
    let answer = fleet.api.request("GET", "/metrics").send().await.unwrap();
    assert_eq!(answer.headers()["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    let text = answer.text().await.unwrap();

    let (mut types, mut names) = (BTreeSet::new(), BTreeSet::new());
    for (kind, metrics, suffixes) in [
        ("gauge", GAUGES, &[""][..]),
        ("counter", COUNTERS, &[""]),
        ("histogram", HISTOGRAMS, &["_bucket", "_sum", "_count"]),
    ] {
        for name in metrics.split_whitespace() {
            types.insert(format!("# TYPE evenhand_{name} {kind}"));
            names.extend(suffixes.iter().map(|suffix| format!("evenhand_{name}{suffix}")));
        }
    }
    assert_eq!(types, text.lines().filter(|line| line.starts_with("# TYPE")).map(String::from).collect());
    let samples = text.lines().filter(|line| !line.starts_with('#'));
    assert_eq!(names, samples.map(|line| line.split(['{', ' ']).next().unwrap().to_owned()).collect());

    for name in HISTOGRAMS.split_whitespace() {
        let task = if name.starts_with("task") { "task=\"sleep\"," } else { "" };
        let start = format!("evenhand_{name}_bucket{{pool=\"default\",{task}le=\"");
        let bounds = text.lines().filter_map(|line| line.strip_prefix(&start)?.split('"').next());
        let released = match name {
            "slowdown" => "1 1.5 2 3 5 10 30 100 1000 +Inf",
            _ => "0.01 0.05 0.1 0.25 0.5 1 2.5 5 15 60 300 900 3600 14400 +Inf",
        };
        assert_eq!(bounds.collect::<Vec<_>>().join(" "), released, "{name}");
    }
    assert_promtool_passes(&fleet).await;
}

#[tokio::test]
async fn series_stay_bounded_however_many_tenants_pools_plans_and_tasks() {
    let fleet = Fleet::start().await;
    for number in 0..110 {
        fleet.store.set_plan(&format!("plan-{number}"), &change(json!({})), &by()).await.unwrap();
        fleet.store.set_pool(&format!("pool-{}", number % 25), &change(json!({})), &by()).await.unwrap();
    }
    let jobs = (0..8000)
        .map(|number| NewJob::new("work").tenant(format!("t{number}")).pool(format!("pool-{}", number % 25)));
    fleet.store.submit_many(jobs).await;
    for pool in (0..25).map(|number| format!("pool-{number}")) {
        let tasks = (0..100).map(|number| format!("task-{number}")).collect();
        let (id, name, slots) = (pool.clone(), pool.clone(), 1);
        fleet
            .store
            .register(&internal::Registration { id, name, pool, tasks, slots, ..Default::default() })
            .await
            .unwrap();
    }
    let metrics = scrape(&fleet.api).await;
    assert_eq!(metrics["omitted_tasks"], 20.0 * 85.0);
    assert!((7000..8000).contains(&metrics.len()) && metrics["omitted_pools"] == 6.0, "{}", metrics.len());
}

#[tokio::test]
async fn every_alert_is_tested_and_has_a_runbook_entry() {
    let read = |path: &str| std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
    let (rules, cases, docs) =
        (read("deploy/prometheus/alerts.yml"), read("tests/fixtures/alerts.yml"), read("docs/monitoring.md"));
    for line in rules.lines().map(str::trim) {
        assert!(line.strip_prefix("- alert: ").is_none_or(|name| cases.contains(name)), "{line}");
        let heading = line
            .split_once("monitoring.md#")
            .map(|(_, anchor)| format!("### {}\n", anchor.replace('-', " ")));
        assert!(
            heading.is_none_or(|heading| docs.to_lowercase().replace('-', " ").contains(&heading)),
            "{line}"
        );
    }
    if has_program("promtool") {
        let ran = run("promtool", &["test", "rules", &format!("{ROOT}/tests/fixtures/alerts.yml")]).await;
        assert!(ran.ok, "{}{}", ran.out, ran.err);
    }
}

#[tokio::test]
async fn every_grafana_query_has_data_from_a_prometheus_that_scrapes_the_demo() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["dev", "--demo", "--listen", "127.0.0.1:0", "--data", folder.path().to_str().unwrap()];
    let demo = Process::start(process::EVENHAND, &flags);
    let api = Api::new(demo.word_after("listening on ").await);
    let Some(prometheus) = Prometheus::scraping(&api).await else { return };
    let has_data = async |query: &str| {
        let query = query.replace("$cell", "").replace("$pool", "default").replace("$__rate_interval", "5m");
        !prometheus.series(&query).await.is_empty()
    };
    // The demo has no quota, and deploys nothing.
    api.send("PATCH", "/v1/quotas/mail", json!({"rates": {"requests": {"per_second": 9, "burst": 9}}})).await;
    let redis_url = demo.word_after("Redis is at ").await;
    let _deployed = start_worker(&redis_url, &["--app-version", "v2", "--exec", "mail=exit 65"]).await;
    api.submit(json!({"task": "mail", "quota": "mail"})).await;
    // The demo cancels nothing by itself.
    eventually!(has_data("evenhand_slots").await);
    let id = api.submit(json!({"task": "sleep", "payload": {"ms": 600_000}})).await;
    eventually!(api.get(&format!("/v1/jobs/{id}")).await.json["state"] == "running");
    api.post(&format!("/v1/jobs/{id}/cancel"), "").await;

    let mut queries = Vec::new();
    for file in std::fs::read_dir(format!("{ROOT}/deploy/grafana/dashboards")).unwrap() {
        let dashboard: Value = serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        let targets = dashboard["panels"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|panel| panel["targets"].as_array().unwrap());
        queries.extend(targets.map(|target| target["expr"].as_str().unwrap().to_owned()));
    }
    assert!(queries.len() > 20);
    for query in queries {
        println!("{query}");
        eventually!(has_data(&query).await);
    }
}
