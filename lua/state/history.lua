-- A job's latest attempts that did not succeed. They are a list of their own, since their errors can be long and only
-- readers want them. The trail has the size of each.
local keys = require('store.keys')
local tables = require('store.tables')
local writes = require('store.writes')

local history = {}

local MAX_KEPT = 20
--- What an attempt is taken to need besides its worker's name and its error's message.
local ATTEMPT_BYTES = 100

--- Adds an attempt, and drops the oldest beyond `most`. The job must have a trail, and be saved.
---@param job Job
---@param attempt table as a reader sees it
---@param most? integer
function history.add(job, attempt, most)
  local trail = job.trail
  local sizes, unwritten = tables.own(trail, 'sizes'), tables.own(job, 'new_attempts')
  sizes[#sizes + 1] = ATTEMPT_BYTES + #(attempt.worker_name or '') + (attempt.error and #attempt.error.message or 0)
  unwritten[#unwritten + 1] = cmsgpack.pack(attempt)
  trail.failed_on = attempt.outcome ~= 'handed_back' and attempt.worker or nil
  while #sizes > (most or MAX_KEPT) do
    table.remove(sizes, 1)
  end
end

--- Gives a history to a job that is not in Redis yet.
---@param job Job
---@param attempts table[]
function history.restore(job, attempts)
  job.trail.sizes = nil
  for _, attempt in ipairs(attempts) do
    history.add(job, attempt)
  end
end

---@param trail Trail
---@return integer
function history.bytes(trail)
  local sum = 0
  for _, size in ipairs(trail.sizes or tables.NONE) do
    sum = sum + size
  end
  return sum
end

---@param call Call
---@param job Job
---@return table[] attempts the oldest first
function history.read(call, job)
  local unwritten, attempts = job.new_attempts or tables.NONE, {}
  local stored = #(job.trail.sizes or tables.NONE) - #unwritten
  local entries = stored > 0 and redis.call('LRANGE', keys.attempts(call, job.id), -stored, '-1') or tables.NONE
  for _, list in ipairs({ entries, unwritten }) do
    for _, entry in ipairs(list) do
      attempts[#attempts + 1] = cmsgpack.unpack(entry)
    end
  end
  return attempts
end

--- The error that ended a job; or for a live one that of its last attempt, if that failed.
---@param call Call
---@param job Job
---@return JobError|nil
function history.last_error(call, job)
  local is_retrying = job.trail.failures and not job.finished_ms
  local entry = is_retrying and redis.call('LINDEX', keys.attempts(call, job.id), '-1')
  return job.trail.error or entry and cmsgpack.unpack(entry).error or nil
end

---@param call Call
---@param job Job
function history.write(call, job)
  local key = keys.attempts(call, job.id)
  writes.spread(call, 'RPUSH', key, job.new_attempts)
  writes.command(call, 'LTRIM', key, -#job.trail.sizes, '-1')
end

return history
