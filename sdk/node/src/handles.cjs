// Following jobs and batches that have been submitted.
const { JobCancelled, JobFailed, WaitTimeout } = require("./errors.cjs");

/** @typedef {import("./client.cjs").Client} Client */
/** @typedef {import("./api.cjs").WaitOptions} WaitOptions */
/** @typedef {import("./api.cjs").WatchOptions} WatchOptions */

const POLL_MS = 25_000;
const TRACEBACK = "[traceback]\n";
const END = "\n[end of traceback]";

/**
 * @param {Client} client
 * @param {string} path
 * @param {WaitOptions} [options]
 */
async function awaitEnd(client, path, { timeoutMs = Number.POSITIVE_INFINITY, signal } = {}) {
  for (const untilMs = Date.now() + timeoutMs; ; ) {
    const waitsMs = Math.max(0, Math.min(POLL_MS, Math.ceil(untilMs - Date.now())));
    const found = await client.ask({ method: "GET", path: `${path}?wait_ms=${waitsMs}`, waitsMs, signal });
    if (["succeeded", "failed", "cancelled"].includes(found.state)) {
      return found;
    }
    if (Date.now() >= untilMs) {
      throw new WaitTimeout(
        `${found.id} is still ${found.state}${found.waiting ? `: ${found.waiting.detail}` : ""}`,
      );
    }
  }
}

/**
 * A log has a next page for as long as its job lives, so that ends at an empty one.
 * @param {Client} client
 * @param {string} path
 */
async function readPages(client, path) {
  /** @type {any[]} */
  const items = [];
  for (let cursor = ""; ; ) {
    const page = await client.ask({ method: "GET", path: `${path}cursor=${encodeURIComponent(cursor)}` });
    items.push(...page.items);
    cursor = page.next_cursor;
    if (!cursor || ("truncated" in page && page.items.length === 0)) {
      return items;
    }
  }
}

/**
 * @param {Client} client
 * @param {string} path
 * @param {WatchOptions} [options]
 * @returns {Promise<string>}
 */
async function watchUrl(client, path, { expiresInMs } = {}) {
  const body = JSON.stringify({ expires_in_ms: expiresInMs });
  return (await client.ask({ method: "POST", path: `${path}/watch`, body })).url;
}

class JobHandle {
  #client;
  #path;

  /**
   * @param {Client} client
   * @param {string} id
   */
  constructor(client, id) {
    this.id = id;
    this.#client = client;
    this.#path = `/v1/jobs/${encodeURIComponent(id)}`;
  }

  /** @param {WaitOptions} [options] */
  async result(options) {
    const job = await awaitEnd(this.#client, this.#path, options);
    if (job.state === "succeeded") {
      return job.result;
    }
    if (job.state === "cancelled") {
      throw new JobCancelled(this.id, job.error);
    }
    const entries =
      job.error.code === "handler_error" ? await readPages(this.#client, `${this.#path}/logs?`) : [];
    const last = entries.filter((entry) => entry.attempt === job.attempts.at(-1).number);
    const [, ...tracebacks] = last
      .map((entry) => entry.text)
      .join("")
      .split(TRACEBACK);
    throw new JobFailed(this.id, job.error, tracebacks.pop()?.split(END)[0].trimEnd());
  }

  info() {
    return this.#client.ask({ method: "GET", path: this.#path });
  }

  async logs() {
    return (await readPages(this.#client, `${this.#path}/logs?`)).map((entry) => entry.text).join("");
  }

  /** @param {WatchOptions} [options] */
  watchUrl(options) {
    return watchUrl(this.#client, this.#path, options);
  }

  cancel() {
    return this.#client.ask({ method: "POST", path: `${this.#path}/cancel` });
  }

  retry() {
    return this.#client.ask({ method: "POST", path: `${this.#path}/retry` });
  }
}

class BatchHandle {
  #client;
  #path;

  /**
   * @param {Client} client
   * @param {string} id
   */
  constructor(client, id) {
    this.id = id;
    this.#client = client;
    this.#path = `/v1/batches/${encodeURIComponent(id)}`;
  }

  /** @param {WaitOptions} [options] */
  wait(options) {
    return awaitEnd(this.#client, this.#path, options);
  }

  info() {
    return this.#client.ask({ method: "GET", path: this.#path });
  }

  async jobs() {
    const path = `/v1/jobs?batch=${encodeURIComponent(this.id)}&order=oldest&limit=1000&`;
    return (await readPages(this.#client, path)).map((job) => new JobHandle(this.#client, job.id));
  }

  /** @param {WatchOptions} [options] */
  watchUrl(options) {
    return watchUrl(this.#client, this.#path, options);
  }

  cancel() {
    return this.#client.ask({ method: "POST", path: `${this.#path}/cancel` });
  }

  retry() {
    return this.#client.ask({ method: "POST", path: `${this.#path}/retry` });
  }
}

module.exports = { BatchHandle, JobHandle, readPages };
