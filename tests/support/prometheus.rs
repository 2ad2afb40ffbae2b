//! A real Prometheus that scrapes one scheduler each second, with the shipped alerts.

use super::*;

pub struct Prometheus {
    api: Api,
    _server: Process,
    _folder: tempfile::TempDir,
}

impl Prometheus {
    pub async fn scraping(scheduler: &Api) -> Option<Self> {
        if !has_program("prometheus") {
            return None;
        }
        let (folder, address) =
            (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", redis_server::free_port()));
        let [config, series] =
            ["config", "series"].map(|name| folder.path().join(name).display().to_string());
        let target = json!({
            "job_name": "evenhand", "bearer_token": scheduler.token, "static_configs": [{"targets": [scheduler.url[7..]]}],
        });
        let settings = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{ROOT}/deploy/prometheus/alerts.yml")],
            "scrape_configs": [target],
        });
        std::fs::write(&config, settings.to_string()).unwrap();
        let flags =
            ["--config.file", &config, "--storage.tsdb.path", &series, "--web.listen-address", &address];
        let server = Process::start("prometheus", &flags);
        server.word_after("ready to receive web requests").await;
        Some(Self { api: Api::new(format!("http://{address}")), _server: server, _folder: folder })
    }

    /// The labels of the series that a query gives a number for.
    pub async fn series(&self, query: &str) -> Vec<Value> {
        let answer =
            Api::try_send(self.api.request("GET", "/api/v1/query").query(&[("query", query)])).await.unwrap();
        assert_eq!(answer.status, 200, "{query}: {}", answer.text);
        let all = answer.json["data"]["result"].as_array().unwrap().iter();
        all.filter(|series| series["value"][1] != "NaN").map(|series| series["metric"].clone()).collect()
    }

    pub async fn firing(&self, alert: &str) -> Vec<Value> {
        self.series(&format!(r#"ALERTS{{alertname="{alert}", alertstate="firing"}}"#)).await
    }
}
