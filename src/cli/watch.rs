//! `evenhand job watch` and `evenhand batch watch`.

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::client::Client;
use crate::flag_values::millis;
use crate::output::inline;

#[derive(Args)]
pub struct Flags {
    id: String,
    /// For how long the URL works, up to 24h [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = millis)]
    expires_in: Option<u64>,
}

pub async fn run(client: &Client, collection: &str, flags: Flags) -> Result<()> {
    let request =
        client.post(&[collection, &flags.id, "watch"]).body(&json!({"expires_in_ms": flags.expires_in}));
    client.print(&request.send().await?, |watch: Value| inline(&watch["url"]))
}
