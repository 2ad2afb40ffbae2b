//! Submit and manage Evenhand jobs from Rust.
//!
//! A [`Store`] is a connection to one cell of Evenhand in Redis. Every decision is made inside
//! Redis, by Lua; each method here is one typed call, safe to repeat, and sent again after a lost reply.
//! [`Cells`] does the same over an installation of several cells.
//!
//! ```no_run
//! use std::time::Duration;
//! use evenhand_scheduler::{NewJob, Scope, Store};
//!
//! # async fn example() -> Result<(), evenhand_scheduler::Error> {
//! let store = Store::connect("redis://127.0.0.1").await?;
//! let job = NewJob::new("resize").tenant("acme").payload(&serde_json::json!({"width": 640}))?;
//! let id = store.submit(job).await?.id;
//! let job = store.wait(&Scope::all(), id, Duration::from_secs(30)).await?;
//! println!("{}: {:?}", job.state, job.result);
//! # Ok(())
//! # }
//! ```

mod calendar;
mod caller;
mod cells;
mod commands;
mod connection;
mod doctor;
mod error;
mod events;
mod heartbeat;
mod intake;
mod model;
mod options;
mod picture;
mod private_redis;
mod simulator;
mod store;
mod upgrade;
mod upkeep;
mod vital;

pub use cells::events::MergedEvents;
pub use cells::state::Cells;
pub use error::{Error, Refusal};
pub use events::{Event, EventStream, Notice};
pub use model::*;
pub use options::StoreOptions;
pub use store::Store;

/// What Evenhand's other crates need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::commands::activity::{Histogram, TaskTotals, Totals};
    pub use crate::commands::batch::BatchUpload;
    pub use crate::commands::cell::MoveStep;
    pub use crate::commands::census::CensusStep;
    pub use crate::commands::failure::{NewError, TRACEBACK_MARKS};
    pub use crate::commands::grant::{Grant, GrantOptions, Handed};
    pub use crate::commands::orders::{Order, Orders};
    pub use crate::commands::results::Step;
    pub use crate::commands::schedule::PutMode;
    pub use crate::commands::turn::*;
    pub use crate::commands::upkeep::UpkeepStep;
    pub use crate::commands::webhook::*;
    pub use crate::commands::worker::*;
    pub use crate::connection::address::install_tls_provider;
    pub use crate::heartbeat::Heartbeat;
    pub use crate::model::json::{MAX_JSON_BYTES, borrow_from_json, from_json};
    pub use crate::model::quota::check_amounts;
    pub use crate::model::results::Kin;
    pub use crate::model::secret::Secret;
    pub use crate::model::traceparent::traceparent_of_header;
    pub use crate::picture::{Stack, span};
    pub use crate::private_redis::{PrivateRedis, SHIPPED_SETTINGS};
    pub use crate::simulator::{Replay, Simulator, TraceJob};
    pub use crate::vital::{vital, vital_death};
    pub use evenhand_lua::Bundle;
}
