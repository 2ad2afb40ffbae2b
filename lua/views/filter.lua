-- Whether a job is one that a listing asks for.
local error_kinds = require('books.error_kinds')
local failures = require('lifecycle.failures')
local history = require('state.history')

---@class Filter
---@field tenant? string
---@field state? string
---@field task? string
---@field pool? string
---@field batch? string
---@field parent? string
---@field key? string
---@field idempotency_key? string
---@field failure? string
---@field error_code? string
---@field since? integer
---@field until? integer
---@field stuck? boolean
---@field oldest_first boolean
---@field limit integer
---@field cursor? string a position; before it and a dot, a scan's cursor for running jobs or a page for stuck ones
---@field with_data boolean

--- A live job counts as being in the group of its last attempt's error, or in the broader one that it would join.
---@param call Call
---@param job Job
---@param filter Filter
---@return boolean
local function has_error(call, job, filter)
  local failure = history.last_error(call, job)
  if not failure or filter.error_code and failure.code ~= filter.error_code then
    return false
  elseif not filter.failure or job.finished_ms then
    return not filter.failure or job.trail.group == filter.failure
  end
  return filter.failure == error_kinds.ids(job.task, failure) or filter.failure == failures.choose(call, job, failure)
end

---@param call Call
---@param job Job
---@param filter Filter
---@return boolean
return function(call, job, filter)
  for _, name in ipairs({ 'tenant', 'state', 'task', 'pool' }) do
    if filter[name] and job[name] ~= filter[name] then
      return false
    end
  end
  local options, at_ms = job.options, job.finished_ms or job.created_ms
  return not options.copy_of
    and (not filter.key or job.gate ~= nil and job.gate.key == filter.key)
    and (not filter.parent or options.parent == filter.parent)
    and (not filter.batch or options.batch == filter.batch and not options.root)
    and at_ms >= (filter.since or at_ms)
    and at_ms < (filter['until'] or math.huge)
    and (not (filter.failure or filter.error_code) or has_error(call, job, filter))
end
