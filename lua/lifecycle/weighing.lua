-- Brings tenants' accounts up to date, as a call commits. Every job that the call changed is weighed as it was read
-- and as it will be written, so no feature has to count what it does to a job.
local account = require('state.account')
local failures = require('lifecycle.failures')
local gate_layout = require('state.gate_layout')
local job_layout = require('state.job_layout')
local jobs = require('state.jobs')
local lifecycle = require('lifecycle.lifecycle')
local shares = require('queue.shares')
local tables = require('store.tables')
local tally = require('lifecycle.tally')
local tenants = require('state.tenants')

local weighing = {}

local NONE, MAX_INLINE_BYTES, rounded = tables.NONE, job_layout.MAX_INLINE_BYTES, account.rounded
local JOBS, RESULTS, LOGS, CHECKPOINTS, ERRORS =
  account.JOBS, account.RESULTS, account.LOGS, account.CHECKPOINTS, account.ERRORS

--- What Redis needs for a job's hash and its entries in lists and indexes, and for any further key.
local RECORD_BYTES, KEY_BYTES = 330, 130
--- What more it needs for a hash with a long value, and for each of its optional fields.
local LONG_VALUE_BYTES, FIELD_BYTES = 330, 100
--- What it needs for a place on a roster, and in a group of failures.
local LISTING_BYTES, GROUPING_BYTES = 120, 200

---@param length integer that of a payload or a result
---@return integer
local function of_text(length)
  return length > MAX_INLINE_BYTES and KEY_BYTES + rounded(length) or length
end

---@param job Job
---@param options Options
---@param payload_bytes? integer
---@return integer
local function of_record(job, options, payload_bytes)
  local tenant, task, packed = #job.tenant, #job.task, #options.packed
  local text, key = job.metadata and #job.metadata or 0, #(jobs.idempotency_key(job) or '')
  local is_long = math.max(tenant, task, packed, text, key) > MAX_INLINE_BYTES
  local bytes = RECORD_BYTES
    + tenant
    + task
    + packed
    + text
    + key
    + #(job.traceparent or '')
    + (options.is_listed and LISTING_BYTES or 0)
    + of_text(payload_bytes or job.payload_bytes)
  local fields = is_long and (packed > 0 and 1 or 0) + (text > 0 and 1 or 0) + (key > 0 and 1 or 0)
  return is_long and bytes + LONG_VALUE_BYTES + fields * FIELD_BYTES or bytes
end

---@param call Call
---@param job Job
---@param kind integer
---@param bytes integer
local function add(call, job, kind, bytes)
  if bytes == 0 then
    return
  end
  local share, cell = shares.open(call, job.pool, job.tenant), call.cell
  share.stored[kind] = share.stored[kind] + bytes
  if kind ~= JOBS and bytes > 0 then -- Admission has counted the job itself.
    cell.memory_added = cell.memory_added + bytes
  end
  if cell.census and job.seq <= cell.census.upto then
    tally.add(call, tally.scope(share), account.KINDS[kind], bytes)
  end
end

---@param extent Extent
---@return integer logs, integer checkpoints, integer errors
local function of_trail(extent)
  local log, checkpoint, trail, attempts = extent.log, extent.saved, extent.trail, extent.attempts
  local history = (attempts > 0 and 2 * KEY_BYTES + attempts or 0) + (extent.group and GROUPING_BYTES or 0)
  return log and 2 * KEY_BYTES + log or 0,
    checkpoint and KEY_BYTES + rounded(checkpoint) or 0,
    (trail > MAX_INLINE_BYTES and LONG_VALUE_BYTES or 0) + trail + history
end

local NO_TRAIL = { trail = 0, attempts = 0 }

---@param call Call
---@param job Job
local function weigh(call, job)
  local was_stored, is_stored = job.unwritten ~= 'all', call.jobs[job.id] == job
  if job.replaces and is_stored and job.state == 'failed' and not job.trail.group then
    failures.join(call, job) -- Format 1 had no groups.
  end
  if job.unwritten or job.stored_payload_bytes or not is_stored then
    local before = was_stored and of_record(job, job.stored_options or job.options, job.stored_payload_bytes) or 0
    add(call, job, JOBS, (is_stored and of_record(job, job.options) or 0) - before)
  end
  if job.gate then
    local bytes = is_stored and gate_layout.weight(job.gate) or 0
    add(call, job, JOBS, bytes - job.gate.stored_bytes)
    job.gate.stored_bytes = bytes
  end
  if job.has_new_result or not is_stored then
    local before = was_stored and of_text(job.stored_result_bytes or job.result_bytes) or 0
    add(call, job, RESULTS, (is_stored and of_text(job.result_bytes) or 0) - before)
  end
  if job.trail ~= NONE then
    local logs, checkpoints, errors = of_trail(is_stored and jobs.pack_trail(job) or NO_TRAIL)
    local old_logs, old_checkpoints, old_errors = of_trail(job.stored_extent or NO_TRAIL)
    add(call, job, LOGS, logs - old_logs)
    add(call, job, CHECKPOINTS, checkpoints - old_checkpoints)
    add(call, job, ERRORS, errors - old_errors)
  end
  if job.replaces and is_stored and jobs.FINAL[job.state] then
    lifecycle.count_own_kept(job, shares.open(call, job.pool, job.tenant), jobs.footprint(job))
  end
end

--- Tallies a job as it was read, for the census.
---@param call Call
---@param job Job
---@param share Share
function weighing.tally(call, job, share)
  if job.unwritten ~= 'all' then
    local own = of_record(job, job.options) + (job.gate and job.gate.stored_bytes or 0)
    local weights = { own, of_text(job.result_bytes), of_trail(job.stored_extent or NO_TRAIL) }
    for kind, bytes in ipairs(weights) do
      tally.add(call, tally.scope(share), account.KINDS[kind], bytes)
    end
  end
end

--- What belongs to no job goes to its tenant's first share.
---@param call Call
function weighing.commit(call)
  local changed = call.changed_jobs
  for i = 1, #changed do
    weigh(call, changed[i])
  end
  for name, sums in pairs(call.charges) do
    local tenant = tenants.get(call, name)
    local stored = tenant and shares.open(call, tenant.pools[1] or 'default', name).stored
    for kind, bytes in pairs(stored and sums or NONE) do
      stored[kind] = stored[kind] + bytes
    end
  end
end

return weighing
