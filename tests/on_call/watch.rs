//! Watch URLs, and pages of other origins.

use axum::response::Html;

use crate::interfaces::roles::{key, secured};
use crate::support::browser::Browser;
use crate::support::fleet::start_scheduler;
use crate::support::process::{SCHEDULER, run};
use crate::support::*;

async fn watch(api: &Api, path: &str, body: &str) -> Api {
    let answer = api.post(&format!("/v1/{path}/watch"), body).await;
    Api::new(answer.json["url"].as_str().unwrap_or_else(|| panic!("{answer:?}")).into())
}

/// The events of a stream that ends.
async fn events(url: &Api) -> Vec<Value> {
    let text = url.get("").await.text;
    text.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
}

/// Serves a blank page, and gives its origin.
async fn other_site() -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(Html("<p>"))).into_future());
    origin
}

#[tokio::test]
async fn a_page_of_another_origin_follows_a_job_through_a_restart_of_the_scheduler() {
    let (origin, stranger, address) =
        (other_site().await, other_site().await, format!("127.0.0.1:{}", redis_server::free_port()));
    let Some(browser) = Browser::open("").await else { return };
    let fleet = Fleet::start().await;
    let start = async || {
        let flags = [
            "--redis-url",
            &fleet.redis.url,
            "--listen",
            &address,
            "--admin-token",
            "secret",
            "--cors-origin",
            &origin,
        ];
        let scheduler = Process::start(SCHEDULER, &flags);
        let api = Api::new(scheduler.word_after("listening on ").await).with_token("secret");
        (scheduler, api)
    };
    let script = r#"for part in 0.25 0.75; do echo "{\"progress\": $part, \"message\": \"at $part\"}" >"$EVENHAND_CONTROL"; until [ -e $part ]; do sleep 0.02; done; done"#;
    let ((scheduler, api), _worker) =
        (start().await, fleet.worker(&["--exec", &fleet.exec("export", script)]).await);
    let url = watch(&api, &format!("jobs/{}", fleet.submit(json!({"task": "export"})).await), "").await.url;
    let follow = format!(
        "void ((window.source = new EventSource({url:?})).onmessage = ({{data}}) => {{
            const {{state, progress}} = JSON.parse(data);
            document.querySelector('p').innerText = `${{state}} ${{progress.fraction}} ${{progress.message}}`;
        }})"
    );
    browser.go(&stranger).await;
    browser.evaluate(&follow).await;
    eventually!(browser.evaluate("source.readyState === EventSource.CLOSED").await == true);
    assert_eq!(browser.text("p").await, "");

    browser.go(&origin).await;
    browser.evaluate(&follow).await;
    browser.sees("p", "running 0.25 at 0.25").await;
    drop(scheduler);
    std::fs::write(fleet.file("0.25"), "").unwrap();
    eventually!(browser.evaluate("source.readyState === EventSource.CONNECTING").await == true);
    let _restarted = start().await;
    browser.sees("p", "running 0.75").await;
    std::fs::write(fleet.file("0.75"), "").unwrap();
    browser.sees("p", "succeeded 1").await;
    eventually!(browser.evaluate("source.readyState === EventSource.CLOSED").await == true);
}

#[tokio::test]
async fn a_url_shows_no_data_opens_nothing_else_and_ends_when_altered_expired_or_revoked() {
    let (fleet, admin) = secured().await;
    let (tenant, _worker) =
        (key(&admin, "tenant", "acme").await, fleet.worker(&["--exec", "leak=cat >&2; exit 65"]).await);
    let id = tenant
        .submit(json!({"task": "leak", "payload": "top secret", "metadata": {"a": "top secret"}}))
        .await;
    let (url, path) = (watch(&tenant, &format!("jobs/{id}"), "").await, format!("jobs/{id}"));
    let last = json!({"id": id, "state": "failed", "done": true, "progress": {"fraction": 0.0, "message": ""}, "error_code": "exit_status"});
    assert_eq!(events(&url).await.last(), Some(&last));
    let batch =
        tenant.post("/v1/batches", json!({"stages": [{"task": "echo", "count": 4}]})).await.json["id"].take();
    let printed = tenant.cli(&["batch", "watch", batch.as_str().unwrap(), "--expires-in", "1h"]).await.out;
    let last = events(&Api::new(printed.trim().into())).await.pop().unwrap();
    assert_eq!(
        (&last["progress"], &last["counts"]["succeeded"]),
        (&json!({"fraction": 1.0, "message": "4 of 4"}), &json!(4))
    );

    let token = url.url.rsplit('/').next().unwrap();
    for at in 0..token.len() {
        let altered =
            format!("{}{}{}", &token[..at], if &token[at..=at] == "1" { 2 } else { 1 }, &token[at + 1..]);
        assert_eq!(fleet.api.get(&format!("/watch/{altered}")).await.status, 401, "{altered}");
    }
    assert_eq!(fleet.api.with_token(token).get(&format!("/v1/{path}")).await.status, 401);
    let as_cookie = fleet.api.request("GET", "/jobs").header("cookie", format!("evenhand_session={token}"));
    assert_eq!(Api::try_send(as_cookie).await.unwrap().status, 401);

    let waiting = format!("jobs/{}", tenant.submit(json!({"task": "unknown"})).await);
    let brief = watch(&tenant, &waiting, r#"{"expires_in_ms": 700}"#).await;
    brief.get("").await;
    assert_eq!(brief.get("").await.json["detail"], "the watch URL has expired");
    assert_eq!(tenant.post(&format!("/v1/{path}/watch"), r#"{"expires_in_ms": 86400001}"#).await.status, 422);

    let lasting = watch(&tenant, &waiting, "").await;
    let mut open = Vec::new();
    for _ in 0..32 {
        open.push(lasting.request("GET", "").send().await.unwrap().error_for_status().unwrap());
    }
    let refused = lasting.get("").await.text;
    assert!(
        refused.contains("32 streams") && refused.contains("retry") && !refused.contains("queued"),
        "{refused}"
    );
    fleet.store.revoke_key(&tenant.token.unwrap()[4..20], &by()).await.unwrap();
    assert!(open.remove(0).text().await.unwrap().contains("queued"));
    assert_eq!(url.get("").await.status, 401);
}

#[tokio::test]
async fn only_the_named_origins_get_the_api_and_none_gets_the_dashboard_or_an_open_scheduler() {
    let fleet = Fleet::on(RedisServer::start(&[]).await, &["--cors-origin", "*"]).await;
    let flags = [
        "--cors-origin",
        "HTTPS://App.example:443/",
        "--admin-token",
        "secret",
        "--public-url",
        "https://example.com/queue/",
    ];
    let (_scheduler, closed) = start_scheduler(&fleet.redis.url, &flags).await;
    for (api, origin, method, path, is_allowed) in [
        (&closed, "https://app.example", "OPTIONS", "/v1/jobs", true),
        (&closed, "https://app.example", "GET", "/v1/jobs", true),
        (&closed, "https://app.example", "GET", "/jobs", false),
        (&closed, "https://app.example.org", "GET", "/v1/jobs", false),
        (&fleet.api, "https://app.example", "GET", "/watch/x", true),
        (&fleet.api, "https://app.example", "OPTIONS", "/v1/jobs", false),
    ] {
        let answer = Api::try_send(api.request(method, path).header("origin", origin)).await.unwrap();
        assert_eq!(
            answer.headers.contains_key("access-control-allow-origin"),
            is_allowed,
            "{method} {path} from {origin}"
        );
    }
    let foreign = fleet
        .api
        .request("POST", "/v1/jobs")
        .header("origin", "https://app.example")
        .body(r#"{"task": "noop"}"#);
    assert_eq!(Api::try_send(foreign).await.unwrap().status, 403);
    let path = format!("jobs/{}", fleet.submit(json!({})).await);
    assert!(
        watch(&closed.with_token("secret"), &path, "")
            .await
            .url
            .starts_with("https://example.com/queue/watch/job.")
    );
    let ran = run(
        SCHEDULER,
        &["--redis-url", &fleet.redis.url, "--listen", "127.0.0.1:0", "--cors-origin", "app.example/page"],
    )
    .await;
    assert!(!ran.ok && ran.err.contains("is not an origin"), "{ran:?}");
}

#[tokio::test]
async fn the_guides_progress_bar_moves_and_ends() {
    let (folder, port) = (tempfile::tempdir().unwrap(), redis_server::free_port().to_string());
    let (Some(python), Some(browser)) = (python(), Browser::open(&format!("http://127.0.0.1:{port}")).await)
    else {
        return;
    };
    let guide = std::fs::read_to_string(format!("{ROOT}/docs/guides/progress-bar.md"))
        .unwrap()
        .replace("8000", &port);
    let blocks =
        Vec::from_iter(guide.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1));
    let (dev, files) = blocks.split_last().unwrap();
    for text in files {
        std::fs::write(folder.path().join(text.split_whitespace().nth(1).unwrap()), text).unwrap();
    }
    let start = |line: &str, url: &str| {
        let line = line.trim().replacen(
            "evenhand dev",
            &format!("{} dev --listen 127.0.0.1:0", process::EVENHAND),
            1,
        );
        let mut shell = process::command(
            "sh",
            &["-c", &format!("exec {}", line.replace("python ", &format!("{python} -B ")))],
        );
        Process::spawn(
            shell
                .current_dir(&folder)
                .env("PYTHONPATH", format!("{ROOT}/sdk/python/src"))
                .env("EVENHAND_URL", url),
        )
    };
    let dev = start(dev, "");
    let _site = start("python web.py", &dev.word_after("listening on ").await);
    eventually!(tokio::net::TcpStream::connect(format!("127.0.0.1:{port}")).await.is_ok());
    browser.go("/").await;
    browser.click("button").await;
    browser.sees("output", " of 10").await;
    browser.sees("output", "succeeded").await;
    assert_eq!(browser.evaluate("document.querySelector('progress').value").await, 1);
}
