use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::pool::PoolCalls;
use crate::caller::Route;
use crate::error::Error;
use crate::model::activity::{Activity, Demand, Sample};
use crate::model::ids::Id;
use crate::model::time::millis;
use crate::picture::MAX_CHART_MS;

/// Enough for the chart, at one sample every two seconds.
const CHART_SAMPLES: usize = 160;
const RECENT_SAMPLES: usize = 16;

/// Observations by size.
#[derive(Debug, Deserialize)]
pub struct Histogram {
    /// The upper bound of each bucket but the last.
    pub bounds: Vec<f64>,
    /// The sum of the observations.
    pub sum: f64,
    /// How many fell into each bucket. Format 1 ends at the last in use.
    pub counts: Vec<f64>,
}

/// What a pool has counted since it was made. Times are in milliseconds.
#[derive(Debug, Deserialize)]
#[allow(missing_docs)]
pub struct Totals {
    pub wait: Histogram,
    pub runtime: Histogram,
    pub slowdown: Histogram,
    pub cancel: Histogram,
    pub counters: BTreeMap<String, f64>,
}

/// The same for one of its tasks.
#[derive(Debug, Deserialize)]
#[allow(missing_docs)]
pub struct TaskTotals {
    pub task: String,
    pub outcomes: BTreeMap<String, f64>,
    pub wait: Histogram,
    pub runtime: Histogram,
}

#[derive(Serialize)]
struct ScaleRequest<'a> {
    pool: &'a str,
    id: Id,
    within_ms: u64,
    failure: Option<&'a str>,
}

impl PoolCalls<'_> {
    pub async fn demand(&self, pool: &str) -> Result<Demand, Error> {
        self.caller.get("demand_get", pool).await
    }

    pub async fn activity(&self, pool: &str) -> Result<Activity, Error> {
        Ok(self.read_activity(pool, CHART_SAMPLES).await?.0)
    }

    /// As `activity`, with only the latest samples, and with the pool's totals.
    pub async fn measurements(&self, pool: &str) -> Result<(Activity, Totals), Error> {
        self.read_activity(pool, RECENT_SAMPLES).await
    }

    /// Those of the offered and then of the busiest tasks, and how many are left out. Format 1 has none.
    pub async fn task_totals(&self, pool: &str, limit: usize) -> Result<(Vec<TaskTotals>, u64), Error> {
        #[derive(Default, Deserialize)]
        struct Reply {
            items: Vec<TaskTotals>,
            omitted: u64,
        }
        let request = serde_json::json!({"name": pool, "limit": limit});
        let reply: Reply =
            self.caller.call_newest(Route::Read, "task_totals_list", &request).await?.unwrap_or_default();
        Ok((reply.items, reply.omitted))
    }

    async fn read_activity(&self, name: &str, samples: usize) -> Result<(Activity, Totals), Error> {
        #[derive(Serialize)]
        struct Request<'a> {
            name: &'a str,
            samples: usize,
        }
        #[derive(Deserialize)]
        struct Reply {
            activity: Activity,
            totals: Totals,
            samples: Vec<ByteBuf>,
        }
        let Reply { mut activity, totals, samples } =
            self.caller.call(Route::Read, "activity_get", &Request { name, samples }).await?;
        for packed in samples {
            let sample: Sample =
                rmp_serde::from_slice(&packed).map_err(|error| Error::Internal(error.to_string()))?;
            let is_recent = activity.at.as_millis() - sample.at.as_millis() < MAX_CHART_MS;
            activity.samples.extend(is_recent.then_some(sample));
        }
        activity.conclude();
        Ok((activity, totals))
    }

    /// Gives the pool's demand if this caller, and for `within` no other, is to bring it to its desired size.
    pub async fn claim_scaling(&self, pool: &str, id: Id, within: Duration) -> Result<Option<Demand>, Error> {
        #[derive(Deserialize)]
        struct Reply {
            demand: Option<Demand>,
        }
        let request = ScaleRequest { pool, id, within_ms: millis(within), failure: None };
        Ok(self.caller.call::<Reply>(Route::Durable, "scale_claim", &request).await?.demand)
    }

    pub async fn settle_scaling(&self, pool: &str, id: Id, failure: Option<&str>) -> Result<(), Error> {
        let request = ScaleRequest { pool, id, within_ms: 0, failure };
        self.caller.call::<bool>(Route::Light, "scale_settle", &request).await.map(drop)
    }
}
