//! A bad deploy, from the alert to the retry, with a real app, Prometheus and browser.

use super::outline;
use crate::interfaces::dashboard::signed_in;
use crate::interfaces::roles::secured;
use crate::support::prometheus::Prometheus;
use crate::support::*;

const TENANTS: usize = 200;

/// Of each thousand jobs, twenty meet a fault. Most are of a task that the deploy leaves alone.
fn order(number: usize) -> NewJob {
    let (task, fault) = match number % 1000 {
        0..12 => ("invoice", "key"),
        12..17 => ("invoice", "connection"),
        17..20 => ("charge", "card"),
        20..40 => ("invoice", ""),
        40..50 => ("charge", ""),
        _ => ("noop", ""),
    };
    let tenant = format!("shop-{}", (number + 7 * (number / 1000)) % TENANTS);
    job(json!({"task": task, "tenant": tenant, "payload": {"order": number, "fault": fault}}))
}

#[tokio::test]
async fn a_bad_deploy_fires_the_alerts_shows_as_three_groups_and_one_is_retried_with_two_clicks() {
    let (fleet, admin) = secured().await;
    let (Some(python), Some(prometheus)) = (python(), Prometheus::scraping(&admin).await) else { return };
    let folder = fleet.file("").display().to_string();
    let app = format!(
        "cd '{folder}' && PYTHONPATH='{ROOT}/sdk/python/src:{ROOT}/tests/fixtures' exec '{python}' -B -m evenhand shop:app"
    );
    let deploy = async |version| {
        fleet.worker(&["--app", &app, "--slots", "64", "--app-version", version, "--name", "app-1"]).await
    };
    let mut good = deploy("v41").await;
    eventually!(!prometheus.series(r#"evenhand_task_attempts_total{task="charge"}"#).await.is_empty());
    good.signal(rustix::process::Signal::TERM);
    good.exit().await;
    assert!(prometheus.firing("EvenhandTaskFailing").await.is_empty());

    std::fs::write(fleet.file("broken"), "").unwrap();
    let _bad = deploy("v42").await;
    assert!(fleet.store.submit_many((0..100_000).map(order)).await.iter().all(Result::is_ok));
    for left in (0..10).rev() {
        eventually!(fleet.counts().await.live() <= 10_000 * left);
    }
    assert_eq!((fleet.counts().await.failed, fleet.counts().await.succeeded), (2000, 98_000));
    eventually!(prometheus.firing("EvenhandTaskFailing").await.len() == 2);
    eventually!(
        prometheus.firing("EvenhandNewError").await.iter().filter(|alert| alert["version"] == "v42").count()
            == 3
    );

    let issued = admin.post("/v1/keys", json!({"role": "operator", "error_messages": true})).await;
    let Some(browser) = signed_in(&admin.with_token(issued.json["token"].as_str().unwrap())).await else {
        return;
    };
    let causes = [
        "1200 KeyError: 'total'",
        "500 ConnectionError: cannot reach * for order *",
        "300 shop.CardDeclined: <b>card<*> of * was declined",
    ];
    let shown = "[...document.querySelectorAll('#failures li')].map((li) => `${li.querySelector('strong').innerText.replace(',', '')} ${li.querySelector('a').innerText}`)";
    assert_eq!(browser.evaluate(shown).await, json!(causes));
    browser.sees("#failures li", "new in v42").await;
    browser.photograph("overview").await;
    browser.click("#failures li a").await;
    browser.sees("#traceback", "in invoice").await;
    browser.sees("main", "app-1").await;
    browser.photograph("group").await;
    tour(&fleet, &browser).await;

    std::fs::remove_file(fleet.file("broken")).unwrap();
    browser.go("/").await;
    browser.click("#failures li summary").await;
    browser.photograph("retry").await;
    browser.click("#failures li details[open] button").await;
    browser.sees("main .notice", "Retried").await;
    eventually!(fleet.counts().await.succeeded == 99_200);
    assert_eq!(outline(&fleet.store, &all()).await, causes[1..]);
    eventually!(browser.evaluate(shown).await == json!(causes[1..]));
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

/// Every other page shows the incident without a fault of its own.
async fn tour(fleet: &Fleet, browser: &browser::Browser) {
    let (store, quota) = (&fleet.store, json!({"rates": {"requests": {"per_second": 0.01, "burst": 1}}}));
    store.set_quota("mail", &change(quota), &by()).await.unwrap();
    store.put_schedule("shop-3", "nightly", &schedule(json!({"cron": "0 3 1 1 *"}))).await.unwrap();
    let stages = json!([{"task": "send-mail", "count": 30, "quota": "mail"}]);
    let batch = store.submit_batch(&batch(json!({"tenant": "shop-3", "stages": stages}))).await.unwrap().id;
    let failed = super::groups(store, &all()).await[0].sample.as_ref().unwrap().id;
    eventually!(fleet.counts().await.queued == 30);
    for (name, path, text) in [
        ("tenant", "/tenants/shop-3", "Why its jobs wait"),
        ("tenants", "/tenants", "shop-1"),
        ("jobs", "/jobs?error_code=handler_error&since=2026-01-05T09:00", "KeyError"),
        ("job", &format!("/jobs/{failed}"), "failed like it"),
        ("trouble", "/trouble", "Failed jobs, by cause"),
        ("batches", "/batches?state=queued", "shop-3"),
        ("batch", &format!("/batches/{batch}"), "send-mail"),
        ("workers", "/workers", "v42"),
        ("quotas", "/quotas", "mail"),
        ("cells", "/cells", "main"),
        ("audit", "/audit", "quota.set"),
    ] {
        browser.go(path).await;
        browser.sees("main", text).await;
        browser.photograph(name).await;
    }
}
