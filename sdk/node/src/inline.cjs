// A stand-in for a scheduler and a worker, which runs jobs in the process that submits them.
const { randomUUID } = require("node:crypto");
const { Client } = require("./client.cjs");
const { WaitTimeout } = require("./errors.cjs");
const { run } = require("./execution.cjs");
const { Job, current } = require("./job.cjs");
const { Submitted } = require("./submitted.cjs");

/** @typedef {import("./client.cjs").Request} Request */
/** @typedef {import("./client.cjs").Response} Response */

const FREE_THROTTLES = 20;

class Inline extends Client {
  /** @type {Submitted[]} */
  submitted = [];
  /** @type {Map<string, any>} */
  schedules = new Map();
  #app;
  #runs;
  #tokens = 0;
  /** @type {Map<string, Promise<void>>} each job's latest attempt */
  #attempts = new Map();
  /** @type {Map<string, string>} */
  #keys = new Map();
  /** @type {Map<string, any>} */
  #batches = new Map();

  /**
   * @param {import("./app.cjs").App} app
   * @param {boolean} runs
   */
  constructor(app, runs) {
    super({ retryForMs: 0 });
    this.#app = app;
    this.#runs = runs;
  }

  async runAll() {
    for (const job of this.submitted) {
      await this.#see(job);
    }
  }

  /**
   * Runs a job to its end, as far as the app has the tasks for that.
   * @param {Submitted} job
   */
  async #see(job) {
    const definition = this.#app.definitions.get(job.task);
    // Outside a job, one that runs is another caller's, and worth waiting for.
    while (definition && job.isLive && !(job.state === "running" && current.getStore())) {
      for (const child of job.state === "scheduled" ? job.children : []) {
        await this.#see(child);
      }
      if (job.state === "scheduled" && job.children.some((child) => child.isLive)) {
        return;
      }
      if (job.state === "queued" || job.state === "scheduled") {
        job.state = "running";
        const start = {
          ...job.view(),
          attempt: ++job.attempts,
          token: ++this.#tokens,
          steps: structuredClone(job.steps),
        };
        const most = Number(job.fields.max_attempts ?? definition.fields.max_attempts ?? 3);
        /** @type {Job} */
        const attempt = new Job(start, (line) => {
          const said = JSON.parse(line);
          return said.ask ? attempt.hear(job.reply(said)) : this.#obey(job, said, most);
        });
        this.#attempts.set(job.id, run(this.#app, definition, attempt, structuredClone(job.payload)));
      }
      await this.#attempts.get(job.id);
    }
  }

  /**
   * @param {Submitted} job
   * @param {any} said
   * @param {number} maxAttempts
   */
  #obey(job, said, maxAttempts) {
    job.checkpoint = said.checkpoint ?? job.checkpoint;
    if ("log" in said || said.traceback) {
      job.log.push({ attempt: job.attempts, text: `${said.log ?? `[traceback]\n${said.traceback}`}\n` });
    }
    for (const child of said.children ?? []) {
      const count = this.submitted.length;
      this.#add({ tenant: job.tenant, ...child }, job.batch);
      job.children.push(...this.submitted.slice(count));
    }
    Object.assign(job.used, said.used);
    if ("wait" in said) {
      job.state = "scheduled";
    } else if ("wait_ms" in said) {
      job.sleep(said.wait_ms);
    } else if ("throttled_ms" in said && job.throttles++ < FREE_THROTTLES) {
      job.state = "queued";
    } else if ("result" in said) {
      [job.state, job.result] = ["succeeded", said.result];
    } else if (said.error && ++job.failures < maxAttempts && !said.code && said.retry !== false) {
      job.state = "queued";
    } else if (said.error) {
      job.state = "failed";
      job.error = {
        code: said.code ?? "handler_error",
        ...(said.type && { type: said.type }),
        message: said.error,
      };
      for (const other of this.#batches.get(job.batch ?? "")?.on_failure === "cancel"
        ? this.#members(job.batch)
        : []) {
        other.steer("cancel");
      }
    }
  }

  /**
   * The id that a request's key first stood for.
   * @param {string} kind
   * @param {any} stated
   * @param {() => string} make
   */
  #firstId(kind, { tenant = "default", idempotency_key }, make) {
    const key = JSON.stringify([kind, tenant, idempotency_key ?? randomUUID()]);
    this.#keys.set(key, this.#keys.get(key) ?? make());
    return this.#keys.get(key);
  }

  /**
   * @param {any} stated
   * @param {string} [batch]
   */
  #add(stated, batch) {
    const job = new Submitted(stated, batch);
    const id = this.#firstId("job", stated, () => (this.#merge(job) ?? job).id);
    if (id === job.id) {
      this.submitted.push(job);
    }
    return { id };
  }

  /** @param {Submitted} newcomer */
  #merge({ tenant, task, payload, fields: { key, merge } }) {
    const isOpen = (/** @type {Submitted} */ job) => job.isLive && (merge === "first" || job.attempts === 0);
    const job = merge
      ? this.submitted.findLast(
          (job) => job.tenant === tenant && job.task === task && job.fields.key === key && isOpen(job),
        )
      : undefined;
    if (job) {
      [job.merged, job.payload] = [job.merged + 1, merge === "last" ? payload : job.payload];
    }
    return job;
  }

  /** @param {any} stated */
  #addBatch(stated) {
    const { stages, on_failure, hold_slots: _, idempotency_key: _key, ...shared } = stated;
    const id = this.#firstId("batch", stated, randomUUID) ?? "";
    /** @type {Submitted[]} */
    let previous = [];
    for (const { payloads, ...fields } of this.#batches.has(id) ? [] : stages) {
      const count = this.submitted.length;
      for (const payload of payloads) {
        this.#add({ ...shared, ...fields, payload }, id);
      }
      const jobs = this.submitted.slice(count);
      for (const job of jobs) {
        job.previous = previous;
      }
      previous = jobs;
    }
    this.#batches.set(id, { on_failure, tenant: shared.tenant ?? "default" });
    return { id };
  }

  /** @param {string | null | undefined} batch */
  #members(batch) {
    return this.submitted.filter((job) => job.batch === batch);
  }

  /** @param {string} id */
  #batchView(id) {
    const states = ["running", "queued", "scheduled", "failed", "cancelled", "succeeded"];
    const count = (/** @type {string} */ state) =>
      this.#members(id).filter((job) => job.state === state).length;
    const counts = Object.fromEntries(states.map((state) => [state, count(state)]));
    return { id, tenant: this.#batches.get(id).tenant, state: states.find(count), counts };
  }

  /**
   * No time passes here, so a schedule makes a job only when it is run by hand.
   * @param {string} method
   * @param {string} path
   * @param {any} body
   * @returns {Response}
   */
  #ofSchedules(method, path, body) {
    const [tenant, , name, action] = path.split("/").slice(3).map(decodeURIComponent);
    const key = `${tenant}/${name}`;
    if (!name) {
      return {
        status: 200,
        body: { items: [...this.schedules.values()].filter((one) => one.tenant === tenant) },
      };
    }
    if (method === "PUT") {
      this.schedules.set(key, { tenant, name, paused: false, next_runs: [], ...body });
    }
    const schedule = this.schedules.get(key);
    if (!schedule) {
      return { status: 404, body: { code: "not_found", detail: `there is no ${name}` } };
    }
    if (action === "run") {
      return { status: 201, body: this.#add({ ...schedule.job, tenant }) };
    }
    if (action) {
      schedule.paused = action === "pause";
    } else if (method === "DELETE") {
      this.schedules.delete(key);
    }
    return { status: 200, body: schedule };
  }

  /**
   * @param {Request} request
   * @returns {Response}
   */
  #answer(request) {
    const { pathname, searchParams } = new URL(request.path, "http://inline");
    const [collection, id, action] = pathname.split("/").slice(2);
    const [isJob, body] = [collection === "jobs", JSON.parse(request.body ?? "null")];
    if (collection === "tenants") {
      return this.#ofSchedules(request.method, pathname, body);
    }
    if (body && action !== "watch") {
      const items = body.jobs?.map((/** @type {any} */ job) => this.#add(job));
      return { status: 200, body: items ? { items } : isJob ? this.#add(body) : this.#addBatch(body) };
    }
    if (!id) {
      return { status: 200, body: { items: this.#members(searchParams.get("batch")) } };
    }
    const jobs = isJob ? this.submitted.filter((job) => job.id === id) : this.#members(id);
    if (jobs.length === 0) {
      return { status: 404, body: { code: "not_found", detail: `there is no ${id}` } };
    }
    if (action === "watch") {
      return { status: 200, body: { url: `http://evenhand.invalid/watch/${id}` } };
    }
    for (const job of jobs) {
      job.steer(action);
    }
    const view = action === "logs" ? { items: jobs[0].log } : isJob ? jobs[0].view() : this.#batchView(id);
    if (searchParams.has("wait_ms") && jobs.some((job) => job.isLive)) {
      throw new WaitTimeout(`${id} has not run: call runAll(), and see that the app has its task`);
    }
    return { status: 200, body: view };
  }

  /**
   * A job that a job submits runs after it, as on a worker of one slot, unless it is waited for.
   * @param {Request} request
   */
  async send(request) {
    const response = request.method !== "GET" && this.#answer(request);
    if (this.#runs && (!current.getStore() || request.waitsMs !== undefined)) {
      await this.runAll();
    }
    return response || this.#answer(request);
  }
}

module.exports = { Inline };
