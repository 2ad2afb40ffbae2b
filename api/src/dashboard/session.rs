//! Signing in, and keeping other sites from acting in a visitor's name.
//!
//! The cookie holds a key's id and an expiry, signed with the admin token. It never holds the key,
//! any scheduler can check it, and only the dashboard accepts it.

use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use evenhand_scheduler::Role;
use evenhand_scheduler::internal::Secret;
use maud::html;
use subtle::ConstantTimeEq;

use super::layout::{self, Visitor};
use crate::App;
use crate::auth::{ADMIN_ID, Identity};
use crate::extract;
use crate::problem::{Answer, Problem};

const COOKIE: &str = "evenhand_session";
/// The purpose of its seal. The claim of any other begins with a word that is no key's id.
const SESSION: &str = "";
const SESSION_SECONDS: u64 = 12 * 60 * 60;
const MAX_FORM_BYTES: usize = 64 * 1024;

/// The fields of a form that has passed the check against forgery. One may be an API key.
#[derive(Clone)]
pub(super) struct Form(Arc<Secret<Vec<(String, String)>>>);

impl Form {
    async fn read(body: Body) -> Answer<Self> {
        let bytes = extract::bytes(body, MAX_FORM_BYTES, "form").await?;
        Ok(Self(Arc::new(Secret::new(url::form_urlencoded::parse(&bytes).into_owned().collect()))))
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.expose().iter().filter(move |(field, _)| field == name).map(|(_, value)| value.trim())
    }

    /// A field that is empty counts as absent.
    pub fn get(&self, name: &str) -> Option<String> {
        self.all(name).find(|value| !value.is_empty()).map(String::from)
    }

    /// The page that it came from, which can only be one of this site's.
    fn origin_path(&self) -> String {
        let is_own = |path: &String| {
            path.starts_with('/')
                && !path.starts_with("//")
                && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
        };
        self.get("back").filter(is_own).unwrap_or_else(|| "/".into())
    }

    /// Goes back to that page, which then says what was `done`.
    pub fn back(&self, done: &str) -> Redirect {
        let path = self.origin_path();
        Redirect::to(&format!("{path}{}done={done}", if path.contains('?') { '&' } else { '?' }))
    }
}

fn now_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

fn set_cookie(headers: &HeaderMap, value: &str, seconds: u64) -> [(header::HeaderName, String); 1] {
    let is_secure = text(headers, "origin").is_some_and(|origin| origin.starts_with("https://"));
    let secure = if is_secure { "; Secure" } else { "" };
    [(
        header::SET_COOKIE,
        format!("{COOKIE}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"),
    )]
}

/// A browser says where a request comes from; other clients have no cookies to abuse.
fn refuse_other_sites(headers: &HeaderMap) -> Answer<()> {
    let is_own = match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) == text(headers, "host"),
        (None, None) => true,
    };
    is_own.then_some(()).ok_or_else(|| Problem::forbidden("the form was sent from another site"))
}

/// The session in the request's cookie, and whose it is.
async fn resume(app: &App, headers: &HeaderMap) -> Answer<Option<(String, Identity)>> {
    let cookies = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let value = cookies
        .flat_map(|line| line.split(';'))
        .find_map(|pair| pair.trim().strip_prefix(COOKIE)?.strip_prefix('='));
    let claim = value.and_then(|value| app.gate.unseal(SESSION, value));
    let Some((claim, (id, expiry))) = claim.and_then(|claim| Some((claim, claim.split_once('.')?))) else {
        return Ok(None);
    };
    let identity = match id {
        _ if expiry.parse().is_ok_and(|expiry: u64| expiry < now_seconds()) => None,
        ADMIN_ID => Some(Identity::admin("admin")),
        _ => app.cells.live_key(id).await?.map(|key| Identity::of(key, None)),
    };
    Ok(identity.map(|identity| (claim.into(), identity)))
}

fn sign_in_page(back: &str, problem: Option<&str>) -> Response {
    let form = html! {
        form.card.sign-in method="post" action="/sign-in" {
            h1 { "Sign in" }
            @if let Some(problem) = problem { p.notice.bad role="alert" { "That did not work: " (problem) "." } }
            input type="hidden" name="back" value=(back);
            label { "API key or admin token" input type="password" name="key" required autofocus autocomplete="current-password"; }
            button.primary { "Sign in" }
            p.quiet { "An admin makes keys with " code { "evenhand key create" } ". A tenant's key shows only that tenant." }
        }
    };
    let status = if problem.is_some() || !matches!(back.as_bytes(), [b'/'] | [b'/', b'?', ..]) {
        StatusCode::UNAUTHORIZED
    } else {
        StatusCode::OK
    };
    (status, layout::bare("Sign in", form)).into_response()
}

pub(super) async fn sign_in(State(app): State<App>, headers: HeaderMap, body: Body) -> Response {
    let mut back = "/".to_owned();
    let attempt = async {
        refuse_other_sites(&headers)?;
        let form = Form::read(body).await?;
        back = form.origin_path();
        let identity = Identity::from_token(&app, &form.get("key").unwrap_or_default()).await?;
        let is_welcome = identity.role != Role::Worker;
        is_welcome
            .then_some(identity)
            .ok_or_else(|| Problem::forbidden("a worker's key has nothing to see here"))
    };
    match attempt.await {
        Ok(identity) => {
            let claim = format!("{}.{}", identity.id, now_seconds() + SESSION_SECONDS);
            let cookie = app.gate.seal(SESSION, &claim);
            (set_cookie(&headers, &cookie, SESSION_SECONDS), Redirect::to(&back)).into_response()
        }
        Err(problem) => sign_in_page(&back, Some(problem.detail())),
    }
}

pub(super) async fn sign_out(headers: HeaderMap) -> impl IntoResponse {
    (set_cookie(&headers, "", 0), Redirect::to("/"))
}

async fn find_visitor(app: &App, request: &axum::http::request::Parts) -> Answer<Option<Visitor>> {
    let (session, identity) = match resume(app, &request.headers).await? {
        Some(found) => found,
        None => match Identity::from_headers(app, &request.headers).await {
            Err(problem) if problem.status() == StatusCode::UNAUTHORIZED => return Ok(None),
            identity => (String::new(), identity?),
        },
    };
    let csrf = app.gate.sign(&format!("form {session} {}", identity.id));
    Ok(Some(Visitor::new(identity, csrf, !session.is_empty(), &request.uri)))
}

/// Lets a page know who asks for it, checks forms, and shows problems as pages.
pub(super) async fn admit(State(app): State<App>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let visitor = match find_visitor(&app, &parts).await {
        Ok(Some(visitor)) => visitor,
        Ok(None) if parts.method == Method::POST => return sign_in_page("/", Some("the session has ended")),
        Ok(None) => return sign_in_page(parts.uri.path_and_query().map_or("/", |path| path.as_str()), None),
        Err(problem) => {
            return (problem.status(), layout::bare("Problem", layout::problem(&problem, "/")))
                .into_response();
        }
    };
    let mut back = "/".to_owned();
    let serve = async {
        if parts.method == Method::POST {
            refuse_other_sites(&parts.headers)?;
            let form = Form::read(body).await?;
            if !is_same(&form.get("csrf").unwrap_or_default(), &visitor.csrf) {
                return Err(Problem::forbidden("the form is not one of this session's; load its page again"));
            }
            back = form.origin_path();
            parts.extensions.insert(form);
        }
        parts.extensions.insert(visitor.identity.clone());
        parts.extensions.insert(visitor.clone());
        let mut response = next.run(Request::from_parts(parts, Body::empty())).await;
        response.extensions_mut().remove::<Problem>().map_or(Ok(response), Err)
    };
    let outcome = serve.await;
    outcome.unwrap_or_else(|problem| {
        (problem.status(), visitor.page("Problem", layout::problem(&problem, &back))).into_response()
    })
}
