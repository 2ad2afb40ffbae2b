//! Groups of failures. One error has the same id in every cell, so its groups add up.

use futures_util::future::join_all;

use super::state::Cells;
use crate::commands::failure::Search;
use crate::error::{Error, Refusal};
use crate::model::access::Scope;
use crate::model::failure::{FailureFilter, FailureGroup};
use crate::model::page::{Page, Paging};

impl Cells {
    async fn search_failures(
        &self,
        search: Option<Search<'_>>,
        paging: &Paging,
    ) -> Result<Page<FailureGroup>, Error> {
        let Some(search) = &search else { return Ok(Page::whole(Vec::new())) };
        let members = self.members_for(search.filter.tenant.as_deref()).await?;
        let is_alone = members.len() == 1;
        let counts = members.iter().map(|member| async move {
            if !is_alone {
                member.if_up()?;
            }
            member.store.failure_calls().count(search).await
        });
        let (mut found, mut missing_cells) = (Vec::new(), Vec::new());
        for (groups, member) in join_all(counts.collect::<Vec<_>>()).await.into_iter().zip(&members) {
            match groups {
                Err(Error::Unavailable(_)) if !is_alone => missing_cells.push(member.name().into()),
                groups => found.push((member.store.failure_calls(), groups?)),
            }
        }
        Ok(Page { missing_cells, ..search.page(found, paging).await? })
    }

    /// See [`Store::failures`](crate::Store::failures).
    pub async fn failures(
        &self,
        scope: &Scope,
        filter: &FailureFilter,
        paging: &Paging,
    ) -> Result<Page<FailureGroup>, Error> {
        self.search_failures(Search::new(scope, filter, None), paging).await
    }

    /// As `failures`, without tracebacks.
    #[doc(hidden)]
    pub async fn outline_failures(
        &self,
        scope: &Scope,
        filter: &FailureFilter,
        paging: &Paging,
    ) -> Result<Page<FailureGroup>, Error> {
        let mut search = Search::new(scope, filter, None);
        search.iter_mut().for_each(|search| search.with_tracebacks = false);
        self.search_failures(search, paging).await
    }

    /// Reads one group of failures, or one tenant's part in it.
    pub async fn failure(
        &self,
        scope: &Scope,
        id: &str,
        tenant: Option<&str>,
    ) -> Result<FailureGroup, Error> {
        let filter = FailureFilter { tenant: tenant.map(String::from), ..FailureFilter::default() };
        let mut page =
            self.search_failures(Search::new(scope, &filter, Some(id)), &Paging::default()).await?;
        page.items
            .pop()
            .ok_or_else(|| Refusal::new("not_found", "no failed job is in a group of that id").into())
    }
}
