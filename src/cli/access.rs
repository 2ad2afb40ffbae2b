//! `evenhand key` and `evenhand audit`.

use anyhow::Result;
use clap::Subcommand;
use evenhand_scheduler::{ApiKey, NewKey, Role};
use reqwest::Method;
use serde_json::Value;

use super::client::Client;
use super::limit::Limit;
use super::setting_flags::Why;
use crate::flag_values::word;
use crate::output::{Column, inline};
use crate::programs::variables::EXPLICIT;

pub type AuditFlags = Limit;

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Make an API key, and print its token. It cannot be shown again
    Create {
        /// admin, operator, service, tenant, metrics or worker
        #[arg(long, value_parser = word::<Role>, help_heading = EXPLICIT)]
        role: Role,
        /// Whose it is, for the role `tenant`
        #[arg(long, help_heading = EXPLICIT)]
        tenant: Option<String>,
        /// The one pool that it may work in, for the role `worker`
        #[arg(long, help_heading = EXPLICIT)]
        pool: Option<String>,
        /// A label, which the audit trail shows
        #[arg(long, help_heading = EXPLICIT)]
        name: Option<String>,
        /// For the role `operator`: let it see errors' messages and tracebacks, which can quote a payload
        #[arg(long, help_heading = EXPLICIT)]
        error_messages: bool,
        #[command(flatten)]
        why: Why,
    },
    /// List API keys
    List(Limit),
    /// Revoke an API key
    Revoke {
        id: String,
        #[command(flatten)]
        why: Why,
    },
}

const KEY_COLUMNS: &[Column] = &[
    ("ID", "/id"),
    ("ROLE", "/role"),
    ("TENANT", "/tenant"),
    ("POOL", "/pool"),
    ("NAME", "/name"),
    ("CREATED", "/created_at"),
    ("REVOKED", "/revoked_at"),
];

const AUDIT_COLUMNS: &[Column] = &[
    ("AT", "/at"),
    ("WHO", "/actor"),
    ("ACTION", "/action"),
    ("SUBJECT", "/subject"),
    ("BEFORE", "/before"),
    ("AFTER", "/after"),
    ("WHY", "/reason"),
];

pub async fn run_key(client: &Client, command: KeyCommand) -> Result<()> {
    match command {
        KeyCommand::Create { role, tenant, pool, name, error_messages, why } => {
            let request = client.post(&["keys"]).param("reason", why.reason);
            let mut key = NewKey::new(role);
            (key.tenant, key.pool, key.name, key.error_messages) = (tenant, pool, name, error_messages);
            let reply = request.body(&key).send().await?;
            client.print(&reply, |key: Value| {
                eprintln!("Made key {}. Its token is shown this once:", inline(&key["id"]));
                inline(&key["token"])
            })
        }
        KeyCommand::List(limit) => client.get(&["keys"]).list(limit.get(), "keys", KEY_COLUMNS).await,
        KeyCommand::Revoke { id, why } => {
            let reply =
                client.request(Method::DELETE, &["keys", &id]).param("reason", why.reason).send().await?;
            client.print(&reply, |key: ApiKey| format!("Key {} is revoked.", key.id))
        }
    }
}

pub async fn run_audit(client: &Client, limit: AuditFlags) -> Result<()> {
    client.get(&["audit"]).list(limit.get(), "changes", AUDIT_COLUMNS).await
}
