pub mod browser;
pub mod fleet;
pub mod lab;
pub mod process;
pub mod prometheus;
pub mod proxy;
pub mod redis_server;
pub mod road;
pub mod service;
pub mod site;
pub mod timeline;

use std::time::{Duration, Instant};

pub use evenhand_scheduler::internal::{Ending, Failure, Grant};
pub use evenhand_scheduler::*;
pub use serde_json::{Value, json};

pub use self::fleet::{Api, Fleet};
pub use self::lab::{Lab, Puppet};
pub use self::process::Process;
pub use self::redis_server::RedisServer;
pub use self::road::Road;
pub use self::timeline::Timeline;

/// Long enough that only a hang reaches it, however busy the machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Waits until an expression, which may await, is true.
macro_rules! eventually {
    ($condition:expr) => {{
        let mut patience = $crate::support::Patience::new(stringify!($condition));
        while !$condition {
            patience.pause().await;
        }
    }};
}
pub(crate) use eventually;

pub struct Patience(&'static str, Instant);

impl Patience {
    pub fn new(what: &'static str) -> Self {
        Self(what, Instant::now())
    }

    pub async fn pause(&mut self) {
        assert!(self.1.elapsed() < PATIENCE, "it never came to be that {}", self.0);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub fn by() -> Author {
    Author::new("test").because("a test")
}

pub fn all() -> Scope {
    Scope::all()
}

pub fn change<T: Default + serde::Serialize + serde::de::DeserializeOwned>(patch: Value) -> Change<T> {
    Change::from_json(patch.to_string().as_bytes()).unwrap()
}

/// A job from its JSON; its task is `work` unless stated.
pub fn job(mut fields: Value) -> NewJob {
    fields.as_object_mut().unwrap().entry("task").or_insert(json!("work"));
    serde_json::from_str(&fields.to_string()).unwrap()
}

pub fn batch(fields: Value) -> NewBatch {
    serde_json::from_str(&fields.to_string()).unwrap()
}

pub fn success() -> Ending {
    Ending::Succeeded(Json::null())
}

pub fn failure() -> Ending {
    Ending::Failed(Failure::new("handler_error", "it broke"))
}

pub fn throttled(ms: u64) -> Ending {
    Ending::Failed(Failure::throttled(Duration::from_millis(ms)))
}

/// For a time, or else for its children.
pub fn suspended(ms: Option<u64>) -> Ending {
    Ending::Failed(Failure::suspended(ms.map(Duration::from_millis)))
}

pub fn schedule(mut fields: Value) -> NewSchedule {
    fields.as_object_mut().unwrap().entry("job").or_insert(json!({"task": "work"}));
    serde_json::from_str(&fields.to_string()).unwrap()
}

pub fn outcomes(job: &Job) -> Vec<String> {
    job.attempts
        .iter()
        .map(|attempt| attempt.outcome.map_or("running".into(), |outcome| outcome.to_string()))
        .collect()
}

pub fn result(job: &Job) -> Value {
    job.result.as_ref().unwrap_or_else(|| panic!("{job:?}")).decode().unwrap()
}

pub fn limit_of<T: std::fmt::Debug>(outcome: Result<T, Error>) -> String {
    outcome.unwrap_err().refusal().unwrap().limit.clone().unwrap()
}

pub async fn assert_consistent(store: &Store) {
    let diagnosis = store.doctor(false, |_, _| ()).await.unwrap();
    assert!(diagnosis.consistent, "{:#?}", diagnosis.findings);
}

pub async fn all_jobs(store: &Store, filter: &JobFilter) -> Vec<Job> {
    let (mut jobs, mut cursor) = (Vec::new(), None);
    loop {
        let page = store.jobs(&all(), filter, &Paging::new(1000, cursor)).await.unwrap();
        jobs.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return jobs;
        }
    }
}

/// Sends one of Redis's own commands, over a new connection.
pub async fn redis<T: redis::FromRedisValue>(url: &str, words: &[&str]) -> redis::RedisResult<T> {
    redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connect(url).await?).await
}

pub async fn connect(url: &str) -> redis::RedisResult<redis::aio::MultiplexedConnection> {
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
    redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await
}

pub fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Says that a test cannot run on this machine, which in CI is a failure.
pub fn skip(reason: &str) {
    use std::io::Write;
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(std::env::var_os("CI").is_none(), "CI may skip nothing, and {reason}");
    // Written directly, since the harness hides what a passing test prints.
    std::io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
}

/// A Python that has `tests/requirements.txt`.
pub fn python() -> Option<String> {
    std::env::var("TEST_PYTHON").inspect_err(|_| skip("it needs Python, and TEST_PYTHON is not set")).ok()
}

/// The folder of the programs that `scripts/build-released` has made.
pub fn released() -> Option<std::path::PathBuf> {
    let folder = std::env::var("TEST_RELEASED");
    folder.inspect_err(|_| skip("it needs version 0.1.0, and TEST_RELEASED is not set")).ok().map(Into::into)
}

/// The image that `scripts/test-image` has made.
pub fn test_image() -> Option<String> {
    std::env::var("TEST_IMAGE").inspect_err(|_| skip("it needs Docker, and TEST_IMAGE is not set")).ok()
}

pub fn has_program(name: &str) -> bool {
    let is_there =
        std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|folder| folder.join(name).is_file());
    if !is_there {
        skip(&format!("it needs {name}"));
    }
    is_there
}

/// Root in an ordinary container may not make namespaces or cgroups, so this tries one.
pub fn may_isolate() -> bool {
    let trial = std::process::Command::new("unshare").args(["--net", "true"]).output();
    let may = rustix::process::geteuid().is_root() && trial.is_ok_and(|output| output.status.success());
    if !may {
        skip("it needs root on Linux, and privileges if in a container");
    }
    may
}
