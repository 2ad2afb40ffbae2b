import asyncio
import os
import pickle
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import uuid4

import httpx
import pytest
import sample
from pydantic import SecretStr
from sample import Customer, Invoice, add, app, echo, fail

import evenhand
from evenhand import InvalidArgument, JobFailed

INVOICE = Invoice(
    Customer(id=uuid4(), since=date(2020, 2, 29)),
    [("tea", Decimal("0.10000000000000000001"))],
    datetime.now(timezone.utc),
    timedelta(days=30),
    b"\xff\x00",
)


def test_a_job_has_its_arguments_by_name_and_its_fields(either):
    handle = add.using(tenant="acme", priority="high", timeout=1.5).submit(1)
    assert (handle.result(timeout=60), add(1, b=5)) == (3, 6)
    fields = app.job(handle.id).info().fields
    assert [fields[name] for name in ("payload", "tenant", "priority", "timeout_ms")] == [
        {"a": 1, "b": 2},
        "acme",
        "high",
        1500,
    ]
    assert app.submit("add", {"a": 5}).result(60) == 7
    once = add.using(idempotency_key=handle.id)
    assert once.submit(1).id == once.submit(1).id


def test_rich_values_go_there_and_back_and_each_call_has_an_async_twin(either):
    async def main():
        handle = await echo.asubmit(INVOICE)
        assert await handle.aresult(60) == INVOICE
        assert (await handle.ainfo()).state == "succeeded"
        handles = await add.asubmit_many([(1,), {"a": 2, "b": 3}])
        assert [await handle.aresult(60) for handle in handles] == [3, 5]
        batch = await app.asubmit_batch([add.call(1)])
        assert (await batch.await_end(60)).state == "succeeded"

    for _ in range(2):
        asyncio.run(main())


@pytest.mark.parametrize(
    ("attempt", "named"),
    [
        (lambda: add.submit("1"), "argument `a`"),
        (lambda: add.submit(1, b=1.5), "argument `b`"),
        (lambda: add.submit(), "'a'"),
        (lambda: add.submit(1, c=1), "'c'"),
        (lambda: echo.submit({"customer": 1}), "argument `invoice`"),
        (lambda: fail.submit("x" * (1 << 20)), "argument `how` takes 1048578 bytes"),
        (lambda: app.submit("add", {"a": object()}), "the payload"),
        (lambda: add.submit_many([(1,), ("2",)]), "job 1: task `add`: the argument `a`"),
        (lambda: sample.wrapped.submit(SecretStr("pw")), "`secret` would not arrive"),
        (lambda: sample.wrapped.submit(either="abcd"), "`either` would not arrive"),
        (lambda: add.using(tenat="acme"), "`tenat`"),
        (lambda: add.using(delay=-1), "`delay`"),
        (lambda: add.using(run_at=datetime.now()), "`run_at`"),
        (lambda: app.submit_batch([[add.call(1), fail.call("x")]]), "`stages[0]`"),
    ],
)
def test_a_wrong_argument_fails_at_submit_and_is_named(attempt, named, evenhand_inline):
    kit = evenhand_inline(app)
    with pytest.raises(InvalidArgument) as caught:
        attempt()
    assert named in str(caught.value) and kit.submitted == []


@pytest.mark.parametrize(
    ("task", "payload", "code", "attempts", "message"),
    [
        ("add", {"a": "x"}, "invalid_payload", 1, "`a`"),
        ("add", {"a": 1, "c": 1}, "invalid_payload", 1, "`c`"),
        ("add", [1], "invalid_payload", 1, "an object"),
        ("fail", {"how": "unencodable"}, "invalid_result", 1, "cannot be encoded"),
        ("fail", {"how": "huge"}, "invalid_result", 1, "1048578 bytes"),
        ("fail", {"how": "permanent"}, "handler_error", 1, "PermanentError: no"),
        ("fail", {"how": "listed"}, "handler_error", 1, "KeyError"),
        ("fail", {"how": "exit"}, "handler_error", 3, "SystemExit: 3"),
        ("fail", {"how": "long"}, "handler_error", 3, "ValueError: xx"),
        ("fail", {"how": "plain"}, "handler_error", 3, "ValueError: bad"),
    ],
)
def test_a_failure_is_clear_and_is_retried_only_if_that_could_help(
    either, task, payload, code, attempts, message
):
    handle = app.submit(task, payload, tenant=f"t{uuid4().hex}")
    with pytest.raises(JobFailed) as caught:
        handle.result(60)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, len(handle.info().fields["attempts"])) == (code, attempts)
    assert message in error.message
    assert str(error).count("sample.py") == (code == "handler_error")


def test_an_async_function_under_a_plain_decorator_is_awaited(either):
    assert sample.wrapped.submit().result(60) == "wrapped"


def test_a_retry_has_its_own_wait_and_the_checkpoint(either):
    assert sample.second_try.submit().result(60) == [2, {"page": 4}]


def test_what_a_task_submits_is_its_tenants_and_in_its_trace(either):
    traceparent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
    inner = app.job(sample.delegate.using(tenant="acme", traceparent=traceparent).submit().result(60)).info()
    assert (inner.tenant, inner.fields["traceparent"][:35]) == ("acme", traceparent[:35])


def test_a_batch_runs_its_stages_and_their_children(either):
    batch = app.submit_batch([[add.call(1), add.call(2)], sample.delegate.call(450)], tenant="acme")
    assert batch.wait(60).counts["succeeded"] == 453
    assert [handle.result(60) for handle in batch.jobs()[:2]] == [3, 4]


def test_hooks_prints_and_log_records_reach_the_jobs_log(shared_server):
    hooks = {"hooks": "yes"}
    handles = [add.using(metadata=hooks).submit(1), echo.using(metadata=hooks).submit(INVOICE)]
    assert [handle.result(60) for handle in handles] == [3, INVOICE]
    assert [handle.logs() for handle in handles] == [
        "before\nafter\n",
        "before\nasync\nINFO billing: echoed\nafter\n",
    ]
    assert len(handles[0].info().fields["attempts"][0]["version"]) == 12


@pytest.mark.parametrize("task", [sample.patient, sample.patient_async])
def test_a_cancelled_task_is_told_to_stop(shared_server, eventually, task):
    handle = task.submit()
    eventually(lambda: handle.info().fields["progress"])
    handle.cancel()
    with pytest.raises(evenhand.JobCancelled):
        handle.result(60)
    assert handle.logs() == "tidied up\n"


def test_a_wait_that_runs_out_says_what_the_job_waits_for(shared_server):
    with pytest.raises(TimeoutError, match="no live worker"):
        app.submit("nobodys").result(timeout=0.01)
    with pytest.raises(evenhand.Refused) as caught:
        add.using(priority="urgent").submit(1)
    assert (caught.value.status, caught.value.field) == (422, "priority")


def test_many_jobs_go_in_parts_at_the_tenants_rate_and_each_refusal_has_its_place(shared_server):
    rate = {"submit_rate": {"per_second": 2000, "burst": 500}}
    httpx.patch(f"{shared_server.url}/v1/tenants/paced", json=rate, trust_env=False).raise_for_status()
    handles = add.using(tenant="paced").submit_many((number,) for number in range(2500))
    assert (len({handle.id for handle in handles}), handles[2499].result(60)) == (2500, 2501)
    with pytest.raises(evenhand.BulkError, match="1 of 2 jobs .* job 1: `pool`") as caught:
        app.submit_many([add.call(1), add.using(pool="none").call(1)])
    assert caught.value.outcomes[0].result(60) == 3


def test_a_client_that_has_connections_is_used_across_a_fork(shared_server):
    def use(base):
        return all(add.submit(base + number).result(60) == base + number + 2 for number in range(30))

    assert use(0)
    children = []
    for base in (100, 200, 300):
        if (child := os.fork()) == 0:
            try:
                os._exit(0 if use(base) else 1)
            finally:
                os._exit(2)
        children.append(child)
    assert use(400)
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
    assert sample.fork.submit().result(60) == "parent"


def test_the_inline_kit_can_only_record(evenhand_inline):
    kit = evenhand_inline(app, run=False)
    handle = sample.delegate.using(tenant="acme", delay=60).submit(children=1)
    (job,) = kit.submitted
    assert (job.task, job.tenant, job.payload, job.fields["delay_ms"]) == (
        "delegate",
        "acme",
        {"children": 1},
        60_000,
    )
    with pytest.raises(TimeoutError, match="run_all"):
        handle.result()
    kit.run_all()
    assert [(job.tenant, job.result) for job in kit.submitted[1:]] == [("acme", 2), ("acme", 3)]


def test_a_task_that_no_payload_could_call_is_refused():
    own = evenhand.App()
    with pytest.raises(TypeError, match=r"\*rest"):
        own.task(lambda *rest: None)

    with pytest.raises(TypeError, match="generator"):
        own.task(lambda: (yield))
    with pytest.raises(TypeError, match="`permanent`"):
        own.task(permanent=["ValueError"])(lambda: None)

    @own.task
    def use(client: httpx.Client): ...

    with pytest.raises(TypeError, match="task `use` has a type"):
        use.call(None)
    with pytest.raises(ValueError, match="defined twice"):
        own.task(name="use")(lambda: None)


def test_being_throttled_uses_no_attempt_and_what_was_used_reaches_the_quota(either, shared_server):
    address = f"{shared_server.url}/v1/quotas/llm"
    rates = {"tokens": {"per_second": 1e6, "burst": 1e6}}
    before = httpx.patch(address, json={"rates": rates}).json()["used"]["tokens"]
    task = sample.summarise.using(quota="llm", uses={"tokens": 10})
    handle = task.submit(7.5)
    assert handle.result(60) == 3
    used = handle.info().fields.get("used") or {
        "tokens": httpx.get(address).json()["used"]["tokens"] - before - 20
    }
    assert used == {"tokens": 7.5}
    with pytest.raises(JobFailed, match="`tokens` must be a number"):
        task.submit(-1).result(60)


def test_submissions_merge_by_key(either):
    def submit(merge, *numbers):
        options = {"key": uuid4().hex, "merge": merge}
        return app.submit_many([app.call("nobody_runs_it", number, **options) for number in numbers])

    for merge, payload in [("first", 1), ("last", 3)]:
        (id,) = {handle.id for handle in submit(merge, 1, 2, 3)}
        fields = app.job(id).info().fields
        assert (fields["payload"], fields["merged"]) == (payload, 2)


def test_an_error_has_its_type_and_a_handle_gives_a_watch_url(either):
    handle = sample.survive.submit(False)
    with pytest.raises(JobFailed) as failed:
        handle.result(timeout=60)
    assert handle.info().fields["error"]["type"] == failed.value.message.partition(":")[0]
    assert "[end" not in failed.value.traceback
    batch = app.submit_batch([[add.call(1)]])
    assert batch.id in batch.watch_url(expires_in=60) and handle.id in asyncio.run(handle.awatch_url())
