//! Which pages of other origins a browser lets call the API. None may use the dashboard, or its cookie.

use std::time::Duration;

use axum::Router;
use axum::http::header::{LOCATION, RETRY_AFTER};
use evenhand_scheduler::Error;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

const ANY: &str = "*";

/// Gives it as a browser would send it.
pub(crate) fn check(origin: &str) -> Result<String, Error> {
    let is_bare =
        |url: &url::Url| url.origin().is_tuple() && url.path() == "/" && !origin.contains(['*', '?', '#']);
    match url::Url::parse(origin).ok().filter(is_bare) {
        Some(url) => Ok(url.origin().ascii_serialization()),
        None if origin == ANY => Ok(origin.into()),
        None => Err(Error::Setup(format!(
            "{origin:?} is not an origin; write one like https://app.example.com, with no path, or * for any"
        ))),
    }
}

/// A scheduler that `is_open` takes any caller for its admin, so pages get only its watch URLs.
pub(crate) fn allow(router: Router, origins: Vec<String>, is_open: bool) -> Router {
    if origins.is_empty() {
        return router;
    }
    let is_allowed = AllowOrigin::predicate(move |origin, request| {
        let path = request.uri.path();
        origins.iter().any(|allowed| allowed == ANY || origin == allowed)
            && (path.starts_with("/watch/") || !is_open && path.starts_with("/v1/"))
    });
    router.layer(
        CorsLayer::new()
            .allow_origin(is_allowed)
            .allow_methods(AllowMethods::mirror_request())
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([LOCATION, RETRY_AFTER])
            .max_age(Duration::from_secs(600)),
    )
}
