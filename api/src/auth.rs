//! Who is calling, and what they may do. A route names the roles that it admits in the type of
//! its `Caller`, so it cannot be written without them.

use std::net::IpAddr;
use std::time::Duration;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use evenhand_scheduler::internal::Secret;
use evenhand_scheduler::{ApiKey, Author, Id, Refusal, Role, Scope, Store};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::OwnedSemaphorePermit;

use crate::App;
use crate::allowances::{Allowance, Allowances};
use crate::problem::{Answer, Problem};

const ADMIN: u8 = 1;
const OPERATOR: u8 = 2;
const SERVICE: u8 = 4;
const TENANT: u8 = 8;
const METRICS: u8 = 16;
const WORKER: u8 = 32;

/// May make jobs, and see their data.
pub(crate) type Producer = Caller<{ ADMIN | SERVICE | TENANT }>;
/// May follow, cancel and retry jobs.
pub(crate) type Follower = Caller<{ ADMIN | OPERATOR | SERVICE | TENANT }>;
/// May change how the system runs.
pub(crate) type Operator = Caller<{ ADMIN | OPERATOR }>;
/// May see the state of the fleet.
pub(crate) type Observer = Caller<{ ADMIN | OPERATOR | METRICS }>;
/// May run jobs.
pub(crate) type Puller = Caller<{ ADMIN | WORKER }>;
/// May make and revoke keys.
pub(crate) type Admin = Caller<ADMIN>;

/// How often the key of a request that stays open is looked up again.
const CHECK_KEY_EVERY: Duration = Duration::from_secs(1);
const MAX_REASON_BYTES: usize = 500;
/// What stands for a key's id where the caller has the admin token, or needs none.
pub(crate) const ADMIN_ID: &str = "admin";

#[derive(Debug)]
pub(crate) struct Gate {
    admin_digest: Option<Secret<[u8; 32]>>,
    pub allowances: Allowances,
}

impl Gate {
    pub fn new(admin_token: Option<&str>) -> Self {
        Self {
            admin_digest: admin_token.map(|token| Secret::new(Sha256::digest(token.trim()).into())),
            allowances: Allowances::default(),
        }
    }

    /// Whether it takes a caller with no token for the admin.
    pub fn is_open(&self) -> bool {
        self.admin_digest.is_none()
    }

    /// What `seal` was given, if this is what it made of it. A seal for one `purpose` is none for another.
    pub fn unseal<'a>(&self, purpose: &str, sealed: &'a str) -> Option<&'a str> {
        let (claim, _) = sealed.rsplit_once('.')?;
        bool::from(self.seal(purpose, claim).as_bytes().ct_eq(sealed.as_bytes())).then_some(claim)
    }

    /// A claim, and a mark that vouches for it.
    pub fn seal(&self, purpose: &str, claim: &str) -> String {
        format!("{claim}.{}", self.sign(&format!("{purpose}{claim}")))
    }

    /// A mark that only a scheduler with the same admin token can make.
    pub fn sign(&self, text: &str) -> String {
        let digest = self.admin_digest.map(Secret::into_exposed).unwrap_or_default();
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &digest);
        ring::hmac::sign(&key, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// Who an authenticated caller is.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub role: Role,
    pub tenant: Option<String>,
    pool: Option<String>,
    sees_error_messages: bool,
    /// Its key's id.
    pub id: String,
    actor: String,
    /// The token of an API key, which may be revoked while a stream is open.
    key_token: Option<Secret>,
}

/// A caller who has one of the roles in `ROLES`. For a read, it holds its places among its key's reads.
pub(crate) struct Caller<const ROLES: u8>(Identity, Vec<OwnedSemaphorePermit>);

fn bit(role: Role) -> u8 {
    match role {
        Role::Admin => ADMIN,
        Role::Operator => OPERATOR,
        Role::Service => SERVICE,
        Role::Tenant => TENANT,
        Role::Metrics => METRICS,
        Role::Worker => WORKER,
        _ => 0,
    }
}

pub(crate) fn unauthorized(detail: &str) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
}

fn bearer(headers: &HeaderMap) -> Answer<Option<&str>> {
    let Some(value) = headers.get(header::AUTHORIZATION) else { return Ok(None) };
    match value.to_str().ok().and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(token.trim())),
        _ => Err(unauthorized("the Authorization header must be `Bearer TOKEN`")),
    }
}

impl Identity {
    pub fn admin(actor: &str) -> Self {
        Self {
            role: Role::Admin,
            tenant: None,
            pool: None,
            sees_error_messages: true,
            id: ADMIN_ID.into(),
            actor: actor.into(),
            key_token: None,
        }
    }

    pub fn of(key: ApiKey, key_token: Option<String>) -> Self {
        let actor = format!("key {} ({})", key.id, key.name.unwrap_or_else(|| key.role.to_string()));
        Self {
            role: key.role,
            tenant: key.tenant,
            pool: key.pool,
            sees_error_messages: key.error_messages,
            id: key.id,
            actor,
            key_token: key_token.map(Secret::new),
        }
    }

    pub async fn from_token(app: &App, token: &str) -> Answer<Self> {
        if app.gate.admin_digest.is_some_and(|digest| digest.expose().ct_eq(&Sha256::digest(token)).into()) {
            return Ok(Self::admin("admin"));
        }
        let key = app.cells.authenticate(token).await?;
        Ok(Self::of(
            key.ok_or_else(|| unauthorized("the token is unknown, or has been revoked"))?,
            Some(token.into()),
        ))
    }

    pub async fn from_headers(app: &App, headers: &HeaderMap) -> Answer<Self> {
        match (bearer(headers)?, app.gate.admin_digest) {
            (None, None) => Ok(Self::admin("admin (loopback)")),
            (None, Some(_)) => Err(unauthorized("this route needs `Authorization: Bearer TOKEN`")),
            (Some(token), _) => Self::from_token(app, token).await,
        }
    }
}

/// What a read counts as, if it stays open until something happens.
fn open_ended(parts: &Parts) -> Option<Allowance> {
    let mut query = parts.uri.query().unwrap_or_default().split('&');
    let waits = query
        .any(|pair| pair.strip_prefix("wait_ms=").is_some_and(|ms| ms.parse::<u64>().is_ok_and(|ms| ms > 0)));
    match parts.uri.path() {
        "/v1/events" => Some(Allowance::Streams),
        path => (waits && path.starts_with("/v1/")).then_some(Allowance::LongPolls),
    }
}

/// The dashboard has found out who it is already; the API looks only at the header.
impl<const ROLES: u8> FromRequestParts<App> for Caller<ROLES> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Answer<Self> {
        let identity = match parts.extensions.remove() {
            Some(identity) => identity,
            None => Identity::from_headers(app, &parts.headers).await?,
        };
        if !Self::admits(&identity) {
            return Err(Problem::forbidden(format!(
                "a key with the role `{}` may not use this route",
                identity.role
            )));
        }
        let mut places = Vec::new();
        if parts.method == Method::GET {
            let allowances = &app.gate.allowances;
            match open_ended(parts) {
                Some(allowance) => places.push(allowances.take_place(&identity.id, allowance)?),
                None => {
                    places.push(allowances.take_place(&identity.id, Allowance::Reads)?);
                    places.extend(allowances.await_place(&identity.id, Allowance::ServedReads).await);
                }
            }
        }
        Ok(Self(identity, places))
    }
}

impl<const ROLES: u8> Caller<ROLES> {
    pub fn admits(identity: &Identity) -> bool {
        bit(identity.role) & ROLES != 0
    }

    pub fn identity(&self) -> &Identity {
        &self.0
    }

    /// The jobs that it may see.
    pub fn scope(&self) -> Scope {
        let scope = self.0.tenant.as_ref().map_or_else(Scope::all, Scope::tenant);
        match self.0.role {
            Role::Operator if self.0.sees_error_messages => scope.without_data().with_error_messages(),
            Role::Operator => scope.without_data(),
            _ => scope,
        }
    }

    /// The tenant that a request is for. A tenant's key is always for its own.
    pub fn tenant(&self, named: Option<String>) -> Answer<Option<String>> {
        own_or_named("tenant", &self.0.tenant, named)
    }

    pub fn author(&self, reason: Option<String>) -> Answer<Author> {
        let author = Author::new(&self.0.actor);
        let author = if self.0.role == Role::Operator { author.without_data() } else { author };
        match reason {
            Some(reason) if reason.len() > MAX_REASON_BYTES => {
                Err(Refusal::invalid("reason", format!("must be at most {MAX_REASON_BYTES} bytes")).into())
            }
            Some(reason) => Ok(author.because(reason)),
            None => Ok(author),
        }
    }

    /// Whether it runs the system, and does not only use it.
    pub fn is_staff(&self) -> bool {
        bit(self.0.role) & (ADMIN | OPERATOR) != 0
    }

    /// Completes once its key is known to have been revoked.
    pub async fn revoked(&self, app: &App) {
        let Some(token) = &self.0.key_token else { return std::future::pending().await };
        loop {
            tokio::time::sleep(CHECK_KEY_EVERY).await;
            if matches!(app.cells.authenticate(token.expose()).await, Ok(None)) {
                return;
            }
        }
    }

    /// Waits behind this key's other large requests, and nobody else's.
    pub async fn turnstile(&self, app: &App) -> Option<OwnedSemaphorePermit> {
        app.gate.allowances.await_place(&self.0.id, Allowance::LargeRequests).await
    }

    /// Takes its places over, for a reply that outlasts it.
    pub fn take_places(&mut self) -> Vec<OwnedSemaphorePermit> {
        std::mem::take(&mut self.1)
    }
}

/// A pull worker's id begins with that of its key, so no other key can act as it. It ends with its cell, if it named one.
impl Puller {
    pub fn new_worker_id(&self, random: Id, cell: Option<&str>) -> String {
        let id = format!("{}-{}", self.0.id, &random.to_string().replace('-', "")[16..28]);
        cell.into_iter().fold(id, |id, cell| format!("{id}-{cell}"))
    }

    /// The store of one of its own workers.
    pub async fn store_of(&self, app: &App, worker: &str) -> Answer<Store> {
        match worker.splitn(3, '-').collect::<Vec<_>>()[..] {
            [key, _, ref cell @ ..] if key == self.0.id => Ok(app.cells.store(cell.first().copied()).await?),
            _ => Err(Refusal::new("not_found", "this key has no such worker").into()),
        }
    }

    pub fn pool(&self, named: Option<String>) -> Answer<String> {
        Ok(own_or_named("pool", &self.0.pool, named)?.unwrap_or_else(|| "default".into()))
    }
}

fn own_or_named(field: &str, own: &Option<String>, named: Option<String>) -> Answer<Option<String>> {
    match (own, named) {
        (Some(own), Some(named)) if *own != named => {
            Err(Refusal::of_field("forbidden", field, format!("must be this key's own, `{own}`")).into())
        }
        (own, named) => Ok(named.or_else(|| own.clone())),
    }
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Without an admin token, any web page that the user opens could otherwise act as the admin.
pub(crate) async fn refuse_foreign_pages(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    if app.gate.is_open() {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or("localhost");
        let is_own_origin =
            text(header::ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
        if !is_loopback(host) || !is_own_origin && !request.uri().path().starts_with("/watch/") {
            return Err(Problem::forbidden("without an admin token, a foreign Host or Origin is refused"));
        }
    }
    Ok(next.run(request).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_does_not_print_the_admin_digest() {
        assert!(format!("{:?}", Gate::new(Some("hunter2"))).contains("admin_digest: Some((hidden))"));
    }

    #[test]
    fn an_identity_does_not_print_its_token() {
        let identity = Identity { key_token: Some(Secret::new("hunter2".into())), ..Identity::admin("ada") };
        let text = format!("{identity:?}");
        assert!(text.contains("ada") && !text.contains("hunter2"), "{text}");
    }
}
