use std::collections::BTreeMap;

use jiff::civil::Date;
use serde::Serialize;

use crate::caller::{Caller, Route};
use crate::error::{Error, Refusal};
use crate::model::page::Page;
use crate::model::usage::{Usage, UsageQuery};
use crate::model::usage_row::{EPOCH, Group, Row, report};

fn day(field: &str, text: Option<&str>, default: i32) -> Result<i32, Refusal> {
    let Some(text) = text else { return Ok(default) };
    let date =
        text.parse::<Date>().map_err(|_| Refusal::invalid(field, "must be a date, such as 2026-01-05"))?;
    Ok((date - EPOCH).get_days())
}

#[derive(Serialize)]
pub(super) struct Request<'a> {
    tenant: Option<&'a str>,
    from: i32,
    to: i32,
    pub cursor: Option<String>,
}

impl<'a> Request<'a> {
    pub fn new(query: &'a UsageQuery) -> Result<Self, Refusal> {
        let (from, to) =
            (day("from", query.from.as_deref(), i32::MIN)?, day("to", query.to.as_deref(), i32::MAX)?);
        if from > to {
            return Err(Refusal::invalid("from", "must not be after `to`"));
        }
        Ok(Self { tenant: query.tenant.as_deref(), from, to, cursor: None })
    }
}

/// Reports of usage.
pub(crate) struct UsageCalls<'a> {
    pub caller: &'a Caller,
}

impl UsageCalls<'_> {
    pub async fn usage(&self, query: &UsageQuery) -> Result<Vec<Usage>, Error> {
        Ok(report(vec![self.usage_totals(query).await?]))
    }

    pub async fn usage_totals(&self, query: &UsageQuery) -> Result<BTreeMap<Group, Row>, Error> {
        let (mut totals, mut request) = (BTreeMap::<Group, Row>::new(), Request::new(query)?);
        loop {
            let page: Page<Row> = self.caller.call(Route::Read, "usage_list", &request).await?;
            for row in
                page.items.iter().filter(|row| query.plan.as_ref().is_none_or(|plan| *plan == row.plan))
            {
                totals.entry(row.group(query.group)).or_default().add(row);
            }
            request.cursor = page.next_cursor;
            if request.cursor.is_none() {
                return Ok(totals);
            }
        }
    }
}
