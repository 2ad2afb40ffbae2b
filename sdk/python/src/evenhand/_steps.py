"""Steps, gathers and sleeps. A job that waits is run again from the top, and these answer from its record."""

from __future__ import annotations

import asyncio
import dataclasses
import hashlib
import json
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NoReturn, ParamSpec, TypeVar, overload

from ._codec import decoder_of, encode, encode_data
from ._errors import EvenhandError, InvalidArgument, JobCancelled, JobFailed, PermanentError
from ._job import Job, current_job
from ._options import Call, Duration, milliseconds

P = ParamSpec("P")
R = TypeVar("R")

_Flow = Generator[bytes, Mapping[str, Any], R]
"""It yields the fields of a question to the worker, and gets the answer."""

_ENDED = ("succeeded", "failed", "cancelled")

_stepping: ContextVar[Job | None] = ContextVar("evenhand_step", default=None)


class Interrupted(BaseException):
    """It unwinds a task whose ending is settled, past any `except Exception`."""


def _interrupt(job: Job, **ending: object) -> NoReturn:
    job._ending = job._ending or ending
    raise Interrupted


def _changed(difference: str) -> dict[str, object]:
    advice = "A job that waits must make the same calls in the same order each time that it runs."
    return {"error": f"the task's steps have changed: {difference}. {advice}", "code": "steps_changed"}


def check_all_made(job: Job) -> None:
    """For a task that has returned."""
    if job._steps and not job._ending and (last := max(job._steps)) >= job._step_count:
        job._ending = _changed(f"call {last + 1} was {job._steps[last]['record']['call']}, and is gone")


def _begin(job: Job, call: str) -> tuple[int, Mapping[str, Any] | None]:
    """Numbers a call, and gives what an earlier run has recorded of it."""
    if job._ending:
        raise Interrupted
    if _stepping.get() is job:
        raise PermanentError(f"{call} is inside a step, where a later run would not find it")
    number, job._step_count = job._step_count, job._step_count + 1
    done = job._steps.get(number)
    if done and done["record"]["call"] != call:
        _interrupt(job, **_changed(f"call {number + 1} was {done['record']['call']}, and is now {call}"))
    return number, done


def _ask(fields: bytes) -> _Flow[Mapping[str, Any]]:
    answer = yield fields
    if refused := answer.get("refused"):
        raise (PermanentError if refused["code"] == "too_large" else EvenhandError)(refused["message"])
    return answer


def _record(number: int, call: str, value: bytes = b"null") -> _Flow[None]:
    yield from _ask(b'"step":%d,"record":{"call":%s,"value":%s}' % (number, encode(call), value))


def _read(of: str) -> _Flow[list[Any]]:
    items: list[Any] = []
    page: Mapping[str, Any] = {}
    while not page or page["next_cursor"]:
        page = yield from _ask(encode({"results": of, "cursor": page.get("next_cursor")})[1:-1])
        items += page["items"]
    return items


def _outcome(item: Mapping[str, Any], decode: Callable[[Any], Any], return_exceptions: bool) -> Any:
    if item["state"] == "succeeded":
        return decode(item["result"])
    error = item["error"] or {"code": item["state"], "message": "it has been retried, and has not ended"}
    kind = JobCancelled if item["state"] == "cancelled" else JobFailed
    failure = kind(item["id"], error["code"], error["message"])
    failure._is_settled = True
    if return_exceptions:
        return failure
    raise failure


def _gather(job: Job, stated: Iterable[Call[Any]], return_exceptions: bool) -> _Flow[list[Any]]:
    calls, digest = list(stated), hashlib.sha256()
    for call in calls:
        if not isinstance(call, Call):
            raise InvalidArgument("a child must be a call, such as add.call(1)")
        digest.update(b"%s\0%s\0" % (call.task.encode(), call._payload))
    name = f"a gather of {len(calls)} job(s) with the digest {digest.hexdigest()[:8]}"
    number, done = _begin(job, name)
    keys = [f"{job.id}/{number}/{index}" for index in range(len(calls))]
    if not done:
        fields = ({**call._fields, "idempotency_key": key} for call, key in zip(calls, keys, strict=True))
        job.spawn(*map(lambda call, own: dataclasses.replace(call, _fields=own), calls, fields))
        yield from _record(number, name)
        if calls:
            _interrupt(job, wait="children", result=None)
    if calls and not job._children:
        job._children = {item.get("idempotency_key"): item for item in (yield from _read("children"))}
    if not all(key in job._children for key in keys):
        raise PermanentError("a child that the job gathers is no longer stored")
    items = [job._children[key] for key in keys]
    if any(item["state"] not in _ENDED for item in items):
        _interrupt(job, wait="children", result=None)
    return [_outcome(item, call._decode, return_exceptions) for item, call in zip(items, calls, strict=True)]


def _sleep(job: Job, duration: Duration) -> _Flow[None]:
    left_ms = min(milliseconds("duration", duration), 2**53)
    number, done = _begin(job, "a sleep")
    if done:
        left_ms = done["record"]["value"] - done["age_ms"]
    else:
        yield from _record(number, "a sleep", b"%d" % left_ms)
    if left_ms > 0:
        _interrupt(job, wait_ms=left_ms, result=None)


def _previous(job: Job, return_exceptions: bool) -> _Flow[list[Any]]:
    items = yield from _read("stage")
    return [_outcome(item, job._decoder(item["task"]), return_exceptions) for item in items]


@contextmanager
def _inside_step(job: Job) -> Iterator[None]:
    outer = _stepping.set(job)
    try:
        yield
    finally:
        _stepping.reset(outer)


def _name_of(function: Callable[..., Any]) -> str:
    return f"the step `{getattr(function, '__name__', type(function).__name__)}`"


def _keep(number: int, name: str, value: object) -> _Flow[Any]:
    """Gives the value as later runs will have it."""
    try:
        text = encode_data(value, f"the result of {name}")
    except InvalidArgument as error:
        raise PermanentError(str(error)) from None
    yield from _record(number, name, text)
    return json.loads(text)


def _blocking_job(name: str) -> Job:
    job = current_job()
    if job._is_async and asyncio._get_running_loop():
        raise PermanentError(f"an async task must use `await evenhand.a{name}(...)`, and not `{name}`")
    return job


def _run(job: Job, flow: _Flow[R]) -> R:
    try:
        question = next(flow)
        while True:
            question = flow.send(job._ask(question).result())
    except StopIteration as end:
        value: R = end.value
        return value


async def _arun(job: Job, flow: _Flow[R]) -> R:
    try:
        question = next(flow)
        while True:
            question = flow.send(await asyncio.wrap_future(job._ask(question)))
    except StopIteration as end:
        value: R = end.value
        return value


def step(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Calls a function, unless an earlier run has recorded its result, which goes through JSON."""
    job, name = _blocking_job("step"), _name_of(function)
    number, done = _begin(job, name)
    with _inside_step(job):
        value = done["record"]["value"] if done else _run(job, _keep(number, name, function(*args, **kwargs)))
    result: R = decoder_of(function)(value)
    return result


@overload
async def astep(function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
@overload
async def astep(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...


async def astep(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    job, name = current_job(), _name_of(function)
    number, done = _begin(job, name)
    if done:
        return decoder_of(function)(done["record"]["value"])
    with _inside_step(job):
        value = function(*args, **kwargs)
        value = await value if isinstance(value, Awaitable) else value
    return decoder_of(function)(await _arun(job, _keep(number, name, value)))


@overload
def gather(calls: Iterable[Call[R]], *, return_exceptions: Literal[False] = False) -> list[R]: ...
@overload
def gather(calls: Iterable[Call[R]], *, return_exceptions: bool) -> list[R | JobFailed]: ...


def gather(calls: Iterable[Call[Any]], *, return_exceptions: bool = False) -> list[Any]:
    """Runs the calls as children, waits for all in no slot, and gives their results in order.

    It raises `JobFailed` for the first that has no result. `return_exceptions` puts that in its place.
    """
    job = _blocking_job("gather")
    return _run(job, _gather(job, calls, return_exceptions))


@overload
async def agather(calls: Iterable[Call[R]], *, return_exceptions: Literal[False] = False) -> list[R]: ...
@overload
async def agather(calls: Iterable[Call[R]], *, return_exceptions: bool) -> list[R | JobFailed]: ...


async def agather(calls: Iterable[Call[Any]], *, return_exceptions: bool = False) -> list[Any]:
    job = current_job()
    return await _arun(job, _gather(job, calls, return_exceptions))


def sleep(duration: Duration) -> None:
    """Waits in no slot, for up to ten years."""
    job = _blocking_job("sleep")
    _run(job, _sleep(job, duration))


async def asleep(duration: Duration) -> None:
    job = current_job()
    await _arun(job, _sleep(job, duration))


def previous_results(*, return_exceptions: bool = False) -> list[Any]:
    """The results of the stage before this job's, in order. Failures are treated as in `gather`."""
    job = _blocking_job("previous_results")
    return _run(job, _previous(job, return_exceptions))


async def aprevious_results(*, return_exceptions: bool = False) -> list[Any]:
    job = current_job()
    return await _arun(job, _previous(job, return_exceptions))
