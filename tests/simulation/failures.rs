//! The groups of failures must be those of the failed jobs.

use std::collections::BTreeMap;

use super::snapshot::{Read, Snapshot};
use super::world::World;
use super::{Verdict, require};
use crate::support::*;

impl World {
    /// Gives up on one of the tenant's groups, if it has any.
    pub async fn dismiss_group(&self, tenant: &str) -> Result<(), Error> {
        let groups = self.auditor.store.record(&format!("failures-of:{tenant}"));
        let Some((id, _)) = groups.as_map().and_then(|groups| groups.first()) else { return Ok(()) };
        let mut filter = JobFilter::default();
        (filter.failure, filter.state) = (Some(id.text().into()), Some(State::Failed));
        self.lab.store.cancel_matching(&Scope::tenant(tenant), &filter, None).await.map(drop)
    }
}

pub fn check(store: &Snapshot) -> Verdict {
    let mut sets = BTreeMap::<String, Vec<&[u8]>>::new();
    for (id, job) in store.jobs.iter().filter(|(_, job)| !job.group().is_nil()) {
        let is_marked = job.group().as_bool() != Some(false);
        require!(
            is_marked == (job.state() == "failed"),
            "job {id} is {}, with the group {}",
            job.state(),
            job.group()
        );
        if let Some(group) = job.group().as_str() {
            for key in [format!("failure:{group}"), format!("failure-of:{}/{group}", job.tenant())] {
                sets.entry(key).or_default().push(id.as_bytes());
            }
        }
    }
    let mut counted = BTreeMap::new();
    for (name, ledger) in store.records("failures") {
        for (id, record) in ledger.as_map().into_iter().flatten() {
            let (id, tenant) = (id.text(), name.strip_prefix("-of:"));
            let key = tenant.map_or(format!("failure:{id}"), |tenant| format!("failure-of:{tenant}/{id}"));
            let tenants = sets.keys().filter(|key| key.ends_with(&format!("/{id}"))).count();
            require!(
                tenant.is_some() || record["tenants"].int() == tenants as i64,
                "{key} miscounts its tenants"
            );
            counted.insert(key, record["count"].int() as usize);
        }
    }
    let sizes = BTreeMap::from_iter(sets.iter().map(|(key, ids)| (key.clone(), ids.len())));
    require!(counted == sizes, "the groups of failures count {counted:?}, and have {sizes:?}");
    require!(store.collections("failure").count() == sets.len(), "an empty group of failures has a set");
    for (key, ids) in sets {
        let mut members = Vec::from_iter(store.members(&key).iter().map(Vec::as_slice));
        members.sort_unstable();
        require!(members == ids, "{key} does not list the jobs of its group of failures");
    }
    Ok(())
}
