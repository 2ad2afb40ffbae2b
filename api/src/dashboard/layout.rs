//! What is around every page.

use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{Html, Response};
use maud::{DOCTYPE, Markup, html};

use crate::auth::{Follower, Identity, Observer, Operator};
use crate::problem::{Answer, Problem};

pub(super) type View = Answer<Html<String>>;

/// Who is looking, and at what.
#[derive(Clone)]
pub(super) struct Visitor {
    pub identity: Identity,
    pub csrf: String,
    is_signed_in: bool,
    path: String,
    query: Vec<(String, String)>,
    /// What the form before this page did.
    done: Option<String>,
}

pub(super) async fn guard(mut response: Response) -> Response {
    const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
                          connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn document(title: &str, header: Markup, main: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Evenhand" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script src="/assets/live.js" {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header { a.brand href="/" { img src="/assets/icon.svg" alt=""; "Evenhand" } (header) }
                p.notice.bad #offline role="status" hidden { "The scheduler does not answer, so this page is out of date." }
                main #main { (main) }
            }
        }
    };
    Html(page.into_string())
}

/// A page for someone who is not known.
pub(super) fn bare(title: &str, main: Markup) -> Html<String> {
    document(title, html! {}, main)
}

pub(super) fn problem(problem: &Problem, back: &str) -> Markup {
    let (heading, advice) = match problem.status() {
        StatusCode::NOT_FOUND => {
            ("Not found", "Finished jobs and batches are removed when their pool's retention ends.")
        }
        StatusCode::FORBIDDEN => ("Not allowed", "Nothing was changed."),
        StatusCode::SERVICE_UNAVAILABLE => {
            ("Redis is away", "Running jobs go on meanwhile. Load the page again in a moment.")
        }
        status if status.is_server_error() => ("Something broke", "evenhand doctor checks the store."),
        _ => ("That was refused", "Nothing was changed."),
    };
    html! { .card.empty role="alert" { h1 { (heading) } p { (super::widgets::prose(problem.detail())) } p.quiet { (advice) } a.button href=(back) { "Go back" } } }
}

/// The words for a `done` parameter. They are all fixed, so that a link cannot put others on the page.
fn notice(done: &str) -> Option<String> {
    let mut parts = done.split('.');
    let (action, mut number) = (parts.next()?, || parts.next()?.parse::<u64>().ok());
    let verb = match action {
        "saved" => return Some("The change is made.".into()),
        "retry" => "Retried",
        "cancel" => "Cancelled",
        _ => return None,
    };
    let (count, refused, has_more) = (number()?, number()?, number()? > 0);
    let refused = if refused > 0 {
        format!(" {refused} could not be, for their state, their batch or a limit.")
    } else {
        String::new()
    };
    let dismissed =
        number().filter(|count| *count > 0).map(|count| format!(" Dismissed {count} failed job(s)."));
    Some(format!(
        "{verb} {count} job(s).{}{refused}{}",
        dismissed.unwrap_or_default(),
        if has_more { " This scheduler is going on with the rest." } else { "" }
    ))
}

impl Visitor {
    pub fn new(identity: Identity, csrf: String, is_signed_in: bool, uri: &Uri) -> Self {
        let mut query: Vec<_> =
            url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let done = query.extract_if(.., |(name, _)| name == "done").last().map(|(_, done)| done);
        Self { identity, csrf, is_signed_in, path: uri.path().into(), query, done }
    }

    /// This page's address, with its cursor replaced if one is given.
    pub fn here(&self, cursor: Option<&str>) -> String {
        let kept = self
            .query
            .iter()
            .filter(|(name, value)| !value.is_empty() && (cursor.is_none() || name != "cursor"));
        let pairs: Vec<_> = kept
            .map(|(name, value)| (&**name, &**value))
            .chain(cursor.map(|cursor| ("cursor", cursor)))
            .collect();
        super::widgets::address(&self.path, &pairs)
    }

    pub fn next_page(&self, cursor: Option<&str>) -> Markup {
        html! { @if cursor.is_some() { p.more { a.button rel="next" href=(self.here(cursor)) { "Next page" } } } }
    }

    /// A form that comes back to this page.
    pub fn form(&self, action: &str, fields: Markup) -> Markup {
        html! {
            form method="post" action=(action) {
                input type="hidden" name="csrf" value=(self.csrf);
                input type="hidden" name="back" value=(self.here(None));
                (fields)
            }
        }
    }

    pub fn page(&self, title: &str, main: Markup) -> Html<String> {
        let identity = &self.identity;
        let (observes, follows, operates) =
            (Observer::admits(identity), Follower::admits(identity), Operator::admits(identity));
        let own = identity.tenant.as_ref().map(|tenant| super::widgets::tenant_path(tenant));
        let links = [
            (own.as_deref().unwrap_or("/"), "Overview", observes || own.is_some()),
            ("/tenants", "Tenants", operates),
            ("/jobs", "Jobs", follows),
            ("/batches", "Batches", follows),
            ("/trouble", "Failed and stuck", follows),
            ("/workers", "Workers", observes),
            ("/quotas", "Quotas", observes),
            ("/cells", "Cells", observes),
            ("/audit", "Audit", operates),
        ];
        let header = html! {
            nav aria-label="Pages" {
                @for (path, name, _) in links.into_iter().filter(|(.., is_shown)| *is_shown) {
                    @let is_current = self.path == path || self.path.starts_with(&format!("{path}/"));
                    a href=(path) aria-current=[is_current.then_some("page")] { (name) }
                }
            }
            .account {
                span.quiet { (identity.tenant.clone().unwrap_or_else(|| identity.role.to_string())) }
                button #theme type="button" hidden title="Light or dark" aria-label="Switch between light and dark" { "◐" }
                @if self.is_signed_in { (self.form("/sign-out", html! { button { "Sign out" } })) }
            }
        };
        let notice = self.done.as_deref().and_then(notice);
        document(
            title,
            header,
            html! { @if let Some(notice) = notice { p.notice role="status" { (notice) } } (main) },
        )
    }
}
