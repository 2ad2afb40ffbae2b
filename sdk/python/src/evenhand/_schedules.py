"""Schedules: jobs that Evenhand makes again and again."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypedDict
from urllib.parse import quote

from ._client import Client, Flow, Request
from ._codec import encode
from ._errors import InvalidArgument, Refused
from ._handles import JobHandle, read_pages
from ._job import current
from ._options import Call, Duration, milliseconds, with_json
from ._task import Task


class Timing(TypedDict, total=False):
    """When a schedule runs: by `cron` in a `time_zone`, or `every` so long."""

    cron: str | None
    time_zone: str | None
    every: Duration | None
    overlap: Literal["skip", "queue", "allow"] | None
    catch_up: int | None
    spread: Duration | None
    paused: bool | None


@dataclass(frozen=True)
class ScheduleInfo:
    """A schedule as it stood. `fields` has all that the HTTP API gives."""

    name: str
    tenant: str
    paused: bool
    next_runs: list[datetime]
    fields: Mapping[str, Any] = field(repr=False)


def _info(schedule: Mapping[str, Any]) -> ScheduleInfo:
    runs = [datetime.fromisoformat(text.replace("Z", "+00:00")) for text in schedule["next_runs"]]
    return ScheduleInfo(schedule["name"], schedule["tenant"], schedule["paused"], runs, schedule)


def fields_of(timing: Mapping[str, object] | str | Duration) -> dict[str, Any]:
    """A text is a cron expression, and a duration is an interval."""
    if not isinstance(timing, Mapping):
        return fields_of({"cron" if isinstance(timing, str) else "every": timing})
    fields: dict[str, Any] = {}
    for name, value in timing.items():
        if name not in Timing.__annotations__:
            raise InvalidArgument(
                f"`{name}` is no option of a schedule; there are {', '.join(Timing.__annotations__)}"
            )
        if name in ("every", "spread") and value is not None:
            fields[f"{name}_ms"] = milliseconds(name, value)
        else:
            fields[name] = value
    return fields


def declaration(task: Task[..., Any, Any], fields: Mapping[str, Any]) -> bytes:
    """What a process tells its worker of a task that has a schedule."""
    schedule = with_json(fields, "job", task.call()._encode({}))
    return with_json({"name": task.name, "tenant": task._fields.get("tenant")}, "schedule", schedule)


def tenant_of(stated: str | None) -> str:
    job = current.get()
    return stated or (job.tenant if job else "default")


def _path(tenant: str) -> str:
    return f"/v1/tenants/{quote(tenant, safe='')}/schedules"


def list_all(client: Client, tenant: str) -> Flow[list[ScheduleInfo]]:
    return [_info(item) for item in (yield from read_pages(client, f"{_path(tenant)}?"))]


class ScheduleHandle:
    """One of a tenant's schedules. Each method has an async twin, whose name begins with `a`."""

    def __init__(
        self, client: Client, tenant: str, name: str, decoder: Callable[[str], Callable[[Any], Any]]
    ) -> None:
        self.tenant, self.name = tenant, name
        self._client, self._decoder, self._path = client, decoder, f"{_path(tenant)}/{quote(name, safe='')}"

    def __repr__(self) -> str:
        return f"<ScheduleHandle {self.tenant}/{self.name}>"

    def _put(self, call: Call[Any], timing: Mapping[str, object]) -> Flow[ScheduleHandle]:
        yield from self._client.ask(
            Request("PUT", self._path, with_json(fields_of(timing), "job", call._encode({})))
        )
        return self

    def _ask(self, method: str, action: str = "") -> Flow[ScheduleInfo]:
        return _info((yield from self._client.ask(Request(method, self._path + action))))

    def _run(self) -> Flow[JobHandle[Any]]:
        body = encode({"idempotency_key": uuid.uuid4().hex})
        job = yield from self._client.ask(Request("POST", f"{self._path}/run", body))
        return JobHandle(self._client, job["id"], self._decoder(job["task"]))

    def _delete(self) -> Flow[bool]:
        try:
            yield from self._client.ask(Request("DELETE", self._path))
        except Refused as refused:
            if refused.code != "not_found":
                raise
            return False
        return True

    def info(self) -> ScheduleInfo:
        """Reads it as it stands."""
        return self._client.run(self._ask("GET"))

    async def ainfo(self) -> ScheduleInfo:
        return await self._client.arun(self._ask("GET"))

    def run(self) -> JobHandle[Any]:
        """Makes its job now."""
        return self._client.run(self._run())

    async def arun(self) -> JobHandle[Any]:
        return await self._client.arun(self._run())

    def pause(self) -> ScheduleInfo:
        """Stops it making jobs."""
        return self._client.run(self._ask("POST", "/pause"))

    async def apause(self) -> ScheduleInfo:
        return await self._client.arun(self._ask("POST", "/pause"))

    def resume(self) -> ScheduleInfo:
        """Lets it go on, from its next tick."""
        return self._client.run(self._ask("POST", "/resume"))

    async def aresume(self) -> ScheduleInfo:
        return await self._client.arun(self._ask("POST", "/resume"))

    def delete(self) -> bool:
        """Deletes it, and leaves its jobs alone. Gives whether it was there."""
        return self._client.run(self._delete())

    async def adelete(self) -> bool:
        return await self._client.arun(self._delete())
