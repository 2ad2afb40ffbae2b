"""Running one attempt, up to the line that says how it ended."""

from __future__ import annotations

import asyncio
import inspect
import traceback
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any

from . import _steps, _tracing
from ._app import App
from ._codec import encode_data
from ._errors import InvalidArgument, JobFailed, PermanentError, Retry, Throttled
from ._job import Job, current, without_surrogates
from ._options import Duration, milliseconds
from ._task import Task

_TRACEBACK_CHARS = 16 * 1024

Finish = Callable[[Coroutine[Any, Any, Any]], Any]
"""Runs what a plain decorator over an async function has returned."""


def finish_on(loop: asyncio.AbstractEventLoop) -> Finish:
    return lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result()


class _Unfit(Exception):
    """A payload or a result that another attempt would not mend."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def _arguments(task: Task[..., Any, Any], payload: object) -> dict[str, Any]:
    try:
        return task._codec.decode_arguments(payload)
    except ValueError as error:
        raise _Unfit("invalid_payload", f"the payload does not fit the task: {error}") from None


def _encoded(result: object) -> bytes:
    try:
        return encode_data(result, "the result")
    except InvalidArgument as error:
        raise _Unfit("invalid_result", str(error)) from None


def _wait_ms(after: Duration) -> int:
    """A time that has already passed is no wait."""
    try:
        return min(milliseconds("after", after), 2**53)
    except InvalidArgument:
        return 0


def _failure(task: Task[..., Any, Any], error: BaseException) -> dict[str, object]:
    if isinstance(error, _Unfit):
        return {"error": without_surrogates(str(error)[:2000]), "code": error.code}
    if isinstance(error, Throttled):
        return {"error": "it was told to wait", "throttled_ms": _wait_ms(error.after)}
    # The first frame is this module's.
    parts = traceback.format_exception(
        type(error), error, error.__traceback__ and error.__traceback__.tb_next
    )
    text = "".join(part if len(part) < 2000 else part[:2000] + " [truncated]\n" for part in parts)
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    kind = type(error)
    # As the summary begins with it.
    type_name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.").removeprefix("__main__.")
    failure: dict[str, object] = {
        "error": without_surrogates(summary[:2001]),
        "type": without_surrogates(type_name),
        "traceback": without_surrogates(text[-_TRACEBACK_CHARS:]),
    }
    if isinstance(error, Retry):
        failure["retry_after_ms"] = None if error.after is None else _wait_ms(error.after)
    elif (
        isinstance(error, (PermanentError, *task._permanent))
        or isinstance(error, JobFailed)
        and error._is_settled
    ):
        failure["retry"] = False
    return failure


def _end(task: Task[..., Any, Any], job: Job, outcome: bytes | BaseException) -> None:
    job._flush()
    job._has_ended = True
    if job._ending and (isinstance(outcome, bytes) or not isinstance(outcome, Exception)):
        job._say(**job._ending)
    elif isinstance(outcome, bytes):
        job._send(b'{"token":%d,"result":%s}\n' % (job.token, outcome))
    elif job.stopping and isinstance(outcome, asyncio.CancelledError):
        job._say(stopped=True)
    else:
        job._say(**_failure(task, outcome))


def _begin(app: App, task: Task[..., Any, Any], job: Job) -> None:
    current.set(job)
    job._is_async, job._decoder = task._is_async, app._decoder


def run(app: App, task: Task[..., Any, Any], job: Job, payload: object, finish: Finish) -> None:
    """Call it in a context of its own. A hook that swallows an exception leaves a result of None.

    To hooks a wait is a return, so that a transaction around the task keeps what its recorded steps did.
    """
    _begin(app, task, job)
    outcome: bytes | BaseException = b"null"
    try:
        with _tracing.processing(job.task, job.id, job.traceparent), ExitStack() as hooks:
            for hook, is_async in app._around:
                if not is_async:
                    hooks.enter_context(hook(job))  # type: ignore[arg-type]
            with suppress(_steps.Interrupted):
                result = task._function(**_arguments(task, payload))
                outcome = _encoded(finish(result) if inspect.iscoroutine(result) else result)
                _steps.check_all_made(job)
    except BaseException as error:
        outcome = error
    _end(task, job, outcome)


async def arun(app: App, task: Task[..., Any, Any], job: Job, payload: object) -> None:
    """The same for an async task."""
    _begin(app, task, job)
    outcome: bytes | BaseException = b"null"
    try:
        with _tracing.processing(job.task, job.id, job.traceparent):
            async with AsyncExitStack() as hooks:
                for hook, is_async in app._around:
                    if is_async:
                        await hooks.enter_async_context(hook(job))  # type: ignore[arg-type]
                    else:
                        hooks.enter_context(hook(job))  # type: ignore[arg-type]
                with suppress(_steps.Interrupted):
                    outcome = _encoded(await task._function(**_arguments(task, payload)))
                    _steps.check_all_made(job)
    except BaseException as error:
        outcome = error
    _end(task, job, outcome)
