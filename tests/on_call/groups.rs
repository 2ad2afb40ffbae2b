//! Failed jobs in groups.

use evenhand_scheduler::internal::Bundle;

use super::{fail, filter, give_up, groups, outline, raised};
use crate::interfaces::roles::{key, secured};
use crate::support::*;

#[tokio::test]
async fn errors_that_differ_only_in_ids_numbers_and_addresses_are_one_group() {
    let mut lab = Lab::new().await;
    let mut worker = lab.worker(8).await;
    for (pattern, messages) in [
        ("no order *", ["no order 17", "no order 0b3c9a52-7f1e-4c55-9d0a-3e1f6a7b8c9d"]),
        (
            "cannot reach *: refused",
            ["cannot reach 10.0.3.7:5432: refused", "cannot reach db.eu.internal: refused"],
        ),
        ("GET * gave *", ["GET https://a.example/v1/users gave 502", "GET http://b/x?page=2 gave 503"]),
        ("<*> bounced", ["<ada@example.com> bounced", "<lin@example.org> bounced"]),
        ("customer '*' is gone", ["customer 'cus_NffrFeUfNV' is gone", "customer 'deadbeefcafe' is gone"]),
        ("missing rows [*]", ["missing rows [1]", "missing rows [2, 3, 5, 8]"]),
        ("première ligne", ["première ligne\nat one place", "première ligne\r\nat another"]),
    ] {
        let ids = fail(&lab, &mut worker, "acme", messages.map(|message| raised("OSError", message))).await;
        let id = lab.job(ids[0]).await.failure;
        let group = groups(&lab.store, &all())
            .await
            .into_iter()
            .find(|group| Some(&group.id) == id.as_ref())
            .unwrap();
        assert_eq!((group.count, group.message.as_deref()), (2, Some(pattern)));
    }
    let others = [
        raised("KeyError", "no order 17"),
        raised("OSError", "no invoice 17"),
        raised("É", &"é".repeat(3000)),
    ];
    fail(&lab, &mut worker, "acme", others).await;
    let mut other_task = lab.worker_of("default", &["other"], 1).await;
    fail(&lab, &mut other_task, "acme", [raised("OSError", "no order 17")]).await;
    assert_eq!(
        Vec::from_iter(groups(&lab.store, &all()).await.iter().map(|group| group.count)),
        [vec![2; 7], vec![1; 4]].concat()
    );
}

#[tokio::test]
async fn a_group_follows_its_jobs_through_retries_dismissal_retention_and_a_purge() {
    let mut lab = Lab::new().await;
    let (mut worker, began) = (lab.worker(8).await, lab.time(0));
    let first = fail(&lab, &mut worker, "a", vec![raised("KeyError", "'total'"); 3]).await;
    lab.pass(1000).await;
    fail(&lab, &mut worker, "b", [raised("KeyError", "'total'"), raised("OSError", "disk full")]).await;
    let group = groups(&lab.store, &all()).await.remove(0);
    assert_eq!(
        (group.count, group.tenants, group.first_at.to_string(), group.last_at.to_string()),
        (4, 2, began, lab.time(0))
    );
    assert_eq!(group.sample.map(|job| (job.tenant, job.payload.is_none())), Some(("b".into(), true)));

    lab.store.retry(&all(), first[0]).await.unwrap();
    assert_eq!(outline(&lab.store, &all()).await, ["3 KeyError: 'total'", "1 OSError: disk full"]);
    // It waits to be tried again after the same error.
    let grant = worker.claim_one().await;
    worker
        .finish(
            &grant,
            Ending::Failed(Failure::new("handler_error", "KeyError: 'total'").of_type(Some("KeyError"))),
        )
        .await;
    let (innocent, of_a) = (
        lab.submit(json!({"tenant": "a", "delay_ms": 60_000})).await,
        filter(json!({"failure": group.id, "tenant": "a"})),
    );
    assert_eq!(give_up(&lab.store, &of_a).await, (1, 2));
    assert_eq!(
        [lab.fate(first[0]).await, lab.fate(first[1]).await, lab.fate(innocent).await],
        ["cancelled cancelled", "failed handler_error", "scheduled delay"]
    );
    assert_eq!(
        groups(&lab.store, &all()).await.iter().map(|group| group.count + group.tenants).sum::<u64>(),
        4
    );
    assert_consistent(&lab.store).await;

    lab.store.purge("b", &by()).await.unwrap();
    lab.upkeep().await;
    assert_eq!(lab.keys("failure").await, [""; 0]);
    lab.store.retry(&all(), first[1]).await.unwrap();
    let grant = worker.claim_one().await;
    worker.finish(&grant, raised("KeyError", "'total'")).await;
    assert_eq!(groups(&lab.store, &all()).await[0].id, group.id);
    lab.store.cancel(&all(), innocent).await.unwrap();
    lab.jump(400 * 86_400_000).await;
    lab.upkeep().await;
    assert_eq!(lab.keys("failure").await, [""; 0]);
}

#[tokio::test]
async fn a_command_is_grouped_by_the_line_of_its_output_that_tells() {
    let mut lab = Lab::new().await;
    let mut worker = lab.worker(8).await;
    let outputs = [
        "Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 'total'",
        "ent call last):\n  File \"a.py\"\n    raise error\nKeyError: 'total'\n",
        "a.js:3\nTypeError: x is null\n    at onError (a.js:3)\n\nNode.js v22.1.0",
        "copying\n  no room for 3 files\n ",
    ];
    let exit = |output| {
        Failure::new("exit_status", format!("the command exited with status 1: {output}")).permanent()
    };
    fail(&lab, &mut worker, "a", outputs.map(exit).map(Ending::Failed)).await;
    let mut found = outline(&lab.store, &all()).await;
    found.sort();
    let found = Vec::from_iter(
        found.iter().map(|line| line.replace("exit_status: the command exited with status *: ", "")),
    );
    assert_eq!(found, ["1 TypeError: x is null", "1 no room for * files", "2 KeyError: 'total'"]);
}

#[tokio::test]
async fn giving_up_on_a_group_cancels_its_queued_retries_and_no_other_groups() {
    let mut lab = Lab::new().await;
    let mut worker = lab.worker(100).await;
    fail(&lab, &mut worker, "noisy", (0..60).map(|at| raised("OSError", &word(at)))).await;
    let passing = Ending::Failed(Failure::new("handler_error", "disk full").of_type(Some("OSError")));
    let noisy = fail(&lab, &mut worker, "noisy", [passing.clone()]).await[0];
    let quiet = fail(&lab, &mut worker, "quiet", [passing]).await[0];
    lab.pass(2000).await;
    let broad = groups(&lab.store, &all()).await.remove(0);
    assert_eq!(give_up(&lab.store, &filter(json!({"failure": broad.id}))).await, (1, 10));
    assert_eq!([lab.job(noisy).await.state, lab.job(quiet).await.state], [State::Cancelled, State::Queued]);
}

/// Letters, which are not masked.
fn word(number: usize) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')).collect()
}

#[tokio::test]
async fn groups_stay_bounded_and_a_tenant_of_many_errors_leaves_room_for_others() {
    let mut lab = Lab::new().await;
    let mut worker = lab.worker(100).await;
    fail(&lab, &mut worker, "noisy", (0..300).map(|at| raised("OSError", &word(at)))).await;
    assert_eq!(outline(&lab.store, &all()).await[0], "250 OSError, with various messages");
    fail(&lab, &mut worker, "noisy", (0..300).map(|at| raised(&word(at), ""))).await;
    assert_eq!(groups(&lab.store, &all()).await.len(), 100);
    fail(&lab, &mut worker, "quiet", [raised("KeyError", "'total'")]).await;
    assert_eq!(outline(&lab.store, &Scope::tenant("quiet")).await, ["1 KeyError: 'total'"]);

    for tenant in 1..=15 {
        fail(&lab, &mut worker, &word(tenant), (0..100).map(|at| raised(&word(1000 * tenant + at), "")))
            .await;
    }
    let all_groups = groups(&lab.store, &all()).await;
    assert!((999..=1000).contains(&all_groups.len()), "{}", all_groups.len());
    assert_eq!(all_groups.iter().map(|group| group.count).sum::<u64>(), 2101);
    assert_eq!((all_groups[0].summary(), &all_groups[0].task), ("other errors".into(), &None));
    assert_consistent(&lab.store).await;
}

#[tokio::test]
async fn doctor_finds_and_mends_a_group_that_has_been_damaged() {
    let mut lab = Lab::new().await;
    let mut worker = lab.worker(8).await;
    let ids = fail(&lab, &mut worker, "a", vec![raised("KeyError", "'total'"); 3]).await;
    let id = lab.job(ids[0]).await.failure.unwrap();
    for damage in
        [&["HSET", "{evenhand:main}:failures", &id, "?"][..], &["DEL", "{evenhand:main}:failures-of:a"]]
    {
        redis::<()>(&lab.url, damage).await.unwrap();
        assert!(!lab.store.doctor(false, |_, _| ()).await.unwrap().consistent);
        lab.store.doctor(true, |_, _| ()).await.unwrap();
        assert_consistent(&lab.store).await;
        for scope in [all(), Scope::tenant("a")] {
            assert_eq!(outline(&lab.store, &scope).await, ["3 KeyError: 'total'"]);
        }
    }
}

#[tokio::test]
async fn cells_add_up_their_groups_and_one_retry_reaches_them_all() {
    let mut home = Lab::new().await;
    let (mut other, cells) = home.add_cell("other", Bundle::stepped()).await;
    for tenant in ["a", "b"] {
        let cell = cells
            .set_tenant(tenant, &change(json!({})), &by())
            .await
            .and(cells.tenant(tenant).await)
            .unwrap()
            .cell;
        let lab = if cell == "main" { &mut home } else { &mut other };
        let mut worker = lab.worker(2).await;
        fail(lab, &mut worker, tenant, vec![raised("KeyError", "'total'"); 2]).await;
    }
    assert_eq!(outline(&other.store, &all()).await, ["2 KeyError: 'total'"]);
    let group =
        cells.failures(&all(), &FailureFilter::default(), &Paging::default()).await.unwrap().items.remove(0);
    assert_eq!(
        (group.count, group.tenants, cells.failure(&all(), &group.id, Some("b")).await.unwrap().count),
        (4, 2, 2)
    );
    let wanted = filter(json!({"failure": group.id}));
    let step = cells.retry_matching(&all(), &wanted, None).await.unwrap();
    assert_eq!(
        step.retried + cells.retry_matching(&all(), &wanted, step.next_cursor).await.unwrap().retried,
        4
    );
    assert!(cells.failure(&all(), &group.id, None).await.unwrap_err().is("not_found"));
}

#[tokio::test]
async fn a_key_sees_only_its_own_part_of_a_group_and_an_operator_messages_only_by_option() {
    let (fleet, admin) = secured().await;
    let script = r#"leak=echo "log of $(cat)" >&2; printf '{"error": "Oops: no user %s7", "type": "Oops", "traceback": "in main"}\n' "$EVENHAND_TENANT" >"$EVENHAND_CONTROL"; sleep 0.1; echo top secret >&2"#;
    let _worker = fleet.worker(&["--exec", script, "--exec", "own=exit 65"]).await;
    for (task, tenant) in [("leak", "ours"), ("leak", "theirs"), ("own", "theirs")] {
        fleet.run(json!({"task": task, "tenant": tenant, "payload": "top secret", "max_attempts": 1})).await;
    }
    let listed = admin.get("/v1/failures").await.json;
    let [shared, only_theirs] = [0, 1].map(|at| listed["items"][at]["id"].as_str().unwrap());

    let ours = key(&admin, "tenant", "ours").await;
    for path in [
        "/v1/failures",
        &format!("/v1/failures/{shared}"),
        &format!("/v1/jobs?failure={shared}"),
        &format!("/failures/{shared}"),
        "/trouble",
    ] {
        let answer = ours.get(path).await;
        assert!(
            answer.status == 200
                && answer.text.contains("ours7")
                && !answer.text.contains("worker_name")
                && !answer.text.contains("theirs"),
            "{path}: {answer:?}"
        );
    }
    let part = ours.get(&format!("/v1/failures/{shared}")).await.json;
    assert_eq!(
        [&part["count"], &part["tenants"], &part["traceback"]],
        [&json!(1), &json!(1), &json!("in main")]
    );
    assert_eq!(ours.get(&format!("/v1/failures/{only_theirs}")).await.status, 404);
    assert_eq!(ours.post("/v1/jobs/retry", json!({"failure": only_theirs})).await.json["retried"], 0);

    let issued = admin.cli(&["key", "create", "--role", "operator", "--error-messages"]).await;
    for (operator, sees) in
        [(key(&admin, "operator", "").await, false), (admin.with_token(issued.out.trim()), true)]
    {
        for path in ["/v1/failures", &format!("/failures/{shared}"), "/v1/jobs?state=failed", "/"] {
            let text = operator.get(path).await.text;
            assert!(
                text.contains("Oops") && text.contains("no user") == sees && !text.contains("top secret"),
                "{path}: {text}"
            );
        }
        assert_eq!(operator.cli(&["failures", shared]).await.out.contains("in main"), sees);
    }
    assert_eq!(admin.post("/v1/keys", json!({"role": "metrics", "error_messages": true})).await.status, 422);
}

#[tokio::test]
async fn the_command_line_lists_shows_retries_and_dismisses_a_group_and_prints_no_escape() {
    let fleet = Fleet::start().await;
    let _worker =
        fleet.worker(&["--exec", r"paint=printf '\033[m\007 spilt\n' >&2; exit 65", "--name", "box"]).await;
    let job = fleet.run(json!({"task": "paint"})).await;
    let id = job.failure.as_deref().unwrap();
    for words in [&["failures", "--since", "1h", "--task", "paint"][..], &["failures", id]] {
        let out = fleet.api.cli(words).await.out;
        assert!(out.contains(id) && out.contains("spilt") && !out.contains(['\u{1b}', '\u{7}']), "{out}");
    }
    assert!(fleet.api.cli(&["failures", id]).await.out.contains("box"));
    assert_eq!(fleet.api.cli(&["job", "retry", "--failure", id]).await.out, "Retried 1 job(s).\n");
    fleet.ended(job.id).await;
    assert!(
        fleet.api.cli(&["job", "cancel", "--failure", id]).await.out.contains("took 1 failed job(s) out")
    );
    assert_eq!(fleet.api.cli(&["failures"]).await.out, "There are no groups of failed jobs.\n");
}
