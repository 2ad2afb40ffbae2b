use serde::Serialize;

use crate::caller::{Caller, Route};
use crate::error::{Error, Refusal};
use crate::model::access::{AuditEntry, Author};
use crate::model::page::{Page, Paging};
use crate::model::settings::{Change, Changed, Settings};
use crate::model::tenant::{Backlog, Tenant};

/// Tenants, and the audit trail.
pub(crate) struct TenantCalls<'a> {
    pub caller: &'a Caller,
}

impl TenantCalls<'_> {
    pub async fn tenant(&self, name: &str) -> Result<Tenant, Error> {
        self.caller.get("tenant_get", name).await
    }

    /// What has come here of a tenant that is still leaving another cell.
    pub async fn arriving_tenant(&self, name: &str) -> Result<Tenant, Error> {
        self.caller
            .call(Route::Light, "tenant_get", &serde_json::json!({"name": name, "arriving": true}))
            .await
    }

    pub async fn backlog(&self, name: &str) -> Result<Vec<Backlog>, Error> {
        let found =
            self.caller.call_newest(Route::Read, "backlog_list", &serde_json::json!({"name": name})).await?;
        Ok(found.ok_or_else(|| Refusal::needs_upgrade("saying why a tenant's jobs wait"))?)
    }

    pub async fn tenants(&self, paging: &Paging) -> Result<Page<Tenant>, Error> {
        self.caller.list("tenant_list", None, paging).await
    }

    pub async fn search_tenants(&self, text: &str, paging: &Paging) -> Result<Page<Tenant>, Error> {
        self.caller.list("tenant_list", (!text.is_empty()).then_some(("search", text)), paging).await
    }

    pub async fn set_tenant(
        &self,
        name: &str,
        change: &Change<Settings>,
        by: &Author,
    ) -> Result<Changed, Error> {
        self.caller.change("tenant_set", name, change, by).await
    }

    pub async fn quarantine(&self, name: &str, stop_running: bool, by: &Author) -> Result<Tenant, Error> {
        self.hold(name, "quarantine", stop_running, by).await
    }

    pub async fn release(&self, name: &str, by: &Author) -> Result<Tenant, Error> {
        self.hold(name, "release", false, by).await
    }

    pub async fn purge(&self, name: &str, by: &Author) -> Result<Tenant, Error> {
        self.hold(name, "purge", true, by).await
    }

    async fn hold(&self, name: &str, action: &str, stop_running: bool, by: &Author) -> Result<Tenant, Error> {
        #[derive(Serialize)]
        struct Request<'a> {
            name: &'a str,
            action: &'a str,
            stop_running: bool,
            by: &'a Author,
        }
        let tenant = self
            .caller
            .call(Route::Durable, "tenant_hold", &Request { name, action, stop_running, by })
            .await?;
        self.caller.nudge().notify_one();
        Ok(tenant)
    }

    pub async fn audit(&self, paging: &Paging) -> Result<Page<AuditEntry>, Error> {
        self.caller.list("audit_list", None, paging).await
    }
}
