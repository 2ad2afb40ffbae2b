// Schedules: jobs that Evenhand makes again and again. api.d.cts says what each method does.

const { randomUUID } = require("node:crypto");
const { OF_SCHEDULES, fieldsOf, listed, withJson } = require("./call.cjs");
const { InvalidArgument, Refused } = require("./errors.cjs");
const { JobHandle, readPages } = require("./handles.cjs");
const { current } = require("./job.cjs");

/** @typedef {import("./client.cjs").Client} Client */

/**
 * A schedule as the HTTP API takes it.
 * @param {import("./api.cjs").Timing | string} timing a text is a cron expression
 * @param {unknown} call
 */
function encodeSchedule(timing, call) {
  const fields = fieldsOf(typeof timing === "string" ? { cron: timing } : timing, OF_SCHEDULES);
  if (!("cron" in fields || "every_ms" in fields)) {
    throw new InvalidArgument("a schedule needs `cron` or `everyMs`");
  }
  return withJson(fields, "job", listed([call])[0].encode({}));
}

/** @param {string} [tenant] */
function tenantOf(tenant) {
  return tenant ?? current.getStore()?.tenant ?? "default";
}

/** @param {string} tenant */
function pathOf(tenant) {
  return `/v1/tenants/${encodeURIComponent(tenant)}/schedules`;
}

/**
 * @param {Client} client
 * @param {string} [tenant]
 */
function listAll(client, tenant) {
  return readPages(client, `${pathOf(tenantOf(tenant))}?`);
}

class ScheduleHandle {
  #client;
  #path;

  /**
   * @param {Client} client
   * @param {string} name
   * @param {string} [tenant]
   */
  constructor(client, name, tenant) {
    this.name = name;
    this.tenant = tenantOf(tenant);
    this.#client = client;
    this.#path = `${pathOf(this.tenant)}/${encodeURIComponent(name)}`;
  }

  /** @param {string} body */
  async put(body) {
    await this.#client.ask({ method: "PUT", path: this.#path, body });
    return this;
  }

  info() {
    return this.#client.ask({ method: "GET", path: this.#path });
  }

  async run() {
    const body = JSON.stringify({ idempotency_key: randomUUID() });
    const { id } = await this.#client.ask({ method: "POST", path: `${this.#path}/run`, body });
    return new JobHandle(this.#client, id);
  }

  pause() {
    return this.#client.ask({ method: "POST", path: `${this.#path}/pause` });
  }

  resume() {
    return this.#client.ask({ method: "POST", path: `${this.#path}/resume` });
  }

  async delete() {
    try {
      await this.#client.ask({ method: "DELETE", path: this.#path });
      return true;
    } catch (error) {
      if (error instanceof Refused && error.code === "not_found") {
        return false;
      }
      throw error;
    }
  }
}

module.exports = { ScheduleHandle, encodeSchedule, listAll };
