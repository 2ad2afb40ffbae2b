//! The dashboard, in a real browser.

use crate::interfaces::roles::{key, secured};
use crate::support::browser::{Browser, ENTER, TAB};
use crate::support::*;

pub const HOSTILE: &str =
    "<img src=x onerror=document.title='hacked'></pre><script>document.title='hacked'</script>";

pub async fn signed_in(api: &Api) -> Option<Browser> {
    let browser = Browser::open(&api.url).await?;
    browser.go("/").await;
    browser.type_into("[name=key]", &format!("wrong{ENTER}")).await;
    browser.sees("[role=alert]", "unknown").await;
    browser.type_into("[name=key]", &format!("{}{ENTER}", api.token.as_ref().unwrap())).await;
    browser.sees("header", "Sign out").await;
    Some(browser)
}

#[tokio::test]
async fn an_operator_finds_the_hog_sees_why_a_job_waits_and_stops_it() {
    let (fleet, admin) = secured().await;
    let Some(browser) = signed_in(&admin).await else { return };
    browser.sees("main", "No job has run").await;

    let _worker = fleet.worker(&["--slots", "2"]).await;
    let long = json!({"task": "sleep", "tenant": "hog", "payload": {"ms": 600_000}});
    fleet.store.submit_many(vec![job(long); 5]).await;
    eventually!(fleet.counts().await.running == 2);
    let waiting = fleet.submit(json!({"task": "echo", "tenant": "small"})).await;
    browser.sees(".concerns", "hog holds").await;
    browser.sees(".legend", "hog").await;
    assert_eq!(browser.evaluate("document.querySelector('polygon').getBBox().height > 90").await, true);

    browser.go(&format!("/jobs/{waiting}")).await;
    browser.sees("#why", "number 1 in its tenant's line").await;

    browser.go("/tenants").await;
    browser.type_into("[name=search]", &format!("HO{ENTER}")).await;
    eventually!(browser.evaluate("document.querySelectorAll('tbody tr').length").await == 1);
    browser.click("tbody a").await;
    browser.type_into("[name=limit]", &format!("1{ENTER}")).await;
    browser.sees("main .notice", "The change is made").await;
    assert_eq!(fleet.store.tenant("hog").await.unwrap().overrides, ["limit"]);

    // By keyboard alone.
    eventually!({
        browser.press(TAB).await;
        browser.evaluate("document.activeElement.innerText").await == "Quarantine"
    });
    browser.press(&format!("{ENTER}{TAB}runaway{TAB} {TAB}{ENTER}")).await;
    browser.sees("#live", "runaway").await;
    assert_eq!(fleet.ended(waiting).await.state, State::Succeeded);
    browser.click("#release").await;
    browser.sees("h1", "active").await;

    browser.go("/audit").await;
    browser.sees("table", "tenant.quarantine").await;
    browser.click(".account form button").await;
    browser.sees("h1", "Sign in").await;
    assert_eq!(browser.errors().await, [] as [Value; 0]);
}

#[tokio::test]
async fn every_page_fits_a_phone_keeps_text_as_text_and_acts_in_bulk() {
    let (fleet, admin) = secured().await;
    let Some(browser) = signed_in(&admin).await else { return };
    let _worker = fleet.worker(&["--exec", "leak=cat >&2; exit 65", "--name", HOSTILE]).await;
    let tenant = "o'brien+".repeat(12);
    let failing =
        json!({"task": "leak", "tenant": tenant, "payload": HOSTILE, "metadata": {"note": HOSTILE}});
    let failed = [fleet.run(failing.clone()).await.id, fleet.run(failing).await.id];
    let unserved = json!({"tenant": "acme", "stages": [{"task": "unknown", "count": 3}]});
    let batch = fleet.store.submit_batch(&batch(unserved)).await.unwrap().id;
    fleet.store.quarantine("acme", false, &Author::new("test").because(HOSTILE)).await.unwrap();

    let group = format!("/failures/{}", fleet.job(failed[0]).await.failure.unwrap());
    let own =
        [format!("/jobs/{}", failed[0]), format!("/batches/{batch}"), format!("/tenants/{tenant}"), group];
    let lists = ["/", "/tenants", "/tenants/acme", "/jobs", "/batches", "/trouble", "/workers", "/audit"];
    for width in [360, 1280] {
        browser.resize(width, 800).await;
        for path in lists.into_iter().chain(own.iter().map(String::as_str)) {
            browser.go(path).await;
            let checks = "[document.documentElement.scrollWidth <= innerWidth, document.querySelector('main img, main script, [role=alert]'), document.title.endsWith('Evenhand')]";
            assert_eq!(browser.evaluate(checks).await, json!([true, null, true]), "{path} at {width}");
        }
    }
    assert!(browser.text("#traceback").await.contains(HOSTILE));
    browser.go(&own[0]).await;
    assert!(browser.text("#payload").await.contains(HOSTILE) && browser.text("#log").await.contains(HOSTILE));
    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background().await;
    browser.click("#theme").await;

    eventually!({
        browser.go("/trouble").await;
        browser.text("#unserved").await.contains("unknown")
    });
    assert_ne!(background().await, light);
    browser.click(&format!("[value='{}']", failed[1])).await;
    browser.click("#failed .more button").await;
    browser.sees("main .notice", "Retried 1 job(s)").await;
    assert_eq!(fleet.ended(failed[1]).await.attempts.len(), 2);
    browser.click("#failed summary").await;
    browser.click("#failed details button").await;
    browser.sees("main .notice", "Retried 2 job(s)").await;
    browser.click("#unserved summary").await;
    browser.click("#unserved details button").await;
    browser.sees("main .notice", "Cancelled 3 job(s)").await;
    assert_eq!(browser.errors().await, [] as [Value; 0]);

    browser.go("/workers").await;
    drop(fleet.scheduler);
    browser.sees("#offline:not([hidden])", "does not answer").await;
}

/// A session over plain HTTP, in which the test chooses every header.
struct Session {
    http: reqwest::Client,
    url: String,
    cookie: String,
}

impl Session {
    async fn of(api: &Api) -> Self {
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none());
        let mut session = Self { http: http.build().unwrap(), url: api.url.clone(), cookie: String::new() };
        let answer = session
            .post("/sign-in", &format!("key={}&back=//elsewhere", api.token.as_ref().unwrap()), &[])
            .await;
        assert_eq!(answer.headers["location"], "/");
        session.cookie = answer.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().into();
        session
    }

    async fn get(&self, path: &str) -> fleet::Answer {
        Api::try_send(self.http.get(format!("{}{path}", self.url)).header("cookie", &self.cookie))
            .await
            .unwrap()
    }

    async fn post(&self, path: &str, form: &str, headers: &[(&str, &str)]) -> fleet::Answer {
        let request = self
            .http
            .post(format!("{}{path}", self.url))
            .header("cookie", &self.cookie)
            .body(form.to_owned());
        Api::try_send(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
            .await
            .unwrap()
    }

    async fn csrf(&self) -> String {
        format!(
            "csrf={}",
            &self.get("/jobs").await.text.split_once(r#"name="csrf" value=""#).unwrap().1[..64]
        )
    }
}

#[tokio::test]
async fn only_an_empty_pool_is_offered_for_deletion() {
    let (fleet, admin) = secured().await;
    let Some(browser) = signed_in(&admin).await else { return };
    for pool in ["typo", "busy"] {
        fleet.store.set_pool(pool, &change(json!({"max_workers": 1})), &by()).await.unwrap();
    }
    fleet.submit(json!({"task": "echo", "pool": "busy"})).await;
    for (pool, is_offered) in [("default", false), ("busy", false), ("typo", true)] {
        browser.go(&format!("/?pool={pool}")).await;
        assert_eq!(browser.evaluate("!!document.querySelector('#delete-pool')").await, is_offered, "{pool}");
    }
    browser.click(".heading summary").await;
    browser.click("#delete-pool").await;
    browser.sees("main .notice", "The change is made").await;
    assert!(fleet.store.pool("typo").await.unwrap_err().is("not_found"));
}

#[tokio::test]
async fn a_form_needs_its_sessions_token_and_its_own_site() {
    let (fleet, admin) = secured().await;
    fleet.submit(json!({"tenant": "acme"})).await;
    let (session, other) = (Session::of(&admin).await, Session::of(&key(&admin, "operator", "").await).await);
    let (path, form) = ("/tenants/acme/quarantine", format!("reason=x&{}", session.csrf().await));
    for (form, headers) in [
        ("reason=x", &[][..]),
        (&format!("reason=x&{}", other.csrf().await), &[]),
        (&form, &[("origin", "https://elsewhere.example")]),
        (&form, &[("sec-fetch-site", "same-site")]),
    ] {
        assert_eq!(session.post(path, form, headers).await.status, 403, "{form} {headers:?}");
    }
    assert_eq!(session.post("/v1/tenants/acme/quarantine", r#"{"reason": "x"}"#, &[]).await.status, 401);
    let forged = Session { cookie: other.cookie.replace(&other.cookie[17..33], "admin"), ..other };
    assert_eq!(forged.get("/audit").await.status, 401);
    assert_eq!(fleet.store.tenant("acme").await.unwrap().status, TenantStatus::Active);
    assert_eq!(session.post(path, &form, &[("sec-fetch-site", "same-origin")]).await.status, 303);
    assert_eq!(fleet.store.tenant("acme").await.unwrap().status, TenantStatus::Quarantined);
}

#[tokio::test]
async fn a_tenant_sees_only_its_own_an_operator_no_data_and_a_revoked_key_nothing() {
    let (fleet, admin) = secured().await;
    let (ours, theirs) = (
        fleet.submit(json!({"tenant": "ours"})).await,
        fleet.submit(json!({"tenant": "theirs", "payload": "top secret"})).await,
    );
    eventually!(fleet.store.activity("default").await.unwrap().unserved.len() == 2);
    let tenant = key(&admin, "tenant", "ours").await;
    let (session, operator) =
        (Session::of(&tenant).await, Session::of(&key(&admin, "operator", "").await).await);

    assert_eq!(session.get("/").await.headers["location"], "/tenants/ours");
    for path in ["/tenants/ours", "/jobs", "/batches", "/trouble", &format!("/jobs/{ours}")] {
        let page = session.get(path).await;
        assert!(page.status == 200 && !page.text.contains("theirs"), "{path}: {page:?}");
    }
    for path in
        ["/tenants", "/tenants/theirs", "/jobs?tenant=theirs", "/trouble?tenant=theirs", "/workers", "/audit"]
    {
        assert_eq!(session.get(path).await.status, 403, "{path}");
    }
    assert_eq!(session.get(&format!("/jobs/{theirs}")).await.status, 404);
    let csrf = session.csrf().await;
    for (path, form) in [
        ("/tenants/ours/limits", "weight=9"),
        ("/jobs", "filter=tenant%3Dtheirs"),
        ("/jobs", &format!("id={theirs}")),
    ] {
        assert!(
            matches!(session.post(path, &format!("{form}&{csrf}"), &[]).await.status, 403 | 404),
            "{form}"
        );
    }
    assert_eq!(fleet.job(theirs).await.state, State::Queued);

    let page = operator.get(&format!("/jobs/{theirs}")).await;
    assert!(page.status == 200 && !page.text.contains("top secret"));
    fleet.store.revoke_key(&tenant.token.unwrap()[4..20], &by()).await.unwrap();
    assert_eq!(session.get("/jobs").await.status, 401);
}

#[tokio::test]
async fn under_a_base_path_every_address_has_it_whether_or_not_the_proxy_takes_it_off() {
    let fleet =
        Fleet::on(RedisServer::start(&[]).await, &["--base-path", "/queue/", "--admin-token", "secret"])
            .await;
    let (api, id) = (fleet.api.with_token("secret"), fleet.submit(json!({"payload": " href=\"/"})).await);
    for page in ["", "/", "/jobs", "/tenants/default", "/workers", &format!("/jobs/{id}")] {
        for path in [page.to_owned(), format!("/queue{page}")] {
            let text = api.get(&path).await.text;
            assert!(
                text.contains("=\"/queue/assets/")
                    && text.matches("=\"/").count()
                        == text.matches("=\"/queue/").count() + text.matches("value=\"/").count(),
                "{path}: {text}"
            );
        }
    }
    assert!(Api::new(format!("{}/queue", api.url)).with_token("secret").cli(&["job", "list"]).await.ok);
    let Some(browser) = Browser::open(&api.url).await else { return };
    browser.go(&format!("/queue/jobs/{id}")).await;
    browser.type_into("[name=key]", &format!("secret{ENTER}")).await;
    browser.sees("main", "href=").await;
    assert_eq!(browser.evaluate("location.pathname").await, format!("/queue/jobs/{id}"));
    assert_eq!(browser.evaluate("document.styleSheets[0].cssRules.length > 0").await, true);
}
