use std::time::Duration;

use anyhow::{Result, ensure};
use evenhand_scheduler::{NewJob, Store};
use evenhand_worker::Worker;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{OnStart, Payload, Queue, Working};
use crate::rig::{Http, Rig, serve};

/// Jobs go to the tenants in turn. Bulk submissions go over HTTP.
pub struct Evenhand {
    store: Store,
    http: Http,
    job: NewJob,
    tenants: usize,
}

impl Evenhand {
    pub async fn open(rig: &Rig, tenants: usize, job: NewJob) -> Result<Self> {
        let (store, job) = (Store::connect(&rig.url).await?, job.payload(&Payload::default())?);
        Ok(Self { http: Http::serve(&store).await?, store, job, tenants })
    }

    fn job(&self, number: usize) -> NewJob {
        self.job.clone().tenant(format!("t{}", number % self.tenants))
    }
}

impl Queue for Evenhand {
    async fn submit_bulk(&self, numbers: std::ops::Range<usize>) -> Result<()> {
        #[derive(Serialize)]
        struct Bulk {
            jobs: Vec<NewJob>,
        }
        #[derive(Deserialize)]
        struct Item {
            id: Option<IgnoredAny>,
        }
        let body = serde_json::to_vec(&Bulk { jobs: numbers.map(|number| self.job(number)).collect() })?;
        let page: evenhand_scheduler::Page<Item> =
            serde_json::from_slice(&self.http.post("/v1/jobs/bulk", body).await?)?;
        ensure!(page.items.iter().all(|item| item.id.is_some()), "a job was refused");
        Ok(())
    }

    async fn submit(&self, number: usize) -> Result<()> {
        Ok(self.store.submit(self.job(number)).await.map(drop)?)
    }

    async fn work(&self, slots: usize, on_start: OnStart) -> Result<Working> {
        let worker = Worker::new(self.store.clone()).slots(slots).drain(Duration::ZERO).task(
            "noop",
            move |_: IgnoredAny, _| {
                on_start();
                async { Ok(()) }
            },
        );
        let stop = CancellationToken::new();
        tokio::spawn(worker.run(stop.clone().cancelled_owned()));
        Ok(Box::new((stop.drop_guard(), serve(&self.store, 0))))
    }

    async fn finished(&self) -> Result<usize> {
        Ok(self.store.pool("default").await?.counts.succeeded as usize)
    }
}
