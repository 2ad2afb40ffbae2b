//! `evenhand usage`.

use anyhow::Result;
use clap::Args;
use evenhand_scheduler::Page;
use serde_json::Value;

use super::client::Client;
use crate::output::{self, Column, say};

#[derive(Args)]
pub struct Flags {
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// Only that under this plan
    #[arg(long)]
    plan: Option<String>,
    /// The first day, in UTC, such as 2026-01-05
    #[arg(long, value_name = "DAY")]
    from: Option<String>,
    /// The last day
    #[arg(long, value_name = "DAY")]
    to: Option<String>,
    /// What each row is for
    #[arg(long, default_value = "tenant", value_parser = ["tenant", "plan", "day", "task"])]
    group: String,
    /// Print CSV, with every column
    #[arg(long)]
    csv: bool,
}

const COLUMNS: &[Column] = &[
    ("DAY", "/day"),
    ("TENANT", "/tenant"),
    ("PLAN", "/plan"),
    ("SLOT SECONDS", "/slot_seconds"),
    ("STARTS", "/starts"),
    ("ADMITTED", "/admitted_cost"),
    ("REJECTED", "/rejected_cost"),
    ("WARNED", "/warned_cost"),
    ("MEAN WAIT MS", "/mean_wait_ms"),
    ("SLO", "/slo_attainment"),
    ("STORED BYTES", "/stored"),
];

const TASK_COLUMNS: &[Column] = &[
    ("TENANT", "/tenant"),
    ("PLAN", "/plan"),
    ("TASK", "/task"),
    ("SLOT SECONDS", "/slot_seconds"),
    ("ATTEMPTS", "/starts"),
    ("SUCCEEDED", "/succeeded"),
    ("FAILED", "/failed_attempts"),
];

pub async fn run(client: &Client, flags: Flags) -> Result<()> {
    let request = client.get(&["usage"]).param("tenant", flags.tenant).param("plan", flags.plan);
    let request = request.param("from", flags.from).param("to", flags.to).param("group", Some(&flags.group));
    let reply = request.param("format", flags.csv.then_some("csv")).send().await?;
    if flags.csv {
        return say(reply.0.trim_end());
    }
    let first_column = ["day", "tenant", "plan"].iter().position(|group| *group == flags.group);
    client.print(&reply, |mut page: Page<Value>| {
        for row in &mut page.items {
            let kinds = row["stored_bytes"].as_object().into_iter().flatten();
            row["stored"] = kinds.filter_map(|(_, bytes)| bytes.as_u64()).sum::<u64>().into();
        }
        output::rows(
            &page.items,
            "records of usage",
            first_column.map_or(TASK_COLUMNS, |first| &COLUMNS[first..]),
        )
    })
}
