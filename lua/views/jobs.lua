-- Jobs and batches as readers see them.
local batches = require('state.batches')
local due = require('queue.due')
local estimate = require('views.estimate')
local explain = require('views.explain')
local fields = require('state.fields')
local gate_view = require('views.gates')
local history = require('state.history')
local jobs = require('state.jobs')
local pools = require('state.pools')
local quotas = require('state.quotas')
local rosters = require('state.rosters')
local runtimes = require('books.runtimes')
local shapes = require('state.shapes')
local shares = require('queue.shares')
local splits = require('batching.splits')
local standing = require('queue.standing')
local tables = require('store.tables')
local tenants = require('state.tenants')
local workers = require('state.workers')

local job_view = {}

local SCHEDULED = {
  delay = 'it was submitted with a delay',
  backoff = 'its last attempt failed, and it will be tried again',
  stage = 'an earlier stage of its batch has not ended',
  gang = 'it has done its part, and waits for the rest of its gang',
  round = 'it has done this round, and waits for the other parts',
  rate_limited = 'its parent added it faster than the tenant may submit, so it is delayed',
  throttled = 'an outside service told its last attempt to wait',
  sleep = 'it has asked to sleep',
  spilled = 'the system is under pressure, so low-priority work is delayed',
}

---@type Field[]
local SHOWN_OPTIONS = {}
for _, field in ipairs(fields.ALL) do
  SHOWN_OPTIONS[#SHOWN_OPTIONS + 1] = field.number and field.type and not field.is_hidden and field or nil
end

--- The reasons that time alone takes away.
local PASSING = { pool_full = true, tenant_limit = true, rate_limited = true }

---@param trail Trail that of a job which waits for its children
---@return string
local function why_suspended(trail)
  return trail.is_reviving and 'the children that it waited for are being retried'
    or ('%d of its %d children have not ended'):format(trail.unended, trail.children)
end

--- Of the things that hold a queued job back, the one that would have to change first.
---@param call Call
---@param job Job
---@return string reason
---@return string detail
---@return integer|nil until_ms
local function why_queued(call, job)
  local share = shares.open(call, job.pool, job.tenant)
  local pool, policy = share.pool, share.policy
  local task_hold = pool.task_holds[job.task]
  local start_ms = standing.next_start_ms(call, share)
  if policy.hold then
    return 'quarantined', ('tenant `%s` is quarantined: %s'):format(job.tenant, policy.hold.reason)
  elseif policy.is_leaving then
    return 'moving', ('tenant `%s` is moving to another cell, where the job will start'):format(job.tenant)
  elseif pool.settings.paused then
    return 'pool_paused', ('pool `%s` is paused'):format(job.pool)
  elseif task_hold then
    return 'task_paused', ('task `%s` is paused: %s'):format(job.task, task_hold.reason)
  elseif not pools.is_offered(call, pool, job.task) then
    return 'no_worker', ('no live worker in pool `%s` offers task `%s`'):format(job.pool, job.task)
  elseif policy.limit and share.running + share.wide >= policy.limit then
    return 'tenant_limit', ('tenant `%s` is at its limit of %d slot(s)'):format(job.tenant, policy.limit)
  elseif start_ms > call.now then
    return 'rate_limited', ('tenant `%s` is at its start rate'):format(job.tenant), start_ms
  elseif job.trail.suspect then
    return 'suspect', 'it has lost two leases, so it waits for a worker that runs no other such job'
  end
  local reason, lack, until_ms = explain.waiting(call, share, job)
  if reason then
    return reason, lack, until_ms
  end
  local detail = 'it waits its turn for a slot; tenant `%s` has %d job(s) running and %d queued in pool `%s`'
  return 'pool_full', detail:format(job.tenant, share.running, share.queued, job.pool)
end

---@param call Call
---@param job Job
---@return table|nil
function job_view.waiting(call, job)
  if job.state == 'scheduled' then
    local wait = job.trail.wait or 'delay'
    return {
      reason = wait,
      detail = SCHEDULED[wait] or why_suspended(job.trail),
      ['until'] = not due.UNTIMED[wait] and job.since_ms or nil,
    }
  elseif job.gate and job.gate.waits then
    return gate_view(call, job)
  elseif job.state == 'queued' then
    local reason, detail, until_ms = why_queued(call, job)
    local waiting = { reason = reason, detail = detail, ['until'] = until_ms }
    if not job.trail.parked then
      local position, start_ms = estimate.start(call, shares.open(call, job.pool, job.tenant), job, PASSING[reason])
      waiting.position, waiting.estimated_start = position, start_ms and math.max(start_ms, until_ms or 0)
    end
    return waiting
  end
end

--- How long the attempts of a job that has not ended are expected to take.
---@param call Call
---@param job Job
---@return integer|nil
function job_view.expected_runtime_ms(call, job)
  local mean_ms = not jobs.FINAL[job.state] and runtimes.predict(shares.open(call, job.pool, job.tenant), job.task)
  return mean_ms and math.ceil(mean_ms) or nil
end

---@param call Call
---@param job Job
---@param with_data boolean whether to include the payload and the result
---@return table
function job_view.job(call, job, with_data)
  local options, trail = job.options, job.trail
  local attempts = history.read(call, job)
  if job.token then
    attempts[#attempts + 1] = {
      number = (trail.ended or 0) + 1,
      worker = job.worker,
      worker_name = (workers.get(call, job.worker) or tables.NONE).name,
      version = jobs.version(job),
      started_at = job.since_ms,
      finished_at = job.finished_ms,
      outcome = job.finished_ms and 'succeeded',
      measured = trail.measured,
      gpus = trail.gpus,
    }
  end
  local copy = job.state == 'running' and trail.copy and jobs.get(call, trail.copy)
  if copy and copy.state == 'running' and not copy.trail.fenced then
    attempts[#attempts + 1] =
      { number = copy.trail.ended + 1, worker = copy.worker, version = jobs.version(copy), started_at = copy.since_ms }
  end
  local shown = {
    id = job.id,
    tenant = job.tenant,
    task = job.task,
    state = job.state,
    payload = with_data and jobs.text(call, job, 'payload') or nil,
    result = with_data and job.state == 'succeeded' and jobs.text(call, job, 'result') or nil,
    error = trail.error,
    failure = trail.group,
    progress = trail.progress,
    cancel_requested = trail.stop == 'cancel' and job.state == 'running',
    stuck = trail.stuck or false,
    metadata = job.metadata or nil,
    idempotency_key = jobs.idempotency_key(job),
    traceparent = job.traceparent or nil,
    gang = options.gang and { rank = options.rank, size = options.gang },
    part = options.parts and splits.view(call, job),
    batch = not options.root and options.batch or nil,
    parent = options.parent,
    stage = not options.root and options.batch and options.stage or nil,
    index = rosters.index(call, job),
    children = trail.children,
    schedule = options.schedule,
    scheduled_for = options.scheduled_for,
    created_at = job.created_ms,
    finished_at = job.finished_ms,
    attempts = attempts,
  }
  if job.gate then
    shown.key, shown.merged = job.gate.key, job.gate.key and (trail.merged or 0)
    shown.uses = job.gate.uses and shapes.show(quotas.amounts[job.gate.uses], true)
  end
  for i = 1, #SHOWN_OPTIONS do
    local field = SHOWN_OPTIONS[i]
    local value = options[field.name] or field.default
    if value ~= nil then
      shown[field.name] = value
    end
  end
  return shown
end

--- Jobs that are not created yet count as scheduled, so the counts always add up to the size.
---@param batch Batch
---@param call Call
---@return table
function job_view.batch(call, batch)
  local counts, held = {}, 0
  local tenant = batch.holding and not batch.finished_ms and tenants.get(call, batch.tenant)
  for _, name in ipairs(tenant and tenant.pools or tables.NONE) do
    held = held + (((pools.peek(call, name) or { held_slots = {} }).held_slots[batch.tenant] or {})[batch.id] or 0)
  end
  for state, count in pairs(batch.counts) do
    counts[state] = count
  end
  counts.scheduled = counts.scheduled + batch.reserved.jobs
  return {
    id = batch.id,
    tenant = batch.tenant,
    state = batches.state(batch),
    on_failure = batch.on_failure,
    cancel_requested = batch.stop ~= nil and not batch.finished_ms,
    size = batch.size,
    stage = batch.stage,
    stages = #batch.left,
    counts = counts,
    held_slots = held,
    held_until = held > 0 and batch.holding.until_ms < 2 ^ 47 and batch.holding.until_ms or nil,
    profile = batch.profile,
    speedup = batch.speedup,
    idempotency_key = batch.idempotency_key,
    created_at = batch.created_ms,
    finished_at = batch.finished_ms,
  }
end

return job_view
