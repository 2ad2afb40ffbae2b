from datetime import datetime, timezone

import pytest
from sample import add, add_up, app, fickle, nested, report, survive

import evenhand
from evenhand import testing


def test_a_step_runs_once_and_a_gather_keeps_its_order(either):
    handle = report.submit([3, 1, 2])
    assert handle.result(timeout=60) == [1, [5, 3, 4]]
    assert handle.logs().count("stepped") == 1


def test_a_failed_child_fails_its_parent_or_stands_in_its_place(either):
    assert survive.submit(True).result(timeout=60) == [3, "JobFailed"]
    with pytest.raises(evenhand.JobFailed, match="JobFailed.*no"):
        survive.submit(False).result(timeout=60)


@pytest.mark.parametrize(("how", "said"), [("other", "and is now a sleep"), ("fewer", "and is gone")])
def test_changed_steps_fail_and_say_so(either, how, said):
    with pytest.raises(evenhand.JobFailed, match=said) as failed:
        fickle.submit(how).result(timeout=60)
    assert failed.value.code == "steps_changed"


def test_a_wait_inside_a_step_is_refused(either):
    with pytest.raises(evenhand.JobFailed, match="a sleep is inside a step"):
        nested.submit().result(timeout=60)


def test_a_stage_reads_the_results_of_the_one_before(either):
    batch = app.submit_batch([[add.call(1), add.call(2)], [add_up.call()]])
    batch.wait(timeout=60)
    assert [job.result() for job in batch.jobs()] == [3, 4, 7]


def test_a_schedule_is_put_run_paused_and_deleted(either):
    handle = app.put_schedule("yearly", add.call(1), tenant="clock", cron="@yearly", time_zone="Asia/Tokyo")
    assert handle.run().result(timeout=60) == 3
    assert handle.pause().paused and not handle.resume().paused
    assert [schedule.name for schedule in app.schedules(tenant="clock")] == ["yearly"]
    assert [handle.delete(), handle.delete()] == [True, False]
    assert app.schedules(tenant="clock") == []
    with pytest.raises(evenhand.InvalidArgument, match="`zone` is no option"):
        app.put_schedule("yearly", add.call(1), zone="UTC")


def test_a_real_schedule_gives_its_next_runs_and_names_a_bad_zone(shared_server):
    handle = app.put_schedule("leap", add.call(1), tenant="calendar", cron="0 0 29 2 *")
    assert all((run.month, run.day) == (2, 29) for run in handle.info().next_runs)
    assert handle.info().next_runs[0] > datetime.now(timezone.utc)
    with pytest.raises(evenhand.Refused, match="Mars"):
        app.put_schedule("leap", add.call(1), tenant="calendar", cron="@daily", time_zone="Mars")


def test_the_inline_kit_shows_children_and_skips_sleeps():
    with testing.inline(app) as kit:
        report.submit([1, 2], pause=86_400).result()
    parent = kit.submitted[0]
    assert ([child.result for child in parent.children], parent.slept_ms) == ([3, 4], 86_400_000)
