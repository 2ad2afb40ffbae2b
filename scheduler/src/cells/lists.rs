//! Lists over several cells. A page takes some items from each, and its cursor says how far each has come.

use std::sync::Arc;

use futures_util::future::join_all;
use url::form_urlencoded;

use super::state::{Cells, Member};
use crate::error::{Error, Refusal};
use crate::model::access::Scope;
use crate::model::filter::JobFilter;
use crate::model::job::Job;
use crate::model::page::{Page, Paging};
use crate::store::Store;

/// What begins a cursor or an event's position that is for several cells. No cell's own does.
pub(super) const MARK: char = '~';

pub(super) fn encode<'a>(positions: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!(
        "{MARK}{}",
        form_urlencoded::Serializer::new(String::new()).extend_pairs(positions).finish().replace('&', ",")
    )
}

pub(super) fn decode(text: &str) -> Option<Vec<(String, String)>> {
    Some(form_urlencoded::parse(text.strip_prefix(MARK)?.replace(',', "&").as_bytes()).into_owned().collect())
}

/// The cells that are still to be read, each with its own cursor.
type Cursors = Vec<(Arc<Member>, Option<String>)>;

fn join_cursors(cursors: &Cursors) -> Option<String> {
    let pairs = cursors.iter().map(|(member, cursor)| (member.name(), cursor.as_deref().unwrap_or_default()));
    (!cursors.is_empty()).then(|| encode(pairs))
}

/// The one tenant whose jobs a listing can show, if there is one.
pub(super) fn narrowest<'a>(scope: &'a Scope, filter: &'a JobFilter) -> Option<&'a str> {
    let of_key = filter.idempotency_key.as_ref().map(|_| "default");
    scope.tenant.as_deref().or(filter.tenant.as_deref()).or(of_key)
}

pub(super) fn by_age(filter: &JobFilter) -> impl Fn(&Job) -> i64 + use<> {
    let sign = if filter.oldest_first { 1 } else { -1 };
    move |job| sign * job.created_at.as_millis()
}

impl Cells {
    /// A cursor can only narrow a list to some of its cells.
    async fn split_cursor(&self, tenant: Option<&str>, cursor: Option<&str>) -> Result<Cursors, Error> {
        let mut members = self.members_for(tenant).await?;
        let Some(pairs) = cursor.and_then(decode) else {
            if cursor.is_some() && !self.directory().await?.is_single() {
                return Err(Refusal::invalid("cursor", "is not one that a listing gave").into());
            }
            return Ok(members.into_iter().map(|member| (member, cursor.map(String::from))).collect());
        };
        let resume = |(name, cursor): (String, String)| {
            let at = members.iter().position(|member| member.name() == name)?;
            Some((members.remove(at), Some(cursor).filter(|cursor| !cursor.is_empty())))
        };
        Ok(pairs.into_iter().filter_map(resume).collect())
    }

    /// Each page is in order, and the pages roughly so. A cell that is down is left out, and named.
    pub(super) async fn merge<T, K: Ord, F: Future<Output = Result<Page<T>, Error>>>(
        &self,
        tenant: Option<&str>,
        paging: &Paging,
        order: impl Fn(&T) -> K,
        read: impl Fn(Store, Paging) -> F,
    ) -> Result<Page<T>, Error> {
        if self.directory().await?.is_single() {
            return read(self.home().clone(), paging.clone()).await;
        }
        let (wanted, mut page) = (paging.checked_limit()?, Page::whole(Vec::new()));
        let mut cursors = self.split_cursor(tenant, paging.cursor.as_deref()).await?;
        let mut is_thinned = false;
        while !cursors.is_empty() && page.items.len() < wanted && !is_thinned {
            let room = wanted - page.items.len();
            let asked: Vec<_> = cursors.drain(..room.min(cursors.len())).collect();
            let each = room / asked.len();
            let ask = |(member, cursor): &(Arc<Member>, Option<String>)| {
                let read = member.if_up().map(|store| read(store, Paging::new(each as u64, cursor.clone())));
                async { read?.await }
            };
            for (answer, (member, _)) in join_all(asked.iter().map(ask)).await.into_iter().zip(&asked) {
                match answer {
                    Ok(part) => {
                        is_thinned |= part.items.len() < each && part.next_cursor.is_some();
                        page.items.extend(part.items);
                        cursors.extend(part.next_cursor.map(|cursor| (member.clone(), Some(cursor))));
                    }
                    Err(Error::Unavailable(_)) if tenant.is_none() => {
                        page.missing_cells.push(member.name().into())
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        page.items.sort_by_key(order);
        Ok(Page { next_cursor: join_cursors(&cursors), ..page })
    }

    /// Takes a step in the first cell that has one left, and gives the cursor for all of them.
    pub(super) async fn step_matching<T: Default, F: Future<Output = Result<T, Error>>>(
        &self,
        tenant: Option<&str>,
        cursor: Option<String>,
        step: impl Fn(Store, Option<String>) -> F,
        next_cursor: impl Fn(&mut T) -> &mut Option<String>,
    ) -> Result<T, Error> {
        if self.directory().await?.is_single() {
            return step(self.home().clone(), cursor).await;
        }
        let mut cursors = self.split_cursor(tenant, cursor.as_deref()).await?;
        let Some((member, own)) = cursors.first_mut() else { return Ok(T::default()) };
        let mut outcome = step(member.store.clone(), own.take()).await?;
        *own = next_cursor(&mut outcome).take();
        if own.is_none() {
            cursors.remove(0);
        }
        *next_cursor(&mut outcome) = join_cursors(&cursors);
        Ok(outcome)
    }

    /// Makes a call in every cell at once. One that is known to be down answers so without being asked.
    pub(super) async fn in_each<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl Fn(Store) -> F,
    ) -> Result<Vec<Result<T, Error>>, Error> {
        let directory = self.directory().await?;
        let ask = |member: &Arc<Member>| {
            let call =
                if directory.is_single() { Ok(member.store.clone()) } else { member.if_up() }.map(&call);
            async { call?.await }
        };
        let (home, others): (Vec<_>, Vec<_>) =
            directory.members.values().partition(|member| Arc::ptr_eq(member, &self.0.home));
        Ok(join_all(home.into_iter().chain(others).map(ask)).await)
    }

    /// The answers of the cells that have a thing, the home's first. With `must_answer`, one that is down is an error.
    pub(super) async fn gather<T, F: Future<Output = Result<T, Error>>>(
        &self,
        must_answer: bool,
        call: impl Fn(Store) -> F,
    ) -> Result<Vec<T>, Error> {
        let (mut found, mut passed) = (Vec::new(), None);
        for answer in self.in_each(call).await? {
            match answer {
                Ok(item) => found.push(item),
                Err(error @ Error::Unavailable(_)) if !must_answer => passed = Some(error),
                Err(error) if error.is("not_found") => passed = passed.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        passed.filter(|_| found.is_empty()).map_or(Ok(found), Err)
    }

    /// The answer of the cell that is named, or with none the sum of those that `gather` gets.
    pub(super) async fn combine<T, F: Future<Output = Result<T, Error>>>(
        &self,
        cell: Option<&str>,
        must_answer: bool,
        add: impl Fn(T, T) -> T,
        call: impl Fn(Store) -> F,
    ) -> Result<T, Error> {
        if cell.is_some() {
            return call(self.store(cell).await?).await;
        }
        self.gather(must_answer, call)
            .await?
            .into_iter()
            .reduce(add)
            .ok_or_else(|| Error::Internal("no cell answered".into()))
    }
}
