//! API keys. A token is `evh_<id>_<secret>`, and only the SHA-256 of it is stored: the secret is
//! 192 random bits, so a slow hash would add nothing.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::caller::{Caller, Route};
use crate::error::{Error, Refusal};
use crate::model::access::{ApiKey, Author, IssuedKey, NewKey, Role};
use crate::model::page::{Page, Paging};
use crate::model::secret::Secret;

const PREFIX: &str = "evh_";
const ID_BYTES: usize = 8;

fn random_hex<const BYTES: usize>() -> Result<String, Error> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::Setup(format!("the system gives no random bytes: {error}")))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

fn hash(token: &str) -> Secret {
    Secret::new(format!("{:x}", Sha256::digest(token)))
}

/// The id of the key that a token claims to be of.
pub(crate) fn id_in(token: &str) -> Option<&str> {
    token.strip_prefix(PREFIX)?.get(..2 * ID_BYTES)
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Found {
    pub key: ApiKey,
    hash: Secret,
}

impl Found {
    pub fn if_opened_by(self, token: &str) -> Option<ApiKey> {
        bool::from(self.hash.expose().as_bytes().ct_eq(hash(token).expose().as_bytes())).then_some(self.key)
    }
}

#[derive(Serialize)]
struct ById<'a> {
    id: &'a str,
    by: Option<&'a Author>,
}

/// Making, checking and revoking API keys.
pub(crate) struct KeyCalls<'a> {
    pub caller: &'a Caller,
}

impl KeyCalls<'_> {
    pub async fn create_key(&self, new: &NewKey, by: &Author) -> Result<IssuedKey, Error> {
        #[derive(Serialize)]
        struct Stored<'a> {
            id: &'a str,
            hash: Secret,
            #[serde(flatten)]
            new: &'a NewKey,
        }
        #[derive(Serialize)]
        struct Request<'a> {
            key: Stored<'a>,
            by: &'a Author,
        }
        if (new.role == Role::Tenant) != new.tenant.is_some() {
            return Err(
                Refusal::invalid("tenant", "must be given for the role `tenant`, and for no other").into()
            );
        }
        if new.pool.is_some() && new.role != Role::Worker {
            return Err(Refusal::invalid("pool", "is only for the role `worker`").into());
        }
        if new.error_messages && new.role != Role::Operator {
            return Err(Refusal::invalid("error_messages", "is only for the role `operator`").into());
        }
        let id = random_hex::<ID_BYTES>()?;
        let token = format!("{PREFIX}{id}_{}", random_hex::<24>()?);
        let request = Request { key: Stored { id: &id, hash: hash(&token), new }, by };
        Ok(IssuedKey { key: self.caller.call(Route::Durable, "key_create", &request).await?, token })
    }

    pub async fn authenticate(&self, token: &str) -> Result<Option<ApiKey>, Error> {
        let Some(id) = id_in(token) else { return Ok(None) };
        Ok(self.find_key(id).await?.and_then(|found| found.if_opened_by(token)))
    }

    pub async fn find_key(&self, id: &str) -> Result<Option<Found>, Error> {
        match self.caller.call::<Found>(Route::Light, "key_get", &ById { id, by: None }).await {
            Err(error) if error.is("not_found") => Ok(None),
            found => Ok(Some(found?).filter(|found| found.key.revoked_at.is_none())),
        }
    }

    pub async fn keys(&self, paging: &Paging) -> Result<Page<ApiKey>, Error> {
        self.caller.list("key_list", None, paging).await
    }

    pub async fn revoke_key(&self, id: &str, by: &Author) -> Result<ApiKey, Error> {
        self.caller.call(Route::Durable, "key_revoke", &ById { id, by: Some(by) }).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::secret::assert_hides;

    #[test]
    fn a_stored_key_does_not_print_its_hash() {
        let key = serde_json::json!({"id": "0123", "role": "admin", "created_at": "2026-01-05T00:00:00Z"});
        let found: Found =
            serde_json::from_value(serde_json::json!({"key": key, "hash": "hunter2"})).unwrap();
        assert_hides(&found, "0123");
    }
}
