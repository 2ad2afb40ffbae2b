export type State = "scheduled" | "queued" | "running" | "succeeded" | "failed" | "cancelled";
export type Priority = "high" | "normal" | "low";

/** The fields of a job. `undefined` leaves one unstated. */
export interface Options {
  tenant?: string;
  pool?: string;
  priority?: Priority;
  delayMs?: number;
  runAt?: Date;
  deadline?: Date;
  timeoutMs?: number;
  stallTimeoutMs?: number;
  maxAttempts?: number;
  backoffMs?: number;
  maxLost?: number;
  cost?: number;
  runtimeHintMs?: number;
  slots?: number;
  resources?: Record<string, number>;
  require?: Record<string, string>;
  prefer?: Record<string, string>;
  spread?: string;
  preemptible?: boolean;
  metadata?: Record<string, string>;
  idempotencyKey?: string;
  traceparent?: string;
  key?: string;
  keyLimit?: number;
  merge?: "first" | "last";
  maxDelayMs?: number;
  quota?: string;
  uses?: Record<string, number>;
}

/** What Zod, Valibot, ArkType and other libraries of the Standard Schema have. */
export interface Schema<P> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Validated<P> | Promise<Validated<P>>;
  };
}

export type Validated<P> =
  | { readonly value: P; readonly issues?: undefined }
  | {
      readonly issues: ReadonlyArray<{
        readonly message: string;
        readonly path?: ReadonlyArray<PropertyKey | { readonly key: PropertyKey }> | undefined;
      }>;
    };

/** When a schedule runs: by `cron` in a `timeZone`, or `everyMs`. */
export interface Timing {
  cron?: string;
  timeZone?: string;
  everyMs?: number;
  overlap?: "skip" | "queue" | "allow";
  catchUp?: number;
  spreadMs?: number;
  paused?: boolean;
}

/** The fields of a job here are its jobs' defaults. */
export interface TaskOptions<P> extends Options {
  /** Checks each payload when it is submitted, and again before it runs. A function gives the payload or `true`, or else throws or gives `false`. */
  schema?: Schema<P> | ((payload: unknown) => P | boolean);
  /** A worker that starts puts a schedule of the task's name, with no payload. A text is a cron expression. */
  schedule?: Timing | string;
  /** An error of one of these classes fails the job for good. */
  permanent?: ReadonlyArray<abstract new (...args: never[]) => unknown>;
}

export interface WatchOptions {
  /** For how long the URL works: 15 minutes unless stated, and at most 24 hours. */
  expiresInMs?: number;
}

export interface BatchOptions
  extends Pick<Options, "tenant" | "idempotencyKey" | "pool" | "priority" | "metadata" | "deadline"> {
  onFailure?: "continue" | "cancel";
  holdSlots?: boolean;
}

export interface WaitOptions {
  /** Past this it rejects with a `WaitTimeout`. The job goes on. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** One attempt at a job. */
export interface Job {
  /** The same in every attempt: use it to make side effects idempotent. */
  readonly id: string;
  readonly task: string;
  readonly tenant: string;
  /** From 1. */
  readonly attempt: number;
  /** It grows with each attempt, so another system can refuse an older attempt's writes. */
  readonly token: number;
  readonly metadata: Readonly<Record<string, string>>;
  readonly traceparent: string | undefined;
  readonly gang: { rank: number; size: number; addresses: string[]; port: number } | undefined;
  /** Aborted when it should return: for a cancellation, a time-out, a shutdown or a lost lease. */
  readonly signal: AbortSignal;
  /** What was last saved, in this attempt or an earlier one. */
  readonly checkpoint: unknown;
  /** Keeps up to 256 KiB of JSON for the next attempt. */
  saveCheckpoint(value: unknown): void;
  /** Says how far it has come, from 0 to 1. */
  progress(fraction: number, message?: string): void;
  /** Says what this attempt has really used of its quota's rates, in all. */
  used(amounts: Record<string, number>): void;
  /** Adds a line to the job's log, as `console.log` does. */
  log(text: string): void;
  /** Adds child jobs. Give them idempotency keys, or another attempt adds them again. */
  spawn(...calls: Call[]): void;
}

/** A job that has been encoded, and not submitted. */
export interface Call<R = unknown> {
  readonly task: string;
  /** Only for the compiler. */
  readonly result?: R;
}

/** A job as the HTTP API gives it. */
export interface JobInfo extends Record<string, unknown> {
  id: string;
  task: string;
  tenant: string;
  state: State;
}

/** A batch as the HTTP API gives it. */
export interface BatchInfo extends Record<string, unknown> {
  id: string;
  tenant: string;
  state: State;
  counts: Record<State, number>;
}

export interface JobHandle<R = unknown> {
  readonly id: string;
  /** Waits for its end, and rejects with a `JobFailed` unless it succeeded. */
  result(options?: WaitOptions): Promise<R>;
  info(): Promise<JobInfo>;
  /** Its log so far. */
  logs(): Promise<string>;
  /** A URL through which a browser follows its progress, with no API key. */
  watchUrl(options?: WatchOptions): Promise<string>;
  /** Ends it if it waits, and tells it to stop if it runs. */
  cancel(): Promise<JobInfo>;
  /** Queues it again, if it has failed or been cancelled. */
  retry(): Promise<JobInfo>;
}

export interface BatchHandle {
  readonly id: string;
  /** Waits until all its jobs have ended, however they do. */
  wait(options?: WaitOptions): Promise<BatchInfo>;
  info(): Promise<BatchInfo>;
  /** The jobs that have been made so far, in order. */
  jobs(): Promise<JobHandle[]>;
  /** A URL through which a browser follows its progress, with no API key. */
  watchUrl(options?: WatchOptions): Promise<string>;
  cancel(): Promise<BatchInfo>;
  /** Runs its failed and cancelled jobs again, stage by stage. */
  retry(): Promise<BatchInfo>;
}

/** A schedule as the HTTP API gives it. */
export interface ScheduleInfo extends Record<string, unknown> {
  name: string;
  tenant: string;
  paused: boolean;
  next_runs: string[];
}

export interface ScheduleHandle {
  readonly name: string;
  readonly tenant: string;
  info(): Promise<ScheduleInfo>;
  /** Makes its job now. */
  run(): Promise<JobHandle>;
  pause(): Promise<ScheduleInfo>;
  /** Lets it go on, from its next tick. */
  resume(): Promise<ScheduleInfo>;
  /** Deletes it, and leaves its jobs alone. Gives whether it was there. */
  delete(): Promise<boolean>;
}

export interface Task<P, R> {
  readonly name: string;
  /** The same task, with these fields on the jobs that it submits. */
  using(options: Options): Task<P, R>;
  /** A job for a bulk submission, a batch or a child. */
  call(payload: P, options?: Options): Call<R>;
  /** Resolves once the job is stored. */
  submit(payload: P, options?: Options): Promise<JobHandle<R>>;
  /** A job for each payload. All are checked first. It rejects with a `BulkError` if any is refused. */
  submitMany(payloads: Iterable<P>, options?: Options): Promise<JobHandle<R>[]>;
}

export type Handler<P, R> = (payload: P, job: Job) => R | Promise<R>;
export type Around = (job: Job, run: () => Promise<unknown>) => unknown;

export interface AppOptions {
  /** EVENHAND_URL unless stated. It is read at the first request. */
  url?: string;
  /** EVENHAND_TOKEN unless stated. */
  token?: string;
  /** What each attempt records; a digest of the app's file unless stated. */
  version?: string;
  /** For how long a request that is throttled or unanswered is sent again; 10,000 unless stated. */
  retryForMs?: number;
}

export class App {
  constructor(options?: AppOptions);
  task<P = void, R = unknown>(name: string, handler: Handler<P, R>): Task<P, R>;
  task<P = void, R = unknown>(name: string, options: TaskOptions<P>, handler: Handler<P, R>): Task<P, R>;
  /** Runs in each worker process before it takes a job. */
  onStartup(hook: () => unknown): void;
  /** Runs in each worker process after its last job. */
  onShutdown(hook: () => unknown): void;
  /** Wraps each attempt. The hook must await `run()`. */
  around(hook: Around): void;
  /** A job of a task that is defined elsewhere. */
  call<R = unknown>(task: string, payload?: unknown, options?: Options): Call<R>;
  submit<R = unknown>(task: string, payload?: unknown, options?: Options): Promise<JobHandle<R>>;
  /** Any number of calls, each accepted or refused by itself. It rejects with a `BulkError` if any is refused. */
  submitMany<R>(calls: Iterable<Call<R>>): Promise<JobHandle<R>[]>;
  /** Stages that run one after another, all or none. A stage is calls of one task. */
  submitBatch(stages: Iterable<Call | Iterable<Call>>, options?: BatchOptions): Promise<BatchHandle>;
  /** The handle of a job that was submitted before. */
  job<R = unknown>(id: string): JobHandle<R>;
  batch(id: string): BatchHandle;
  /** Makes a schedule or replaces it. Putting the same one again changes nothing. */
  putSchedule(name: string, call: Call, options: Timing & { tenant?: string }): Promise<ScheduleHandle>;
  /** The handle of a schedule that was put before. */
  schedule(name: string, options?: { tenant?: string }): ScheduleHandle;
  /** A tenant's schedules, by name. */
  schedules(options?: { tenant?: string }): Promise<ScheduleInfo[]>;
}

/** The job that this code is running for. It throws outside one. */
export function currentJob(): Job;

/** Does some work, unless an earlier run of this job has recorded its result, which goes through JSON. */
export function step<R>(name: string, work: () => R | Promise<R>): Promise<R>;

/** Runs the calls as children, waits for all in no slot, and gives their results in order. It rejects with a `JobFailed` for the first that has none. */
export function gather<R>(calls: Iterable<Call<R>>, options?: { returnExceptions?: false }): Promise<R[]>;
/** The same, with a `JobFailed` in the place of each missing result. */
export function gather<R>(
  calls: Iterable<Call<R>>,
  options: { returnExceptions: boolean },
): Promise<(R | JobFailed)[]>;

/** Waits in no slot, for up to ten years. */
export function sleep(ms: number): Promise<void>;

/** The results of the stage before this job's, in order. Failures are treated as in `gather`. */
export function previousResults<R = unknown>(options?: { returnExceptions?: boolean }): Promise<R[]>;

/** Gives the body's JSON, or throws an `InvalidSignature`. `body` must be the very bytes that came. */
export function verifyWebhook(
  secret: string,
  headers: Record<string, string | string[] | undefined> | Iterable<[string, string]>,
  body: string | Uint8Array,
  options?: { toleranceMs?: number },
): unknown;

/** The base of all that the SDK throws. */
export class EvenhandError extends Error {}
/** A payload or an option is wrong. Nothing has been sent. */
export class InvalidArgument extends EvenhandError {}
export class InvalidSignature extends EvenhandError {}
/** Evenhand gave no answer in time. A submission may or may not have been stored. */
export class Unavailable extends EvenhandError {}
export class WaitTimeout extends EvenhandError {}

/** Evenhand would not carry out a request. */
export class Refused extends EvenhandError {
  readonly status: number;
  readonly code: string;
  readonly field: string | undefined;
}

/** A limit still held after the app's `retryForMs`. */
export class LimitExceeded extends Refused {
  readonly limit: string | undefined;
  readonly retryAfterMs: number;
}

export class BulkError extends EvenhandError {
  /** For each job, in order. */
  readonly outcomes: (JobHandle | EvenhandError)[];
}

/** A job ended without a result. */
export class JobFailed extends EvenhandError {
  readonly id: string;
  readonly code: string;
  /** The stack in the worker, if its task threw. */
  readonly traceback: string | undefined;
}

export class JobCancelled extends JobFailed {}

/** Throw it in a task to fail the job for good. */
export class PermanentError extends Error {}

/** Throw it in a task to fail the attempt, with a wait of your own in place of the backoff. */
export class Retry extends Error {
  constructor(options?: { afterMs?: number; message?: string; cause?: unknown });
  readonly afterMs: number | undefined;
}

/** Throw it in a task when an outside service says to wait. It pauses the quota, and uses no attempt. */
export class Throttled extends Error {
  constructor(options: { afterMs: number; cause?: unknown });
  readonly afterMs: number;
}
