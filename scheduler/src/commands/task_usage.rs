//! Usage by task.

use std::collections::BTreeMap;

use super::usage::{Request, UsageCalls};
use crate::caller::Route;
use crate::error::{Error, Refusal};
use crate::model::page::Page;
use crate::model::usage::{TaskUsage, UsageQuery};

/// A tenant, a plan and a task; the slot time in milliseconds; and all, good and failed attempts.
type Row = (String, String, String, u64, u64, u64, u64);

/// The four figures of a row, by its three names.
pub(crate) type Sums = BTreeMap<(String, String, String), [u64; 4]>;

fn add(sum: &mut [u64; 4], figures: [u64; 4]) {
    sum.iter_mut().zip(figures).for_each(|(sum, figure)| *sum = sum.saturating_add(figure));
}

pub(crate) fn report(cells: Vec<Sums>) -> Vec<TaskUsage> {
    let mut sums = Sums::new();
    cells.into_iter().flatten().for_each(|(names, figures)| add(sums.entry(names).or_default(), figures));
    let row =
        |((tenant, plan, task), [slot_ms, starts, succeeded, failed_attempts]): (_, [u64; 4])| TaskUsage {
            tenant,
            plan,
            task,
            slot_seconds: slot_ms as f64 / 1000.0,
            starts,
            succeeded,
            failed_attempts,
        };
    sums.into_iter().map(row).collect()
}

impl UsageCalls<'_> {
    pub async fn task_usage(&self, query: &UsageQuery) -> Result<Vec<TaskUsage>, Error> {
        Ok(report(vec![self.task_sums(query).await?]))
    }

    pub async fn task_sums(&self, query: &UsageQuery) -> Result<Sums, Error> {
        let (mut sums, mut request) = (Sums::new(), Request::new(query)?);
        loop {
            let page = self.caller.call_newest(Route::Read, "task_usage_list", &request).await?;
            let page: Page<Row> = page.ok_or_else(|| Refusal::needs_upgrade("usage by task"))?;
            for (tenant, plan, task, slot_ms, starts, succeeded, failed) in page.items {
                if query.plan.as_ref().is_none_or(|wanted| *wanted == plan) {
                    add(sums.entry((tenant, plan, task)).or_default(), [slot_ms, starts, succeeded, failed]);
                }
            }
            request.cursor = page.next_cursor;
            if request.cursor.is_none() {
                return Ok(sums);
            }
        }
    }
}
