//! Runs the commands in the docs, as the ACL user that they give.

use std::path::PathBuf;

use super::production::documented_user;
use crate::support::process::{EVENHAND, command};
use crate::support::service::SECRET;
use crate::support::*;

/// What is in the commands that another test runs, or that need what is not here.
const ELSEWHERE: [&str; 11] = [
    "--app ",           // sdk/python/tests/test_docs.py
    "pip install",      // scripts/test-packages
    "npm install",      // the same
    "cargo install",    // scripts/test-install
    "scripts/",         // They would run this test.
    "docker compose",   // operations::deployment
    "helm ",            // the same
    "aws ",             // It needs an account.
    "export ",          // It only goes with an app.
    "EVENHAND_CONTROL", // workers::commands
    "# app.sh",         // workers::apps
];

fn pages() -> impl Iterator<Item = PathBuf> {
    let files =
        walkdir::WalkDir::new(format!("{ROOT}/docs")).into_iter().map(|file| file.unwrap().into_path());
    files
        .filter(|file| file.extension().is_some_and(|kind| kind == "md"))
        .chain([format!("{ROOT}/README.md").into()])
}

fn commands(page: &str) -> Vec<String> {
    let blocks =
        page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().replace("\\\n", ""));
    let blocks = blocks.filter(|block| !block.starts_with("# app.sh"));
    let lines = blocks.flat_map(|block| Vec::from_iter(block.lines().map(|line| line.trim().to_owned())));
    lines.filter(|line| !line.is_empty() && !ELSEWHERE.iter().any(|mark| line.contains(mark))).collect()
}

/// Something that the command's `ID` could be.
async fn id_for(line: &str, fleet: &Fleet) -> String {
    let words = Vec::from_iter(line.split(' '));
    let failed = async || fleet.run(json!({"task": "fail", "max_attempts": 1})).await;
    let made = match words[1] {
        _ if line.contains("failure") => return failed().await.failure.unwrap(),
        "job" => return failed().await.id.to_string(),
        "worker" => return fleet.store.workers(&Paging::default()).await.unwrap().items[0].id.clone(),
        "key" => fleet.api.post("/v1/keys", json!({"role": "metrics"})).await,
        "pool" => {
            let booking = json!({"tenant": "acme", "from": "2031-01-01T00:00:00Z", "to": "2031-01-02T00:00:00Z", "slots": 1});
            fleet.api.post("/v1/pools/default/bookings", booking).await
        }
        _ => fleet.api.post("/v1/batches", json!({"stages": [{"task": "fail", "max_attempts": 1}]})).await,
    };
    let id = made.json["id"].as_str().unwrap_or_else(|| panic!("{made:?}")).to_owned();
    if words[1..3] == ["batch", "retry"] {
        fleet.api.get(&format!("/v1/batches/{id}?wait_ms=60000")).await;
    }
    id
}

async fn follow(name: &str, lines: Vec<String>) {
    let mut redis = RedisServer::start(&["--repl-diskless-sync-delay", "0"]).await;
    for user in ["evenhand", "backup"] {
        redis.run(&Vec::from_iter(documented_user(user).iter().map(String::as_str))).await;
    }
    redis.run(&["ACL", "SETUSER", "default", "off"]).await;
    redis.url = format!("redis://evenhand:hunter2@127.0.0.1:{}", redis.port);
    let fleet = Fleet::on(redis, &[]).await;
    let _worker = fleet.worker(&["--slots=16", "--exec=resize=cat", "--exec=shout=cat"]).await;
    fleet.run(json!({"task": "noop", "tenant": "acme"})).await;
    for (file, text) in [
        ("jobs.csv", "task\nnoop\n"),
        ("batch.json", r#"{"stages": [{"task": "noop"}]}"#),
        ("trace.csv", "tenant,submit_s,runtime_s\na,0,1\n"),
    ] {
        std::fs::write(fleet.file(file), text).unwrap();
    }
    std::os::unix::fs::symlink(format!("{ROOT}/examples"), fleet.file("examples")).unwrap();
    let (url, mut servers) = (&fleet.redis.url, Vec::new());
    for line in lines {
        let id = if line.contains(" ID") { id_for(&line, &fleet).await } else { String::new() };
        let line = [
            (" ID", format!(" {id}")),
            (" URL", format!(" {url}")),
            ("redis://redis", url.clone()),
            ("PASSWORD@HOST", format!("hunter2@127.0.0.1:{}", fleet.redis.port)),
            ("curl ", "curl --fail-with-body --noproxy '*' ".into()),
            ("localhost:7420", fleet.api.url.clone()),
            ("0.0.0.0:7420", "127.0.0.1:0".into()),
            (".internal", String::new()),
            ("https://backend", "http://127.0.0.1:1".into()),
            ("https://reports", "http://127.0.0.1:1".into()),
            ("redis-cli F", format!("redis-cli -e -u {url} F")),
            ("redis-cli X", format!("redis-cli -e -u {url} X")),
            ("redis-cli", redis_server::cli()),
        ]
        .iter()
        .fold(line, |line, (old, new)| line.replace(old, new));
        let mut shell = command("sh", &["-c", &format!("exec {line}")]);
        let programs = std::path::Path::new(EVENHAND).parent().unwrap().display();
        shell
            .current_dir(fleet.file(""))
            .env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
        shell.envs([
            ("EVENHAND_URL", &*fleet.api.url),
            ("EVENHAND_REDIS_URL", url),
            ("EVENHAND_LISTEN", "127.0.0.1:0"),
        ]);
        let mut process =
            Process::spawn(shell.envs([("EAST_URL", &**url), ("SECRET", SECRET), ("TOKEN", "token")]));
        let is_serving =
            |output: String| output.contains("listening on") || output.contains("the worker is ready");
        eventually!(!process.is_running() || is_serving(process.output()));
        assert!(process.is_running() || process.exit().await.success(), "{name}: {line}");
        servers.push(process);
    }
}

#[tokio::test]
async fn every_command_in_the_docs_works_as_the_documented_user() {
    let mut count = 0;
    for page in pages() {
        let lines = commands(&std::fs::read_to_string(&page).unwrap());
        count += lines.len();
        if !lines.is_empty() {
            follow(&page.display().to_string(), lines).await;
        }
    }
    assert!(count > 50, "{count}");
}

#[test]
fn every_link_in_the_docs_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept =
            heading.chars().filter(|character| character.is_alphanumeric() || " -_".contains(*character));
        kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_heading = || {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            assert!(target.exists() && (wanted.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}
