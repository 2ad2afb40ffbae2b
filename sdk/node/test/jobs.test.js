import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import * as evenhand from "../src/index.js";
import { inline, server } from "../src/testing.js";
import { add, app, delegate, fail, patient, secondTry, summarise } from "./sample.js";

const result = async (submitted) => (await submitted).result({ timeoutMs: 60_000 });
const start = { server: () => server(new URL("sample.js", import.meta.url)), inline: () => inline(app) };

// The inline kit must behave as a real Evenhand does.
for (const name of ["server", "inline"]) {
  describe(name, () => {
    let kit;
    before(async () => {
      kit = await start[name]();
    });
    after(() => kit.close());

    test("a job has its payload and its fields, and hooks run around it", async () => {
      const handle = await add
        .using({ tenant: "acme" })
        .submit({ a: 1 }, { timeoutMs: 1500, metadata: { hooks: "1" } });
      assert.equal(await result(handle), 3);
      const { tenant, payload, timeout_ms } = await app.job(handle.id).info();
      assert.deepEqual(
        [tenant, payload, timeout_ms, await handle.logs()],
        ["acme", { a: 1 }, 1500, "before\nafter\n"],
      );
      const once = add.using({ idempotencyKey: "once" });
      assert.equal((await once.submit({ a: 1 })).id, (await once.submit({ a: 1 })).id);
    });

    test("a job and a batch give watch URLs", async () => {
      for (const handle of [await add.submit({ a: 1 }), await app.submitBatch([[add.call({ a: 1 })]])]) {
        assert.match(await handle.watchUrl({ expiresInMs: 60_000 }), new RegExp(`/watch/.*${handle.id}`));
      }
    });

    test("being throttled uses no attempt, and submissions merge by key", async () => {
      assert.equal(await result(summarise.submit(7.5)), 3);
      await assert.rejects(result(summarise.submit(-1)), /`tokens` must be a number/);
      for (const [merge, last] of [
        ["first", 1],
        ["last", 3],
      ]) {
        const handles = await app.submitMany(
          [1, 2, 3].map((n) => app.call("nobodyRunsIt", n, { key: merge, merge })),
        );
        const { payload, merged } = await handles[2].info();
        assert.deepEqual([handles[2].id, payload, merged], [handles[0].id, last, 2]);
      }
    });

    test("a failure is clear, and is retried only if that could help", async () => {
      for (const [task, payload, code, attempts, message] of [
        ["add", { a: "x" }, "invalid_payload", 1, /`payload.a`: must be a number/],
        ["fail", { how: "unencodable" }, "invalid_result", 1, /`result.total` is a bigint/],
        ["fail", { how: "huge" }, "invalid_result", 1, /1048578 bytes/],
        ["fail", { how: "permanent" }, "handler_error", 1, /PermanentError: no.*sample\.js/s],
        ["fail", { how: "listed" }, "handler_error", 1, /RangeError/],
        ["fail", { how: "text" }, "handler_error", 3, /it threw 'words'/],
        ["fail", { how: "object" }, "handler_error", 3, /an object that is no Error$/],
        ["fail", { how: "long" }, "handler_error", 3, /sample\.js/],
        ["fail", { how: "plain" }, "handler_error", 3, /Error: bad/],
      ]) {
        const handle = await app.submit(task, payload);
        await assert.rejects(result(handle), { name: "JobFailed", code, message });
        assert.equal((await handle.info()).attempts.length, attempts);
      }
    });

    test("a retry has its own wait and the checkpoint", async () => {
      assert.deepEqual(await result(secondTry.submit()), [2, { page: 4 }]);
    });

    test("what a task submits is its tenant's, and in its trace", async () => {
      const options = {
        tenant: "acme",
        traceparent: "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
      };
      const { tenant, traceparent } = await app.job(await result(delegate.submit(0, options))).info();
      assert.deepEqual({ tenant, traceparent }, options);
    });

    test("a batch runs its stages and their children", async () => {
      const batch = await app.submitBatch([[add.call({ a: 1 }), add.call({ a: 2 })], delegate.call(450)]);
      assert.equal((await batch.wait()).counts.succeeded, 453);
      assert.deepEqual(await Promise.all((await batch.jobs()).slice(0, 2).map(result)), [3, 4]);
    });

    if (name === "inline") {
      return;
    }

    test("a cancelled task's signal is aborted", async () => {
      const handle = await patient.submit();
      while (!(await handle.info()).progress) {
        await sleep(10);
      }
      await handle.cancel();
      await assert.rejects(result(handle), evenhand.JobCancelled);
      assert.equal(await handle.logs(), "tidied up\n");
    });

    test("a wait that runs out says what the job waits for", async () => {
      const handle = await app.submit("nobodys");
      await assert.rejects(handle.result({ timeoutMs: 10 }), {
        name: "WaitTimeout",
        message: /no live worker/,
      });
      await assert.rejects(handle.result({ signal: AbortSignal.timeout(10) }), { name: "TimeoutError" });
      await assert.rejects(add.submit({ a: 1 }, { priority: "urgent" }), { status: 422, field: "priority" });
    });

    test("many jobs go in parts at the tenant's rate, and each refusal has its place", async () => {
      const body = JSON.stringify({ submit_rate: { per_second: 2000, burst: 500 } });
      assert.ok((await fetch(`${kit.url}/v1/tenants/paced`, { method: "PATCH", body })).ok);
      const handles = await add.submitMany(
        Array.from({ length: 2500 }, (_, a) => ({ a })),
        { tenant: "paced" },
      );
      assert.deepEqual(
        [new Set(handles.map(({ id }) => id)).size, await result(handles[2499])],
        [2500, 2501],
      );
      const error = await app
        .submitMany([add.call({ a: 1 }), add.call({ a: 1 }, { pool: "none" })])
        .catch((e) => e);
      assert.match(error.message, /1 of 2 jobs .* job 1: `pool`/);
      assert.equal(await result(error.outcomes[0]), 3);
    });
  });
}

test("a wrong argument fails at submit, and is named", async (t) => {
  const [kit, circle] = [inline(app), {}];
  t.after(kit.close);
  circle.own = circle;
  for (const [attempt, message] of [
    [() => add.submit({ a: "1" }), /`payload.a`: must be a number/],
    [() => fail.submit({ list: [1, new Map()] }), /`payload.list.1` is of the class Map/],
    [() => fail.submit({ ratio: Number.NaN }), /`payload.ratio` is NaN/],
    [() => fail.submit({ file: Buffer.from("x") }), /`payload.file` is of the class Uint8Array/],
    [() => fail.submit([new Date("never")]), /`payload.0` is an invalid date/],
    [() => app.task("even", { schema: (n) => n % 2 === 0 }, () => {}).submit(1), /schema refuses it/],
    [
      () => app.task("slow", { schema: () => Promise.reject(new Error()) }, () => {}).submit(),
      /not be async/,
    ],
    [() => fail.submit(circle), /in a circle/],
    [() => fail.submit("é".repeat(1 << 19)), /1048578 bytes/],
    [() => add.submitMany([{ a: 1 }, {}]), /`payload.a`/],
    [() => add.submit({ a: 1 }, { tenat: "acme" }), /`tenat`/],
    [() => add.submit({ a: 1 }, { delayMs: -1 }), /`delayMs`/],
    [() => app.submitBatch([[add.call({ a: 1 }), fail.call()]]), /`stages\[0\]`/],
  ]) {
    await assert.rejects(attempt, { name: "InvalidArgument", message });
  }
  assert.deepEqual(kit.submitted, []);
});

test("the inline kit can only record", async (t) => {
  const kit = inline(app, { run: false });
  t.after(kit.close);
  const handle = await delegate.submit(1, { tenant: "acme", delayMs: 5 });
  assert.deepEqual(
    kit.submitted.map((job) => [job.task, job.payload, job.fields.delay_ms]),
    [["delegate", 1, 5]],
  );
  await assert.rejects(handle.result(), /runAll/);
  await kit.runAll();
  assert.deepEqual(
    kit.submitted.slice(1).map((job) => `${job.tenant} ${job.result}`),
    ["acme 2", "acme 3"],
  );
});
