// Running one attempt, up to the line that says how it ended.
const { inspect } = require("node:util");
const { encode, validate } = require("./codec.cjs");
const { InvalidArgument, JobFailed, PermanentError, Retry, Throttled } = require("./errors.cjs");
const { current } = require("./job.cjs");
const { leftOut } = require("./steps.cjs");
const tracing = require("./tracing.cjs");

/** @typedef {import("./app.cjs").App} App */
/** @typedef {import("./app.cjs").Definition} Definition */
/** @typedef {import("./job.cjs").Job} Job */

const TRACEBACK_CHARS = 16 * 1024;

/** A payload or a result that another attempt would not mend. */
class Unfit extends Error {
  /**
   * @param {"invalid_payload" | "invalid_result"} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @template T
 * @param {Unfit["code"]} code
 * @param {() => T} convert
 */
function fitting(code, convert) {
  try {
    return convert();
  } catch (error) {
    throw error instanceof InvalidArgument ? new Unfit(code, error.message) : error;
  }
}

/** @param {number} [ms] */
function wholeMs(ms = Number.NaN) {
  return Number.isFinite(ms) ? Math.min(Math.max(0, Math.ceil(ms)), Number.MAX_SAFE_INTEGER) : undefined;
}

/**
 * @param {Definition} definition
 * @param {unknown} error
 */
function failure({ permanent = [] }, error) {
  if (error instanceof Unfit) {
    return { error: error.message.toWellFormed(), code: error.code };
  }
  if (error instanceof Throttled) {
    return { error: error.message, throttled_ms: wholeMs(error.afterMs) ?? 0 };
  }
  const summary =
    error instanceof Error
      ? `${error.name}: ${error.message}`
      : `it threw ${typeof error === "object" ? "an object that is no Error" : inspect(error)}`;
  return {
    error: summary.slice(0, 2001).toWellFormed(),
    type: error instanceof Error ? String(error.name).toWellFormed() : undefined,
    traceback: stacksOf(error, 0).slice(0, TRACEBACK_CHARS).toWellFormed() || undefined,
    retry:
      ![PermanentError, ...permanent].some((kind) => error instanceof kind) &&
      !(error instanceof JobFailed && error.isSettled),
    retry_after_ms: error instanceof Retry ? wholeMs(error.afterMs) : undefined,
  };
}

/**
 * An error's other properties are left out, since those of an HTTP client's may hold credentials.
 * @param {unknown} error
 * @param {number} depth
 * @returns {string}
 */
function stacksOf(error, depth) {
  if (!(error instanceof Error) || depth > 4) {
    return "";
  }
  const causes = stacksOf(error.cause, depth + 1);
  const stack = String(error.stack).replace(error.message, () => error.message.slice(0, 2000));
  return `${stack}${causes && `\nCaused by ${causes}`}`;
}

/**
 * A hook that swallows an error leaves a result of null. To hooks a wait is a return, so that a transaction
 * around the task keeps what its recorded steps did.
 * @param {App} app
 * @param {Definition} definition
 * @param {Job} job
 * @param {unknown} payload
 */
function run(app, definition, job, payload) {
  /** @type {string | object} */
  let outcome = "null";
  /** @type {(depth: number) => Promise<unknown>} */
  const from = async (depth) => {
    if (depth < app.hooks.around.length) {
      /** @type {Promise<unknown> | undefined} */
      let unsettled;
      await app.hooks.around[depth](job, () => {
        unsettled = from(depth + 1).finally(() => {
          unsettled = undefined;
        });
        unsettled.catch(() => {});
        return unsettled;
      });
      return unsettled; // The hook has not awaited it.
    }
    const valid = fitting("invalid_payload", () => validate(definition.schema, payload));
    /** @type {object | undefined} */
    let ending;
    const result = await new Promise((resolve, reject) => {
      job.onInterrupt = (own) => {
        ending ??= own;
        resolve(undefined);
      };
      Promise.resolve(definition.handler(valid, job)).then(resolve, reject);
    });
    outcome = ending ?? leftOut(job) ?? fitting("invalid_result", () => encode(result, "result"));
    return result;
  };
  return current.run(job, async () => {
    try {
      await tracing.processing(job, () => from(0));
    } catch (error) {
      const hasStopped = job.isStopping && error instanceof Error && error.name === "AbortError";
      outcome = hasStopped ? { stopped: true } : failure(definition, error);
    }
    job.end(outcome);
  });
}

module.exports = { run };
