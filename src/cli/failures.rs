//! `evenhand failures`.

use anyhow::Result;
use clap::Args;
use evenhand_scheduler::internal::span;
use evenhand_scheduler::{FailureGroup, Page, Timestamp};
use serde_json::{Value, json};

use super::client::{Client, Reply};
use super::limit::Limit;
use crate::flag_values::past_moment;
use crate::output::{self, Column};

#[derive(Args)]
pub struct Flags {
    /// A group to show, with a sample's traceback
    #[arg(value_name = "ID")]
    id: Option<String>,
    /// Count only this tenant's jobs
    #[arg(long)]
    tenant: Option<String>,
    /// Only this task's groups
    #[arg(long)]
    task: Option<String>,
    /// Only groups in which a job has failed since then: a time, or a length such as 2h
    #[arg(long, value_name = "WHEN", value_parser = past_moment)]
    since: Option<Timestamp>,
    #[command(flatten)]
    limit: Limit,
}

const COLUMNS: &[Column] = &[
    ("ID", "/id"),
    ("JOBS", "/jobs"),
    ("TENANTS", "/tenants"),
    ("LAST", "/last"),
    ("TASK", "/task"),
    ("NEW IN", "/new_in_version"),
    ("ERROR", "/error"),
];

fn outline(group: &FailureGroup) -> Value {
    let ago = |at| {
        format!("{} ago", span(Timestamp::from(std::time::SystemTime::now()).since(at).as_millis() as i64))
    };
    json!({
        "id": group.id, "error": group.summary(), "code": group.code, "task": group.task, "jobs": group.count,
        "tenants": group.tenants, "first": ago(group.first_at), "last": ago(group.last_at),
        "new_in_version": group.new_in_version,
    })
}

fn describe(group: FailureGroup, tenant: Option<&str>) -> String {
    let mut fields = outline(&group);
    if let Some(job) = &group.sample {
        fields["sample"] = json!(job.id);
        fields["its_message"] = json!(job.error.as_ref().map(|error| &error.message));
        fields["its_worker"] =
            json!(job.attempts.last().map(|last| last.worker_name.as_ref().unwrap_or(&last.worker)));
        fields["its_version"] = json!(job.attempts.last().and_then(|last| last.version.as_ref()));
    }
    let traceback = group.traceback.map(|text| format!("{text}\n\n")).unwrap_or_default();
    let whose = tenant.map(|tenant| format!(" --tenant {tenant}")).unwrap_or_default();
    format!(
        "{}\n\n{traceback}To run them again: evenhand job retry --failure {}{whose}",
        output::fields(&fields),
        group.id
    )
}

pub async fn run(client: &Client, flags: Flags) -> Result<()> {
    if let Some(id) = &flags.id {
        let reply = client.get(&["failures", id]).param("tenant", flags.tenant.as_ref()).send().await?;
        return client.print(&reply, |group| describe(group, flags.tenant.as_deref()));
    }
    let request = client.get(&["failures"]).param("tenant", flags.tenant).param("task", flags.task);
    let page = request.param("since", flags.since).collect(flags.limit.get()).await?;
    client.print(&Reply(serde_json::to_string(&page)?), |page: Page<FailureGroup>| {
        let more = if page.next_cursor.is_some() { "\nThere are smaller groups; raise --limit." } else { "" };
        output::rows(&Vec::from_iter(page.items.iter().map(outline)), "groups of failed jobs", COLUMNS) + more
    })
}
