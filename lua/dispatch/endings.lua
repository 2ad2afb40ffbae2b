-- How an attempt ends, and what that means for its job.
local attempts = require('lifecycle.attempts')
local batches = require('state.batches')
local breaker = require('tenancy.breaker')
local copies = require('batching.copies')
local fields = require('state.fields')
local held_slots = require('batching.held_slots')
local history = require('state.history')
local jobs = require('state.jobs')
local lifecycle = require('lifecycle.lifecycle')
local limits = require('admission.limits')
local meter = require('admission.meter')
local new_errors = require('books.new_errors')
local parents = require('batching.parents')
local runtimes = require('books.runtimes')
local shapes = require('state.shapes')
local share_tasks = require('books.share_tasks')
local shares = require('queue.shares')
local sizes = require('batching.sizes')
local spending = require('gates.spending')
local splits = require('batching.splits')
local task_totals = require('books.task_totals')
local totals = require('books.totals')
local usage = require('books.usage')
local workers = require('state.workers')

local endings = {}

--- What a tenant that is heavy while memory is short keeps of a job's attempts, and of an error's message.
local FEW_ATTEMPTS, SHORT_BYTES = 2, 200
local MAX_BACKOFF_MS = 60 * 60 * 1000
local DEFAULTS = fields.DEFAULTS
--- From this many on, a job's hand-backs are a sign that it never gets the time that it needs.
local REPEATED_HAND_BACKS = 3
local MAX_UNSTARTED_WAIT_MS = 60000
--- Past this many in a row, an attempt that is throttled has failed.
local FREE_THROTTLES = 20

--- Attempts that say nothing of how long their job takes.
local CUT_SHORT = { handed_back = true, throttled = true, suspended = true }
--- What an attempt that obeyed an order to stop is recorded as.
local STOPPED_AS = {
  cancel = 'cancelled',
  deadline = 'timed_out',
  quarantine = 'handed_back',
  drain = 'handed_back',
  beaten = 'cancelled',
}

---@class Failure
---@field code string `throttled` and `suspended` ask for a wait: of `retry_after_ms`, or else for its children
---@field message string
---@field type? string
---@field permanent? boolean
---@field retry_after_ms? integer
---@field max_attempts? integer its task's default
---@field backoff_ms? integer its task's default

--- Doubles with each failure up to a cap; jitter adds up to a quarter, and follows from the id.
---@param job Job
---@return integer
local function backoff_ms(job)
  local first, failures = job.options.backoff_ms or DEFAULTS.backoff_ms, job.trail.failures
  local delay = math.min(first * 2 ^ math.min(failures - 1, 40), math.max(first, MAX_BACKOFF_MS))
  local jitter = tonumber(redis.sha1hex(job.id .. failures):sub(1, 4), 16) / 65536 / 4
  return math.floor(delay * (1 + jitter))
end

---@param call Call
---@param job Job
---@param outcome string
---@param failure? Failure
local function record(call, job, outcome, failure)
  local trail = jobs.trail(call, job)
  local is_heavy = limits.is_heavy(call, shares.open(call, job.pool, job.tenant), 0)
  if is_heavy and failure and #failure.message > SHORT_BYTES then
    failure.message = failure.message:sub(1, SHORT_BYTES):gsub('[\192-\255][\128-\191]*$', '') .. ' [truncated]'
  end
  trail.ended = (trail.ended or 0) + 1
  totals.count(call.pools[job.pool], 'attempts_' .. outcome, 1)
  history.add(job, {
    number = trail.ended,
    worker = job.worker,
    worker_name = (workers.get(call, job.worker) or {}).name,
    version = jobs.version(job),
    started_at = job.since_ms,
    finished_at = call.now,
    outcome = outcome,
    error = failure and { code = failure.code, type = failure.type, message = failure.message },
    measured = trail.measured,
    gpus = trail.gpus,
  }, is_heavy and FEW_ATTEMPTS or nil)
end

--- A lost or handed-back job was not at fault, so it keeps its place in line.
---@param call Call
---@param job Job
---@param outcome 'lost'|'handed_back'|'preempted'|'unstarted'
local function interrupted(call, job, outcome)
  local trail, max_lost = job.trail, job.options.max_lost or DEFAULTS.max_lost
  if outcome == 'lost' then
    trail.lost = (trail.lost or 0) + 1
    if trail.lost > max_lost then
      local problem = 'its worker died or went silent %d time(s), and `max_lost` is %d'
      return lifecycle.abandon(call, job, 'failed', 'lease_lost', problem:format(trail.lost, max_lost))
    end
  elseif max_lost == 0 and outcome ~= 'unstarted' then
    return lifecycle.abandon(call, job, 'failed', 'interrupted', 'it was stopped early, and `max_lost` is 0')
  elseif outcome ~= 'preempted' then
    trail.handed_back = (trail.handed_back or 0) + 1
    totals.count(call.pools[job.pool], 'repeated_hand_backs', trail.handed_back >= REPEATED_HAND_BACKS and 1 or 0)
  end
  if outcome == 'unstarted' and trail.handed_back >= REPEATED_HAND_BACKS and not job.options.rank then
    -- The shortage may be of its own making, so the jobs behind it get a chance.
    local wait_ms = math.min(MAX_UNSTARTED_WAIT_MS, 1000 * 2 ^ (trail.handed_back - REPEATED_HAND_BACKS))
    return lifecycle.move(call, job, 'scheduled', call.now + wait_ms, 'backoff')
  end
  lifecycle.move(call, job, 'queued', job.created_ms, 'front')
end

---@param call Call
---@param job Job
---@param failure Failure
local function failed(call, job, failure)
  local trail = job.trail
  trail.failures = (trail.failures or 0) + 1
  new_errors.note(call, job, failure)
  if failure.max_attempts or failure.backoff_ms then
    local own = job.options
    local max_attempts, backoff = own.max_attempts or failure.max_attempts, own.backoff_ms or failure.backoff_ms
    jobs.change_options(call, job, { max_attempts = max_attempts, backoff_ms = backoff })
  end
  if failure.permanent or trail.failures >= (job.options.max_attempts or DEFAULTS.max_attempts) then
    return lifecycle.abandon(call, job, 'failed', failure.code, failure.message, nil, failure.type)
  end
  totals.count(call.pools[job.pool], 'retries', 1)
  local delay = failure.retry_after_ms or backoff_ms(job)
  if delay > 0 then
    lifecycle.move(call, job, 'scheduled', call.now + delay, 'backoff')
  else
    lifecycle.move(call, job, 'queued', call.now)
  end
end

--- Counts what an attempt that is ending has used.
---@param call Call
---@param share Share
---@param job Job
---@param outcome string
local function account(call, share, job, outcome)
  local trail, runtime_ms = job.trail, call.now > job.since_ms and call.now - job.since_ms or 0
  share_tasks.count(call, share, job.task, runtime_ms * (job.options.slots or 1), outcome)
  task_totals.count(share.pool, job.task, outcome)
  if share.policy.submit_rate then
    meter.correct(call, share, job)
  end
  if job.options.resources then
    usage.held(share, job.options.resources, runtime_ms)
  end
  if trail.stop == 'cancel' then
    usage.add(share, usage.stops, 1)
    usage.add(share, usage.stop_ms, math.max(0, call.now - trail.stop_ms))
    totals.stopped(share.pool, math.max(0, call.now - trail.stop_ms))
  end
  if outcome == 'preempted' then
    local wasted_ms = (call.now - (trail.checkpoint_ms or job.since_ms)) * (job.options.slots or 1)
    trail.wasted = not trail.checkpoint_ms and (trail.wasted or 0) + 1 or nil
    usage.add(share, usage.preemptions, 1)
    usage.add(share, usage.wasted_ms, math.max(0, wasted_ms))
    totals.count(share.pool, 'wasted_ms', math.max(0, wasted_ms))
  elseif outcome ~= 'lost' and outcome ~= 'handed_back' and outcome ~= 'throttled' then
    runtimes.learn(share, runtime_ms)
  end
  if outcome == 'succeeded' then
    totals.slowdown(share.pool, call.now - (job.queued_ms or job.created_ms), runtime_ms)
  end
end

--- Tells a job's batch of an attempt that has run to an end of its own, or of its copy's however it ends.
---@param call Call
---@param share Share
---@param job Job
local function tell_batch(call, share, job)
  local batch = batches.get(call, job.options.batch or job.options.for_batch)
  if batch and batch.holding then
    held_slots.keep(call, share, batch, job, splits.has_next_round(call, job))
  end
  if batch and not (batch.family or job.options.copy_of) then
    sizes.learn(call, share, batch, job)
  end
end

--- Where a job should not run next: the rack of the worker that it failed on, or the worker itself.
--- Jobs that are not placed leave a worker that has no rack to another by themselves.
---@param call Call
---@param job Job
---@return string|nil
local function place_to_avoid(call, job)
  local name = job.options.spread or 'rack'
  local rack = ((workers.get(call, job.worker) or {}).labels or {})[name]
  return rack and ',' .. name .. '=' .. rack .. ',' or shapes.is_placed(job) and job.worker or nil
end

--- Ends the running attempt. A success stands even if an order to stop was on its way, except that
--- a member of a gang or a part waits for the others', and one that is fenced has nothing to say.
---@param call Call
---@param job Job
---@param outcome 'succeeded'|'failed'|'timed_out'|'out_of_memory'|'handed_back'|'lost'|'throttled'
---@param detail string|Failure|nil the result, or the failure
---@param used? table<string, number> of its quota, if its handler has said
function endings.finish(call, job, outcome, detail, used)
  local is_unstarted = outcome == 'handed_back' and detail ~= nil -- The detail is what its worker was short of.
  local throttled_ms = outcome == 'failed' and detail.code == 'throttled' and detail.retry_after_ms or nil
  local is_paused = job.options.quota and spending.settle(call, job, used, throttled_ms)
  if throttled_ms and (job.trail.throttles or 0) < FREE_THROTTLES then
    outcome, detail = 'throttled', nil
  end
  local sleep_ms
  if outcome == 'failed' and detail.code == 'suspended' then
    sleep_ms, detail = detail.retry_after_ms, parents.obstacle(job, detail.retry_after_ms)
    outcome = detail and 'failed' or 'suspended'
  end
  if job.trail.fenced and outcome ~= 'lost' then
    outcome, detail = 'handed_back', nil
  elseif outcome == 'succeeded' and job.options.copy_of then
    local copy = job
    job = jobs.get(call, copy.options.copy_of)
    record(call, job, 'cancelled')
    copies.swap(call, job, copy)
  elseif outcome == 'succeeded' and job.options.parts then
    local failure = splits.finish(call, job, detail)
    outcome, detail = failure and 'failed' or outcome, failure or detail
  end
  local share, stop, options = shares.open(call, job.pool, job.tenant), job.trail.stop, job.options
  if job.trail.copy then
    copies.dismiss(call, job)
  end
  if outcome ~= 'lost' and (options.for_batch or options.batch and not CUT_SHORT[outcome]) then
    tell_batch(call, share, job)
  end
  outcome = outcome == 'handed_back' and stop == 'preempt' and 'preempted' or outcome
  account(call, share, job, outcome)
  if outcome == 'succeeded' then
    jobs.put_result(call, job, detail)
    breaker.succeeded(call, share, job.task)
    if not options.rank then
      return lifecycle.move(call, job, 'succeeded', nil, nil, share)
    end
  end
  local objection, is_failure = attempts.objection(call, job), type(detail) == 'table' and not is_unstarted
  record(
    call,
    job,
    outcome == 'handed_back' and STOPPED_AS[stop] or outcome,
    (is_failure or is_unstarted) and detail or nil
  )
  local trail = job.trail
  trail.stop, trail.stop_ms, trail.notes, trail.measured, trail.active_ms, trail.avoid_ms = nil, nil, nil, nil, nil, nil
  trail.fenced, trail.avoid =
    nil, (is_failure or is_unstarted or outcome == 'lost') and place_to_avoid(call, job) or trail.avoid
  trail.throttles = throttled_ms and (trail.throttles or 0) + 1 or nil
  if outcome == 'suspended' and not sleep_ms then
    trail.awaited = trail.children or 0
  end
  if objection then
    attempts.give_up(call, job, objection)
  elseif outcome == 'succeeded' then
    lifecycle.move(call, job, 'scheduled', nil, options.gang and 'gang' or 'round')
  elseif outcome == 'suspended' then
    parents.suspend(call, job, sleep_ms)
  elseif outcome == 'throttled' and (is_paused or throttled_ms == 0) then
    lifecycle.move(call, job, 'queued', job.created_ms, 'front')
  elseif outcome == 'throttled' then
    lifecycle.move(call, job, 'scheduled', call.now + throttled_ms, 'throttled')
  elseif is_failure then
    breaker.failed(call, share, job, detail.permanent)
    failed(call, job, detail)
  else
    interrupted(call, job, is_unstarted and 'unstarted' or outcome)
  end
  job.token, job.worker = nil, nil
end

return endings
