"""A stand-in for a scheduler and a worker, which runs jobs in the process that submits them."""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import json
import uuid
from collections import Counter
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from . import _execution
from ._app import App
from ._client import Client, Request, Response
from ._job import Job, current
from ._task import Task

_Attempt = tuple["Task[..., Any, Any]", Job, object]
_FREE_THROTTLES = 20
_LIVE = ("scheduled", "queued", "running")
_SHARED_BY_STAGES = ("tenant", "pool", "priority", "metadata", "deadline", "traceparent")


@dataclass
class Submitted:
    """A job that a test has submitted. `fields` has its options, under the HTTP API's names."""

    task: str
    tenant: str
    payload: Any
    fields: dict[str, Any]
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    batch: str | None = None
    state: str = "queued"
    attempts: int = 0
    result: Any = None
    error: dict[str, str] | None = None
    merged: int = 0
    used: dict[str, float] = field(default_factory=dict)
    children: list[Submitted] = field(default_factory=list, repr=False)
    slept_ms: int = 0
    """How long it would have slept in all."""
    _steps: list[dict[str, Any]] = field(default_factory=list, repr=False)
    _previous: list[Submitted] = field(default_factory=list, repr=False)
    _throttles: int = field(default=0, repr=False)
    _checkpoint: str | None = field(default=None, repr=False)
    _failures: int = field(default=0, repr=False)
    _log: list[dict[str, Any]] = field(default_factory=list, repr=False)

    def _view(self) -> dict[str, Any]:
        attempts = [{"number": number + 1} for number in range(self.attempts)]
        return {**self.fields, **vars(self), "attempts": attempts}

    def _reply(self, asked: dict[str, Any]) -> dict[str, Any]:
        if "step" in asked:
            self._steps.append({"number": asked["step"], "record": asked["record"], "age_ms": 0})
        kin = {"children": self.children, "stage": self._previous}.get(asked.get("results", ""), [])
        return {"answer": asked["ask"], "items": [job._view() for job in kin], "next_cursor": None}

    def _sleep(self, length_ms: int) -> None:
        self.state, self.slept_ms = "queued", self.slept_ms + length_ms
        for step in self._steps:
            step["age_ms"] += length_ms


def _finish_apart(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """This thread may have a loop already."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, coroutine).result()


class Inline(Client):
    """`submitted` has every job so far, children too, in order. `schedules` are by tenant and name."""

    def __init__(self, app: App, runs: bool) -> None:
        super().__init__(None, None, 0)
        self.submitted: list[Submitted] = []
        self.schedules: dict[tuple[str, str], dict[str, Any]] = {}
        self._app, self._runs, self._tokens = app, runs, itertools.count(1)
        self._by_id: dict[str, Submitted] = {}
        self._keys: dict[tuple[str, str, str], str] = {}
        self._batches: dict[str, dict[str, Any]] = {}

    def run_all(self) -> None:
        """Runs the queued jobs of the app's tasks, with their retries and their children."""
        for task, job, payload in self._attempts():
            if task._is_async:
                _finish_apart(_execution.arun(self._app, task, job, payload))
            else:
                contextvars.copy_context().run(_execution.run, self._app, task, job, payload, _finish_apart)

    async def arun_all(self) -> None:
        """The same, with async tasks on this loop."""
        for task, job, payload in self._attempts():
            if task._is_async:
                await asyncio.create_task(_execution.arun(self._app, task, job, payload))
            else:
                finish = _execution.finish_on(asyncio.get_running_loop())
                await asyncio.to_thread(_execution.run, self._app, task, job, payload, finish)

    def _attempts(self) -> Iterator[_Attempt]:
        for job in self.submitted:
            yield from self._attempts_at(job)

    def _attempts_at(self, job: Submitted) -> Iterator[_Attempt]:
        while job.state in ("queued", "scheduled") and job.task in self._app._tasks:
            for child in job.children if job.state == "scheduled" else []:
                yield from self._attempts_at(child)
            if job.state == "scheduled" and any(child.state in _LIVE for child in job.children):
                return
            yield self._app._tasks[job.task], self._begin(job), job.payload

    def _begin(self, job: Submitted) -> Job:
        job.state, job.attempts = "running", job.attempts + 1
        start = {**job._view(), "attempt": job.attempts, "token": next(self._tokens)}
        start |= {"checkpoint": job._checkpoint, "steps": job._steps}
        attempt: Job = Job(start, lambda line: self._obey(job, attempt, json.loads(line)))
        return attempt

    def _obey(self, job: Submitted, attempt: Job, said: dict[str, Any]) -> None:
        job._checkpoint = said.get("checkpoint", job._checkpoint)
        for name, mark in (("log", ""), ("traceback", "[traceback]\n")):
            if name in said:
                job._log.append({"attempt": job.attempts, "text": f"{mark}{said[name]}\n"})
        for child in said.get("children", []):
            count, added = len(self.submitted), self._add({"tenant": job.tenant, **child}, job.batch)
            job.children += [added] if len(self.submitted) > count else []
        job.used |= said.get("used", {})
        if "ask" in said:
            attempt._hear(job._reply(said))
        elif "wait" in said:
            job.state = "scheduled"
        elif "wait_ms" in said:
            job._sleep(said["wait_ms"])
        elif "throttled_ms" in said and job._throttles < _FREE_THROTTLES:
            job.state, job._throttles = "queued", job._throttles + 1
        elif "result" in said:
            job.state, job.result = "succeeded", said["result"]
        elif "error" in said:
            job._failures += 1
            most = (
                job.fields.get("max_attempts") or self._app._tasks[job.task]._fields.get("max_attempts") or 3
            )
            job.state = "queued"
            if "code" in said or said.get("retry") is False or job._failures >= most:
                error = {"code": said.get("code", "handler_error"), "message": said["error"]}
                job.state, job.error = "failed", error | {name: said[name] for name in said.keys() & {"type"}}
                if job.batch and self._batches[job.batch].get("on_failure") == "cancel":
                    self._steer(self._members(job.batch), "cancel")

    def _add(self, fields: dict[str, Any], batch: str | None = None) -> Submitted:
        task, tenant, payload = (
            fields.pop("task"),
            fields.pop("tenant", "default"),
            fields.pop("payload", None),
        )
        job = Submitted(task, tenant, payload, fields, batch=batch)
        request = ("job", tenant, fields.get("idempotency_key", job.id))
        if request not in self._keys:
            self._keys[request] = (self._merge(job) or job).id
        if self._keys[request] == job.id:
            self.submitted.append(job)
        return self._by_id.setdefault(self._keys[request], job)

    def _merge(self, new: Submitted) -> Submitted | None:
        merge, same = new.fields.get("merge"), (new.tenant, new.task, new.fields.get("key"))
        for job in reversed(self.submitted) if merge else []:
            is_open = job.state in _LIVE and (merge == "first" or job.attempts == 0)
            if is_open and (job.tenant, job.task, job.fields.get("key")) == same:
                job.merged, job.payload = job.merged + 1, new.payload if merge == "last" else job.payload
                return job
        return None

    def _add_batch(self, fields: dict[str, Any]) -> str:
        key = ("batch", fields.setdefault("tenant", "default"), fields["idempotency_key"])
        id = self._keys.setdefault(key, str(uuid.uuid4()))
        shared = {name: fields[name] for name in _SHARED_BY_STAGES if name in fields}
        previous: list[Submitted] = []
        for stage in fields["stages"] if self._batches.setdefault(id, fields) is fields else []:
            payloads = stage.pop("payloads")
            jobs = [self._add({**shared, **stage, "payload": payload}, id) for payload in payloads]
            for job in jobs:
                job._previous = previous
            previous = jobs
        return id

    def _members(self, batch: str) -> list[Submitted]:
        return [job for job in self.submitted if job.batch == batch]

    def _steer(self, jobs: list[Submitted], action: str) -> None:
        for job in jobs:
            if action == "cancel" and job.state in ("queued", "scheduled"):
                self._steer(job.children, action)
                job.state, job.error = "cancelled", {"code": "cancelled", "message": "the job was cancelled"}
            elif action == "retry" and job.state in ("failed", "cancelled"):
                self._steer(job.children if job._steps else [], action)
                job.state, job.error, job._failures = "queued", None, 0

    def _batch_view(self, id: str) -> dict[str, Any]:
        counts = Counter(job.state for job in self._members(id))
        state = next(
            name
            for name in ("running", "queued", "scheduled", "failed", "cancelled", "succeeded")
            if counts[name]
        )
        return {"id": id, "tenant": self._batches[id]["tenant"], "state": state, "counts": counts}

    def _of_schedules(self, method: str, path: str, body: Any) -> Response:
        """No time passes here, so a schedule makes a job only when it is run by hand."""
        tenant, _, name, action = [*map(unquote, path.split("/")[3:]), "", ""][:4]
        if not name:
            items = [item for (own, _), item in sorted(self.schedules.items()) if own == tenant]
            return Response(200, {"items": items, "next_cursor": None})
        if method == "PUT":
            self.schedules[tenant, name] = {
                "tenant": tenant,
                "name": name,
                "paused": False,
                "next_runs": [],
                **body,
            }
        if (schedule := self.schedules.get((tenant, name))) is None:
            return Response(404, {"status": 404, "code": "not_found", "detail": f"there is no {name}"})
        if action == "run":
            return Response(201, self._add({**schedule["job"], "tenant": tenant})._view())
        if action:
            schedule["paused"] = action == "pause"
        return Response(200, self.schedules.pop((tenant, name)) if method == "DELETE" else schedule)

    def _answer(self, request: Request) -> Response:
        address = urlsplit(request.path)
        collection, id, action = [*address.path.split("/")[2:], "", ""][:3]
        is_job, body = collection == "jobs", json.loads(request.body or "null")
        if collection == "tenants":
            return self._of_schedules(request.method, address.path, body)
        if id == "bulk":
            return Response(200, {"items": [{"id": self._add(job).id} for job in body["jobs"]]})
        if body and action != "watch":
            return Response(201, {"id": self._add(body).id if is_job else self._add_batch(body)})
        if not id:
            members = self._members(parse_qs(address.query)["batch"][0])
            return Response(200, {"items": [job._view() for job in members], "next_cursor": None})
        if id not in (self._by_id if is_job else self._batches):
            return Response(404, {"status": 404, "code": "not_found", "detail": f"there is no {id}"})
        if action == "watch":
            return Response(200, {"url": f"http://evenhand.invalid/watch/{id}"})
        if action == "logs":
            return Response(200, {"items": self._by_id[id]._log, "next_cursor": None})
        self._steer([self._by_id[id]] if is_job else self._members(id), action)
        view = self._by_id[id]._view() if is_job else self._batch_view(id)
        if "wait_ms" in address.query and view["state"] in _LIVE:
            raise TimeoutError(f"{id} has not run: call run_all(), and see that the app has its task")
        return Response(200, view)

    def _is_time_to_run(self, request: Request) -> bool:
        """A job that a job submits runs after it, as on a worker of one slot, unless it is waited for."""
        return self._runs and (current.get() is None or "wait_ms" in request.path)

    def send(self, request: Request) -> Response:
        response = self._answer(request) if request.method == "POST" else None
        if self._is_time_to_run(request):
            self.run_all()
        return response or self._answer(request)

    async def asend(self, request: Request) -> Response:
        response = self._answer(request) if request.method == "POST" else None
        if self._is_time_to_run(request):
            await self.arun_all()
        return response or self._answer(request)
