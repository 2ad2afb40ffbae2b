import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { inline, server } from "../src/testing.js";
import { add, addUp, app, fickle, nested, report, survive } from "./sample.js";

const result = async (submitted) => (await submitted).result({ timeoutMs: 60_000 });
const start = { server: () => server(new URL("sample.js", import.meta.url)), inline: () => inline(app) };

for (const name of ["server", "inline"]) {
  describe(name, () => {
    let kit;
    before(async () => {
      kit = await start[name]();
    });
    after(() => kit.close());

    test("a step runs once, and a gather keeps its order", async () => {
      const handle = await report.submit({ numbers: [3, 1, 2] });
      assert.deepEqual(await result(handle), [1, [5, 3, 4]]);
      assert.equal(await handle.logs(), "stepped\n");
    });

    test("a failed child fails its parent, or stands in its place", async () => {
      assert.deepEqual(await result(survive.submit(true)), [3, "JobFailed"]);
      await assert.rejects(result(survive.submit(false)), /JobFailed.*no/);
    });

    test("changed steps, and a wait inside a step, fail and say so", async () => {
      await assert.rejects(result(fickle.submit("other")), {
        code: "steps_changed",
        message: /is now a sleep/,
      });
      await assert.rejects(result(fickle.submit("fewer")), { code: "steps_changed", message: /and is gone/ });
      await assert.rejects(result(nested.submit()), /a sleep is inside a step/);
    });

    test("a stage reads the results of the one before", async () => {
      const batch = await app.submitBatch([[add.call({ a: 1 }), add.call({ a: 2 })], [addUp.call()]]);
      await batch.wait();
      assert.deepEqual(await Promise.all((await batch.jobs()).map(result)), [3, 4, 7]);
    });

    test("a schedule is put, run, paused and deleted", async () => {
      const options = { tenant: "clock", cron: "@yearly", timeZone: "Asia/Tokyo" };
      const handle = await app.putSchedule("yearly", add.call({ a: 1 }), options);
      const names = async () => (await app.schedules({ tenant: "clock" })).map((schedule) => schedule.name);
      assert.equal(await result(handle.run()), 3);
      assert.deepEqual([(await handle.pause()).paused, (await handle.resume()).paused], [true, false]);
      assert.deepEqual(await names(), ["yearly"]);
      assert.deepEqual([await handle.delete(), await handle.delete()], [true, false]);
      assert.deepEqual(await names(), []);
      await assert.rejects(app.putSchedule("yearly", add.call({ a: 1 }), { zone: "UTC" }), /`zone`/);
    });
  });
}

test("the inline kit shows children, and skips sleeps", async (t) => {
  const kit = inline(app);
  t.after(kit.close);
  await result(report.submit({ numbers: [1, 2], pauseMs: 86_400_000 }));
  const [parent] = kit.submitted;
  assert.deepEqual([parent.children.map((child) => child.result), parent.sleptMs], [[3, 4], 86_400_000]);
});
