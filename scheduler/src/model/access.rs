use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::secret::{Secret, printable};
use super::time::Timestamp;

/// Whose jobs a call may see, and whether it may see their data. Any other job does not exist for it.
#[derive(Clone, Debug)]
pub struct Scope {
    pub(crate) tenant: Option<String>,
    pub(crate) with_data: bool,
    pub(crate) with_error_messages: bool,
    pub(crate) with_progress_messages: bool,
}

impl Scope {
    /// Every tenant's.
    pub fn all() -> Self {
        Self { tenant: None, with_data: true, with_error_messages: true, with_progress_messages: true }
    }

    /// One tenant's.
    pub fn tenant(name: impl Into<String>) -> Self {
        Self { tenant: Some(name.into()), ..Self::all() }
    }

    /// The same jobs, without payloads, results or the words of handlers.
    pub fn without_data(self) -> Self {
        Self { with_data: false, with_error_messages: false, with_progress_messages: false, ..self }
    }

    /// The same, with the messages and tracebacks of errors.
    pub fn with_error_messages(self) -> Self {
        Self { with_error_messages: true, ..self }
    }

    #[doc(hidden)]
    pub fn with_progress_messages(self) -> Self {
        Self { with_progress_messages: true, ..self }
    }
}

/// Who makes a change, and why, for the audit trail.
#[derive(Clone, Debug, Serialize)]
pub struct Author {
    actor: String,
    reason: Option<String>,
    without_data: bool,
}

impl Author {
    /// An author who gives no reason.
    pub fn new(actor: impl Into<String>) -> Self {
        Self { actor: actor.into(), reason: None, without_data: false }
    }

    /// The same author, who may not have jobs' data sent anywhere.
    pub fn without_data(self) -> Self {
        Self { without_data: true, ..self }
    }

    /// The same author, with a reason.
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }
}

/// One change in the audit trail.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct AuditEntry {
    /// When it was made.
    pub at: Timestamp,
    /// Who made it.
    pub actor: String,
    /// What it was, such as `tenant.set` or `key.revoke`.
    pub action: String,
    /// What it was done to.
    pub subject: String,
    /// The old values of what changed.
    #[schema(value_type = Option<Object>)]
    pub before: Option<Map<String, Value>>,
    /// The new values.
    #[schema(value_type = Option<Object>)]
    pub after: Option<Map<String, Value>>,
    /// Why, if the author said.
    pub reason: Option<String>,
}

crate::debug_fields!(AuditEntry {
    at,
    actor,
    action,
    subject,
    before: before.as_ref().map(printable),
    after: after.as_ref().map(printable),
    reason,
});

/// What an API key may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// Everything.
    Admin,
    /// Runs the system, but sees no payloads, results or logs, and makes no jobs or keys.
    Operator,
    /// Submits and reads jobs for any tenant.
    Service,
    /// Submits and reads jobs for one tenant.
    Tenant,
    /// Reads the state of pools and workers.
    Metrics,
    /// Runs jobs, through the HTTP API.
    Worker,
}

/// An API key to make.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NewKey {
    /// What it may do.
    pub role: Role,
    /// Whose it is; for the role `tenant`, and no other.
    pub tenant: Option<String>,
    /// For the role `worker`: the one pool that it may work in; any unless stated.
    pub pool: Option<String>,
    /// A label, which the audit trail shows.
    pub name: Option<String>,
    /// For the role `operator`: it may see the messages and tracebacks of errors, which can quote a payload.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub error_messages: bool,
}

impl NewKey {
    /// A key of that role, with no tenant and no name.
    pub fn new(role: Role) -> Self {
        Self { role, tenant: None, pool: None, name: None, error_messages: false }
    }

    /// A key for one tenant.
    pub fn for_tenant(tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..Self::new(Role::Tenant) }
    }
}

/// An API key, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct ApiKey {
    pub id: String,
    pub role: Role,
    pub tenant: Option<String>,
    pub pool: Option<String>,
    pub name: Option<String>,
    #[serde(default)]
    pub error_messages: bool,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
}

/// A key that has just been made.
#[derive(Clone, Serialize, ToSchema)]
#[non_exhaustive]
pub struct IssuedKey {
    /// The key.
    #[serde(flatten)]
    pub key: ApiKey,
    /// What its holder shows. Only its hash is stored, so it cannot be shown again.
    pub token: String,
}

crate::debug_fields!(IssuedKey { key, token: Secret::new(token) });

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::secret::assert_hides;

    #[test]
    fn an_audit_entry_does_not_print_a_webhooks_address() {
        let settings = serde_json::json!({"floor": 7, "webhook_url": "https://app:hunter2@example.com"});
        let entry = AuditEntry {
            at: Timestamp::from_millis(0),
            actor: "test".into(),
            action: "tenant.set".into(),
            subject: "acme".into(),
            before: settings.as_object().cloned(),
            after: settings.as_object().cloned(),
            reason: None,
        };
        assert_hides(&entry, "floor");
    }

    #[test]
    fn an_issued_key_does_not_print_its_token() {
        let key = ApiKey {
            id: "0123".into(),
            role: Role::Admin,
            tenant: None,
            pool: None,
            name: None,
            error_messages: false,
            created_at: Timestamp::from_millis(0),
            revoked_at: None,
        };
        assert_hides(&IssuedKey { key, token: "evh_0123_hunter2".into() }, "0123");
    }
}
