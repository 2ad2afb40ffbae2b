//! The groups of failed jobs, of one cell or of several.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::lua_values::OrFlag;
use crate::caller::{Caller, Route};
use crate::error::{Error, Refusal};
use crate::model::access::Scope;
use crate::model::failure::{FailureFilter, FailureGroup};
use crate::model::job::Job;
use crate::model::page::{Page, Paging};

/// Each costs a call for its sample.
const MAX_PAGE: usize = 100;
/// What stands before and after a traceback in a log.
pub const TRACEBACK_MARKS: [&str; 2] = ["[traceback]\n", "\n[end of traceback]"];
/// How much of a log stands in for a traceback.
const TAIL_LINES: usize = 40;

/// A kind of error that a task has first had in the last hour, from a new version.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs)]
pub struct NewError {
    pub failure: String,
    pub pool: String,
    pub task: String,
    pub version: String,
}

/// What is asked of each cell.
#[derive(Serialize)]
pub(crate) struct Search<'a> {
    #[serde(flatten)]
    pub filter: FailureFilter,
    id: Option<&'a str>,
    #[serde(skip)]
    scope: &'a Scope,
    #[serde(skip)]
    pub with_tracebacks: bool,
}

impl<'a> Search<'a> {
    /// Nothing, if the filter is for a tenant outside the scope.
    pub fn new(scope: &'a Scope, filter: &FailureFilter, id: Option<&'a str>) -> Option<Self> {
        let tenant = scope.tenant.clone().or_else(|| filter.tenant.clone());
        let is_within = filter.tenant.is_none() || filter.tenant == tenant;
        let (filter, with_tracebacks) =
            (FailureFilter { tenant, ..filter.clone() }, scope.with_error_messages);
        is_within.then_some(Self { filter, id, scope, with_tracebacks })
    }

    /// Adds up the cells' groups, and gives a page of them, largest first, each with a sample.
    pub async fn page(
        &self,
        found: Vec<(FailureCalls<'_>, Vec<FailureGroup>)>,
        paging: &Paging,
    ) -> Result<Page<FailureGroup>, Error> {
        let skipped = paging.cursor.as_deref().map_or(Ok(0), str::parse::<u32>);
        let skipped =
            skipped.map_err(|_| Refusal::invalid("cursor", "is not one that a listing gave"))? as usize;
        let end = skipped + paging.checked_limit()?.min(MAX_PAGE);
        let mut sums = BTreeMap::<String, (FailureCalls, FailureGroup)>::new();
        for (cell, group) in
            found.into_iter().flat_map(|(cell, all)| all.into_iter().map(move |one| (cell, one)))
        {
            let Some((latest, sum)) = sums.get_mut(&group.id) else {
                sums.insert(group.id.clone(), (cell, group));
                continue;
            };
            sum.count += group.count;
            sum.tenants = if self.filter.tenant.is_some() { 1 } else { sum.tenants + group.tenants };
            sum.first_at = sum.first_at.min(group.first_at);
            sum.new_in_version = sum.new_in_version.take().or(group.new_in_version);
            if group.last_at > sum.last_at {
                (*latest, sum.last_at) = (cell, group.last_at);
            }
        }
        let mut sums = Vec::from_iter(sums.into_values());
        sums.sort_by_key(|(_, group)| Reverse((group.count, group.last_at)));
        let mut page =
            Page { next_cursor: (sums.len() > end).then(|| end.to_string()), ..Page::whole(Vec::new()) };
        for (cell, group) in sums.into_iter().take(end).skip(skipped) {
            page.items.push(cell.with_sample(self, group).await?);
        }
        Ok(page)
    }
}

/// What the worker has marked as one; or else, for a reader of logs, the last lines.
fn traceback(log: &str, scope: &Scope) -> Option<String> {
    let tail = || &log[log.rmatch_indices('\n').nth(TAIL_LINES).map_or(0, |(at, _)| at + 1)..];
    let marked =
        log.rsplit_once(TRACEBACK_MARKS[0]).and_then(|(_, rest)| rest.split_once(TRACEBACK_MARKS[1]));
    let text = marked.map(|(text, _)| text).or(scope.with_data.then(tail))?;
    Some(text.trim_end().to_owned()).filter(|text| !text.is_empty())
}

/// Reading the groups of failures.
#[derive(Clone, Copy)]
pub(crate) struct FailureCalls<'a> {
    pub caller: &'a Caller,
}

impl FailureCalls<'_> {
    pub async fn failures(
        &self,
        scope: &Scope,
        filter: &FailureFilter,
        paging: &Paging,
    ) -> Result<Page<FailureGroup>, Error> {
        let Some(search) = Search::new(scope, filter, None) else { return Ok(Page::whole(Vec::new())) };
        search.page(vec![(*self, self.count(&search).await?)], paging).await
    }

    /// Every group that matches, with no sample.
    pub async fn count(&self, search: &Search<'_>) -> Result<Vec<FailureGroup>, Error> {
        #[derive(Deserialize)]
        struct Reply {
            items: Vec<FailureGroup>,
            new_errors: Vec<NewError>,
        }
        let reply = self.caller.call_newest(Route::Read, "failure_list", search).await?;
        let Reply { mut items, new_errors } =
            reply.ok_or_else(|| Refusal::needs_upgrade("grouping failures"))?;
        for new in new_errors {
            if let Some(group) = items.iter_mut().find(|group| group.id == new.failure) {
                group.new_in_version = Some(new.version);
            }
        }
        Ok(items)
    }

    async fn with_sample(&self, search: &Search<'_>, mut group: FailureGroup) -> Result<FailureGroup, Error> {
        #[derive(Serialize)]
        struct Request<'a> {
            id: &'a str,
            tenant: Option<&'a str>,
            with_log: bool,
        }
        #[derive(Deserialize)]
        struct Sample {
            job: Job,
            pattern: String,
            log: String,
        }
        let (scope, tenant) = (search.scope, search.filter.tenant.as_deref());
        let request = Request { id: &group.id, tenant, with_log: search.with_tracebacks };
        let OrFlag(sample) = self.caller.call(Route::Read, "failure_sample_get", &request).await?;
        let Some(Sample { job, pattern, log }) = sample else { return Ok(group) };
        if let Some(error) = job.error.as_ref().filter(|_| group.task.is_some()) {
            (group.code, group.r#type) = (Some(error.code.clone()), error.r#type.clone());
            group.message = (error.is_open_to(scope) && !group.is_broad).then_some(pattern);
        }
        Ok(FailureGroup { sample: Some(job.seen_in(scope)), traceback: traceback(&log, scope), ..group })
    }

    pub async fn new_errors(&self) -> Result<Vec<NewError>, Error> {
        Ok(self.caller.call_newest(Route::Read, "new_error_list", &()).await?.unwrap_or_default())
    }
}
