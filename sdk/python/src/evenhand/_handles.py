"""Following jobs and batches that have been submitted."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar
from urllib.parse import quote

from ._client import Client, Flow, Request
from ._errors import JobCancelled, JobFailed
from ._options import Duration, milliseconds, seconds

R = TypeVar("R")

State = Literal["scheduled", "queued", "running", "succeeded", "failed", "cancelled"]

_POLL_SECONDS = 25.0
_TRACEBACK, _END = "[traceback]\n", "\n[end of traceback]"


@dataclass(frozen=True)
class JobInfo:
    """A job as it stood. `fields` has all that the HTTP API gives."""

    id: str
    task: str
    tenant: str
    state: State
    fields: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class BatchInfo:
    """A batch as it stood. `counts` has its jobs by state, and `fields` all that the HTTP API gives."""

    id: str
    tenant: str
    state: State
    counts: Mapping[str, int]
    fields: Mapping[str, Any] = field(repr=False)


def _job_info(job: Mapping[str, Any]) -> JobInfo:
    return JobInfo(job["id"], job["task"], job["tenant"], job["state"], job)


def _batch_info(batch: Mapping[str, Any]) -> BatchInfo:
    return BatchInfo(batch["id"], batch["tenant"], batch["state"], batch["counts"], batch)


def _await_end(client: Client, path: str, timeout: Duration | None) -> Flow[Any]:
    until = math.inf if timeout is None else time.monotonic() + seconds(timeout)
    while True:
        wait = max(0.0, min(_POLL_SECONDS, until - time.monotonic()))
        found = yield from client.ask(Request("GET", f"{path}?wait_ms={math.ceil(wait * 1000)}", waits=wait))
        if found["state"] in ("succeeded", "failed", "cancelled"):
            return found
        if time.monotonic() >= until:
            why = f": {found['waiting']['detail']}" if found.get("waiting") else ""
            raise TimeoutError(f"{found['id']} is still {found['state']}{why}")


def _watch_url(client: Client, path: str, expires_in: Duration | None) -> Flow[str]:
    life_ms = None if expires_in is None else milliseconds("expires_in", expires_in)
    body = json.dumps({"expires_in_ms": life_ms}).encode()
    return str((yield from client.ask(Request("POST", f"{path}/watch", body)))["url"])


def read_pages(client: Client, path: str) -> Flow[list[Any]]:
    """A log has a next page for as long as its job lives, so that ends at an empty one."""
    items: list[Any] = []
    cursor = ""
    while True:
        page = yield from client.ask(Request("GET", f"{path}cursor={quote(cursor)}"))
        items += page["items"]
        cursor = page["next_cursor"]
        if not cursor or "truncated" in page and not page["items"]:
            return items


class JobHandle(Generic[R]):
    """A job that has been submitted. Each method has an async twin, whose name begins with `a`."""

    def __init__(self, client: Client, id: str, decode: Callable[[Any], R]) -> None:
        self.id = id
        self._client, self._decode, self._path = client, decode, f"/v1/jobs/{quote(id, safe='')}"

    def __repr__(self) -> str:
        return f"<JobHandle {self.id}>"

    def _result(self, timeout: Duration | None) -> Flow[R]:
        job = yield from _await_end(self._client, self._path, timeout)
        if job["state"] == "succeeded":
            return self._decode(job["result"])
        code, message = job["error"]["code"], job["error"]["message"]
        if job["state"] == "cancelled":
            raise JobCancelled(self.id, code, message)
        entries = (
            (yield from read_pages(self._client, f"{self._path}/logs?")) if code == "handler_error" else []
        )
        log = "".join(entry["text"] for entry in entries if entry["attempt"] == job["attempts"][-1]["number"])
        _, mark, traceback = log.rpartition(_TRACEBACK)
        raise JobFailed(self.id, code, message, traceback.partition(_END)[0].rstrip() if mark else None)

    def _logs(self) -> Flow[str]:
        entries = yield from read_pages(self._client, f"{self._path}/logs?")
        return "".join(entry["text"] for entry in entries)

    def _ask(self, method: str, action: str = "") -> Flow[JobInfo]:
        return _job_info((yield from self._client.ask(Request(method, self._path + action))))

    def result(self, timeout: Duration | None = None) -> R:
        """Waits for its end. Raises `JobFailed`, or `TimeoutError` with what it waits for."""
        return self._client.run(self._result(timeout))

    async def aresult(self, timeout: Duration | None = None) -> R:
        return await self._client.arun(self._result(timeout))

    def info(self) -> JobInfo:
        """Reads it as it stands."""
        return self._client.run(self._ask("GET"))

    async def ainfo(self) -> JobInfo:
        return await self._client.arun(self._ask("GET"))

    def logs(self) -> str:
        """Its log so far."""
        return self._client.run(self._logs())

    async def alogs(self) -> str:
        return await self._client.arun(self._logs())

    def watch_url(self, expires_in: Duration | None = None) -> str:
        """A URL through which a browser follows its progress, with no API key. It works for 15 minutes."""
        return self._client.run(_watch_url(self._client, self._path, expires_in))

    async def awatch_url(self, expires_in: Duration | None = None) -> str:
        return await self._client.arun(_watch_url(self._client, self._path, expires_in))

    def cancel(self) -> JobInfo:
        """Ends it if it waits, and tells it to stop if it runs."""
        return self._client.run(self._ask("POST", "/cancel"))

    async def acancel(self) -> JobInfo:
        return await self._client.arun(self._ask("POST", "/cancel"))

    def retry(self) -> JobInfo:
        """Queues it again, if it has failed or been cancelled."""
        return self._client.run(self._ask("POST", "/retry"))

    async def aretry(self) -> JobInfo:
        return await self._client.arun(self._ask("POST", "/retry"))


class BatchHandle:
    """A batch that has been submitted. Each method has an async twin, whose name begins with `a`."""

    def __init__(self, client: Client, id: str, decoder: Callable[[str], Callable[[Any], Any]]) -> None:
        self.id = id
        self._client, self._decoder, self._path = client, decoder, f"/v1/batches/{quote(id, safe='')}"

    def __repr__(self) -> str:
        return f"<BatchHandle {self.id}>"

    def _ask(self, method: str, action: str = "") -> Flow[BatchInfo]:
        return _batch_info((yield from self._client.ask(Request(method, self._path + action))))

    def _jobs(self) -> Flow[list[JobHandle[Any]]]:
        path = f"/v1/jobs?batch={quote(self.id, safe='')}&order=oldest&limit=1000&"
        jobs = yield from read_pages(self._client, path)
        return [JobHandle(self._client, job["id"], self._decoder(job["task"])) for job in jobs]

    def wait(self, timeout: Duration | None = None) -> BatchInfo:
        """Waits until all its jobs have ended, however they do. Raises `TimeoutError`."""
        return _batch_info(self._client.run(_await_end(self._client, self._path, timeout)))

    async def await_end(self, timeout: Duration | None = None) -> BatchInfo:
        """The async twin of `wait`."""
        return _batch_info(await self._client.arun(_await_end(self._client, self._path, timeout)))

    def info(self) -> BatchInfo:
        """Reads it as it stands."""
        return self._client.run(self._ask("GET"))

    async def ainfo(self) -> BatchInfo:
        return await self._client.arun(self._ask("GET"))

    def jobs(self) -> list[JobHandle[Any]]:
        """The jobs that have been made so far, in order."""
        return self._client.run(self._jobs())

    async def ajobs(self) -> list[JobHandle[Any]]:
        return await self._client.arun(self._jobs())

    def watch_url(self, expires_in: Duration | None = None) -> str:
        """A URL through which a browser follows its progress, with no API key. It works for 15 minutes."""
        return self._client.run(_watch_url(self._client, self._path, expires_in))

    async def awatch_url(self, expires_in: Duration | None = None) -> str:
        return await self._client.arun(_watch_url(self._client, self._path, expires_in))

    def cancel(self) -> BatchInfo:
        """Starts no more of its jobs, and tells those that run to stop."""
        return self._client.run(self._ask("POST", "/cancel"))

    async def acancel(self) -> BatchInfo:
        return await self._client.arun(self._ask("POST", "/cancel"))

    def retry(self) -> BatchInfo:
        """Runs its failed and cancelled jobs again, stage by stage."""
        return self._client.run(self._ask("POST", "/retry"))

    async def aretry(self) -> BatchInfo:
        return await self._client.arun(self._ask("POST", "/retry"))
