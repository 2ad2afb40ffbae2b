//! Who may do what, and see what.

use crate::interfaces::http::Events;
use crate::support::*;

const ROLES: [&str; 6] = ["admin", "operator", "service", "tenant", "metrics", "worker"];
const ANYONE: &str = "anyone";
const PRODUCERS: &str = "admin service tenant";
const FOLLOWERS: &str = "admin operator service tenant";
const OPERATORS: &str = "admin operator";
const PULLERS: &str = "admin worker";
const OBSERVERS: &str = "admin operator metrics";

pub const ROUTES: &[(&str, &str)] = &[
    ("GET /healthz", ANYONE),
    ("GET /readyz", ANYONE),
    ("GET /openapi.json", ANYONE),
    ("GET /watch/{token}", ANYONE),
    ("POST /v1/jobs", PRODUCERS),
    ("POST /v1/jobs/bulk", PRODUCERS),
    ("GET /v1/jobs/{id}/logs", PRODUCERS),
    ("POST /v1/batches", PRODUCERS),
    ("GET /v1/jobs", FOLLOWERS),
    ("GET /v1/jobs/{id}", FOLLOWERS),
    ("POST /v1/jobs/{id}/cancel", FOLLOWERS),
    ("POST /v1/jobs/{id}/retry", FOLLOWERS),
    ("POST /v1/jobs/retry", FOLLOWERS),
    ("POST /v1/jobs/cancel", FOLLOWERS),
    ("GET /v1/batches", FOLLOWERS),
    ("GET /v1/batches/{id}", FOLLOWERS),
    ("POST /v1/batches/{id}/cancel", FOLLOWERS),
    ("POST /v1/batches/{id}/retry", FOLLOWERS),
    ("GET /v1/events", FOLLOWERS),
    ("GET /v1/failures", FOLLOWERS),
    ("GET /v1/failures/{id}", FOLLOWERS),
    ("GET /v1/tenants/{name}/waiting", FOLLOWERS),
    ("POST /v1/jobs/{id}/watch", PRODUCERS),
    ("POST /v1/batches/{id}/watch", PRODUCERS),
    ("GET /v1/usage", FOLLOWERS),
    ("GET /v1/tenants/{name}", FOLLOWERS),
    ("GET /v1/batches/{id}/results", PRODUCERS),
    ("GET /v1/tenants/{name}/schedules", FOLLOWERS),
    ("GET /v1/tenants/{name}/schedules/{schedule}", FOLLOWERS),
    ("PUT /v1/tenants/{name}/schedules/{schedule}", PRODUCERS),
    ("DELETE /v1/tenants/{name}/schedules/{schedule}", FOLLOWERS),
    ("POST /v1/tenants/{name}/schedules/{schedule}/run", FOLLOWERS),
    ("POST /v1/tenants/{name}/schedules/{schedule}/pause", FOLLOWERS),
    ("POST /v1/tenants/{name}/schedules/{schedule}/resume", FOLLOWERS),
    ("GET /v1/tenants", OPERATORS),
    ("PATCH /v1/tenants/{name}", OPERATORS),
    ("DELETE /v1/tenants/{name}", OPERATORS),
    ("POST /v1/tenants/{name}/quarantine", OPERATORS),
    ("POST /v1/tenants/{name}/release", OPERATORS),
    ("GET /v1/plans", OPERATORS),
    ("GET /v1/plans/{name}", OPERATORS),
    ("PATCH /v1/plans/{name}", OPERATORS),
    ("GET /v1/quotas", OPERATORS),
    ("GET /v1/quotas/{name}", OPERATORS),
    ("PATCH /v1/quotas/{name}", OPERATORS),
    ("DELETE /v1/quotas/{name}", OPERATORS),
    ("PATCH /v1/pools/{name}", OPERATORS),
    ("DELETE /v1/pools/{name}", OPERATORS),
    ("PATCH /v1/pools/{name}/tasks/{task}", OPERATORS),
    ("POST /v1/pools/{name}/bookings", OPERATORS),
    ("DELETE /v1/pools/{name}/bookings/{id}", OPERATORS),
    ("PATCH /v1/cells/{name}", OPERATORS),
    ("GET /v1/cell-advice", OPERATORS),
    ("POST /v1/tenants/{name}/move", OPERATORS),
    ("POST /v1/apply", OPERATORS),
    ("GET /v1/audit", OPERATORS),
    ("GET /v1/pools", OBSERVERS),
    ("GET /v1/pools/{name}", OBSERVERS),
    ("GET /v1/workers", OBSERVERS),
    ("GET /v1/cells", OBSERVERS),
    ("GET /v1/cells/{name}", OBSERVERS),
    ("PUT /v1/cells/{name}", "admin"),
    ("DELETE /v1/cells/{name}", "admin"),
    ("GET /metrics", OBSERVERS),
    ("GET /v1/pools/{name}/demand", OBSERVERS),
    ("GET /v1/pools/{name}/activity", OBSERVERS),
    ("GET /v1/workers/{id}", OBSERVERS),
    ("POST /v1/workers/{id}/cordon", OPERATORS),
    ("POST /v1/workers/{id}/drain", OPERATORS),
    ("POST /v1/workers/{id}/uncordon", OPERATORS),
    ("POST /v1/workers", PULLERS),
    ("DELETE /v1/workers/{id}", PULLERS),
    ("POST /v1/workers/{id}/claim", PULLERS),
    ("POST /v1/workers/{id}/renew", PULLERS),
    ("POST /v1/workers/{id}/finish", PULLERS),
    ("POST /v1/workers/{id}/note", PULLERS),
    ("POST /v1/workers/{id}/children", PULLERS),
    ("POST /v1/workers/{id}/results", PULLERS),
    ("GET /v1/keys", "admin"),
    ("POST /v1/keys", "admin"),
    ("DELETE /v1/keys/{id}", "admin"),
];

pub async fn secured() -> (Fleet, Api) {
    let fleet = Fleet::on(RedisServer::start(&[]).await, &["--admin-token", "root-secret"]).await;
    let admin = fleet.api.with_token("root-secret");
    (fleet, admin)
}

pub async fn key(admin: &Api, role: &str, tenant: &str) -> Api {
    let key =
        admin.post("/v1/keys", json!({"role": role, "tenant": (role == "tenant").then_some(tenant)})).await;
    admin.with_token(key.json["token"].as_str().unwrap())
}

#[tokio::test]
async fn every_route_in_the_document_admits_exactly_its_roles() {
    let (fleet, admin) = secured().await;
    let document = fleet.api.get("/openapi.json").await;
    for name in
        document.text.split("#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap())
    {
        assert!(
            document.json["components"]["schemas"][name].is_object(),
            "the document lacks the schema {name}"
        );
    }
    let watched = admin.submit(json!({"task": "noop"})).await;
    let watch = admin.post(&format!("/v1/jobs/{watched}/watch"), "").await.json["url"].take();
    let mut walked = 0;
    for (path, item) in document.json["paths"].as_object().unwrap() {
        for method in item.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let route = format!("{method} {path}");
            let (_, allowed) = ROUTES
                .iter()
                .find(|(known, _)| *known == route)
                .unwrap_or_else(|| panic!("{route} is not in the table"));
            walked += 1;
            for role in ROLES.into_iter().chain(["none", "wrong"]) {
                let tenant = format!("t{walked}-{role}");
                let (caller, refusal) = match role {
                    "none" => (fleet.api.clone(), 401),
                    "wrong" => (fleet.api.with_token("evh_0123456789abcdef_00"), 401),
                    _ => (key(&admin, role, &tenant).await, 403),
                };
                let path = path
                    .replace("{id}", &Id::from_number(1).to_string())
                    .replace("{name}", &tenant)
                    .replace("{token}", watch.as_str().unwrap().rsplit('/').next().unwrap())
                    .replace("{task}", "noop")
                    .replace("{schedule}", "nightly");
                // A cell that took tenants would have no worker for the routes that follow.
                let body = if method == "PUT" { r#"{"dedicated_to": []}"# } else { "{}" };
                let status =
                    caller.request(&method, &path).body(body).send().await.unwrap().status().as_u16();
                let is_right = if *allowed == ANYONE || allowed.contains(role) {
                    !matches!(status, 401 | 403 | 405 | 500..)
                } else {
                    status == refusal
                };
                assert!(is_right, "{route} answers {status} to {role}");
            }
        }
    }
    assert_eq!(walked, ROUTES.len());
}

#[tokio::test]
async fn a_tenant_sees_and_touches_only_its_own() {
    let (fleet, admin) = secured().await;
    let (ours, theirs) = (key(&admin, "tenant", "ours").await, key(&admin, "tenant", "theirs").await);
    let mut events = Events::open(&ours, "", None).await;
    let job = theirs.submit(json!({"task": "echo", "idempotency_key": "k"})).await;
    let batch = theirs.post("/v1/batches", json!({"stages": [{"task": "echo"}]})).await.json["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let own = ours.submit(json!({"task": "echo"})).await;
    assert_eq!(
        (fleet.job(job).await.tenant, &events.next().await.unwrap().2["id"]),
        ("theirs".into(), &json!(own))
    );

    for (method, path) in
        [("GET", ""), ("GET", "/logs"), ("POST", "/cancel"), ("POST", "/retry"), ("POST", "/watch")]
    {
        assert_eq!(ours.send(method, &format!("/v1/jobs/{job}{path}"), "").await.status, 404);
    }
    assert_eq!(ours.get(&format!("/v1/batches/{batch}")).await.status, 404);
    assert_eq!(ours.get(&format!("/v1/batches/{batch}/results")).await.status, 404);
    let stated = json!({"cron": "@daily", "job": {"task": "echo"}});
    assert_eq!(ours.send("PUT", "/v1/tenants/theirs/schedules/nightly", stated).await.status, 403);
    assert_eq!(ours.post(&format!("/v1/batches/{batch}/cancel"), "").await.status, 404);
    assert_eq!(ours.post(&format!("/v1/batches/{batch}/watch"), "").await.status, 404);
    for path in [
        "jobs?tenant=theirs",
        "failures?tenant=theirs",
        "tenants/theirs/waiting",
        "batches?tenant=theirs",
        "events?tenant=theirs",
        "usage?tenant=theirs",
        "tenants/theirs",
        "tenants/theirs/schedules",
        "tenants/theirs/schedules/nightly",
    ] {
        assert_eq!(ours.get(&format!("/v1/{path}")).await.status, 403, "{path}");
    }
    for (path, body) in [
        ("jobs", json!({"task": "echo"})),
        ("batches", json!({"stages": [{"task": "echo"}]})),
        ("jobs/retry", json!({})),
        ("jobs/cancel", json!({})),
    ] {
        let mut body = body;
        body["tenant"] = json!("theirs");
        assert_eq!(ours.post(&format!("/v1/{path}"), body).await.status, 403, "{path}");
    }
    let bulk = ours.post("/v1/jobs/bulk", json!({"jobs": [{"task": "echo", "tenant": "theirs"}]})).await;
    assert_eq!(bulk.json["items"][0]["error"]["code"], "forbidden");
    let by_batch = format!("jobs?batch={batch}");
    for path in [
        "jobs",
        "jobs?state=queued",
        "jobs?idempotency_key=k",
        &by_batch,
        "batches",
        "usage",
        "usage?group=day",
        "usage?group=task",
        "tenants/ours",
    ] {
        let answer = ours.get(&format!("/v1/{path}")).await;
        assert!(answer.status == 200 && !answer.text.contains("theirs"), "{path}: {answer:?}");
    }
}

#[tokio::test]
async fn an_operator_sees_no_payload_result_or_handlers_words() {
    let (fleet, admin) = secured().await;
    let (operator, _worker) =
        (key(&admin, "operator", "").await, fleet.worker(&["--exec", "leak=cat >&2; exit 65"]).await);
    for task in ["echo", "leak", "sleep"] {
        let id = fleet.ended(admin.submit(json!({"task": task, "payload": "top secret"})).await).await.id;
        assert!(admin.get(&format!("/v1/jobs/{id}")).await.text.matches("top secret").count() >= 2);
        for (method, path) in [
            ("GET", format!("/v1/jobs/{id}")),
            ("POST", format!("/v1/jobs/{id}/cancel")),
            ("GET", "/v1/jobs".into()),
        ] {
            let answer = operator.send(method, &path, "").await;
            assert!(answer.status == 200 && !answer.text.contains("top secret"), "{answer:?}");
        }
    }
}

#[tokio::test]
async fn a_key_is_stored_as_a_hash_and_revoking_it_ends_its_streams_too() {
    let (fleet, admin) = secured().await;
    let issued = admin.post("/v1/keys", json!({"role": "service"})).await.json;
    let (token, id) = (issued["token"].as_str().unwrap(), issued["id"].as_str().unwrap());
    let (service, secret) = (admin.with_token(token), token.rsplit('_').next().unwrap());
    let mut events = Events::open(&service, "", None).await;
    assert_eq!(admin.with_token(&token.replace(secret, &"0".repeat(48))).get("/v1/jobs").await.status, 401);

    assert_eq!(admin.send("DELETE", &format!("/v1/keys/{id}"), "").await.status, 200);
    assert_eq!(service.get("/v1/jobs").await.status, 401);
    assert!(events.next().await.is_none());
    let files = std::fs::read_dir(fleet.file("appendonlydir"))
        .unwrap()
        .map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let written = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned()
        + &fleet.scheduler.output();
    assert!(written.contains(id) && !written.contains(secret) && !written.contains("root-secret"));
}
