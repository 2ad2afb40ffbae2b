//! Headless Chromium, through chromedriver.

use std::os::unix::process::CommandExt;

use super::*;

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

pub struct Browser {
    driver: Api,
    session: String,
    site: String,
    process: Process,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub async fn open(site: &str) -> Option<Self> {
        if !has_program("chromedriver") {
            return None;
        }
        let (port, profile) = (redis_server::free_port(), tempfile::tempdir().unwrap());
        let mut command = process::command("chromedriver", &[&format!("--port={port}")]);
        let process = Process::spawn(command.process_group(0).env("TMPDIR", profile.path()));
        process.word_after("started successfully").await;
        // It can look up no name, so it reaches nothing but loopback.
        let args = [
            "--headless=new",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let driver = Api::new(format!("http://127.0.0.1:{port}"));
        let answer = driver.post("/session", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        let session =
            answer.json["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{answer:?}")).into();
        let browser = Self { driver, session, site: site.into(), process, _profile: profile };
        browser.resize(1280, 900).await;
        Some(browser)
    }

    async fn try_call(&self, path: &str, body: Value) -> Option<Value> {
        let mut answer = self.driver.post(&format!("/session/{}/{path}", self.session), body).await;
        (answer.status == 200).then(|| answer.json["value"].take())
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.try_call("goog/cdp/execute", json!({"cmd": command, "params": parameters})).await.unwrap()
    }

    pub async fn go(&self, path: &str) {
        self.try_call("url", json!({"url": format!("{}{path}", self.site)})).await.unwrap();
    }

    /// Null while a page is being left.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.try_call("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
            .unwrap_or_default()
    }

    /// The text that an element shows; empty if there is none.
    pub async fn text(&self, selector: &str) -> String {
        self.evaluate(&format!("document.querySelector({selector:?})?.innerText"))
            .await
            .as_str()
            .unwrap_or_default()
            .into()
    }

    /// Waits until an element shows some text.
    pub async fn sees(&self, selector: &str, text: &str) {
        let started = std::time::Instant::now();
        while !self.text(selector).await.contains(text) {
            assert!(
                started.elapsed() < PATIENCE,
                "{selector} never showed {text:?}:\n{}",
                self.text("body").await
            );
        }
    }

    /// A refresh may replace an element between its being found and its being used.
    async fn on_element(&self, selector: &str, action: &str, body: Value) {
        let act = async || {
            let found = self.try_call("element", json!({"using": "css selector", "value": selector})).await?;
            self.try_call(
                &format!("element/{}/{action}", found.as_object()?.values().next()?.as_str()?),
                body.clone(),
            )
            .await
        };
        let started = std::time::Instant::now();
        while act().await.is_none() {
            assert!(started.elapsed() < PATIENCE, "cannot {action} {selector}:\n{}", self.text("body").await);
        }
    }

    pub async fn click(&self, selector: &str) {
        self.on_element(selector, "click", json!({})).await;
    }

    pub async fn type_into(&self, selector: &str, text: &str) {
        self.on_element(selector, "value", json!({"text": text})).await;
    }

    /// Presses keys wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let actions =
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes.collect::<Vec<_>>()}]});
        self.try_call("actions", actions).await.unwrap();
    }

    pub async fn resize(&self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
    }

    /// Saves the whole page at a desk's width and a phone's, if `SCREENSHOTS` names a folder.
    pub async fn photograph(&self, name: &str) {
        use base64::prelude::*;
        let Ok(folder) = std::env::var("SCREENSHOTS") else { return };
        for width in [390, 1280] {
            self.resize(width, 300).await;
            let height = self.evaluate("Math.min(document.documentElement.scrollHeight, 2200)").await;
            self.resize(width, height.as_u64().unwrap() as u32).await;
            let image = self.devtools("Page.captureScreenshot", json!({})).await;
            let bytes = BASE64_STANDARD.decode(image["data"].as_str().unwrap()).unwrap();
            std::fs::write(format!("{folder}/{name}-{width}.png"), bytes).unwrap();
        }
    }

    /// What scripts have thrown, and what the page's policy has blocked.
    pub async fn errors(&self) -> Vec<Value> {
        let mut log = self.try_call("se/log", json!({"type": "browser"})).await.unwrap();
        log.as_array_mut().unwrap().drain(..).filter(|entry| entry["source"] != "network").collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let group = rustix::process::Pid::from_raw(self.process.id().parse().unwrap()).unwrap();
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
}
