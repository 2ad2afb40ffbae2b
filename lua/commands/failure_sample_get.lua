-- Reads the newest job of a group of failures, without its payload, and what its last attempt logged at its end.
-- It gives `false` if the group, or the tenant's part in it, has none.
local error_kinds = require('books.error_kinds')
local failures = require('lifecycle.failures')
local job_view = require('views.jobs')
local jobs = require('state.jobs')
local keys = require('store.keys')

--- How many jobs are tried, in case the newest have been lost to damage.
local LAST_CANDIDATE = '7'
local MAX_ENTRIES, MAX_BYTES = 32, 20 * 1024

--- The end of what the job's last attempt logged.
---@param call Call
---@param job Job
---@return string
local function log_tail(call, job)
  local text = ''
  for back = 1, job.trail.log_bytes and MAX_ENTRIES or 0 do
    local _, attempt, part = cmsgpack.unpack(redis.call('LINDEX', keys.log(call, job.id), -back) or '')
    if attempt ~= job.trail.ended or #text >= MAX_BYTES then
      break
    end
    text = part .. text
  end
  return (text:sub(-MAX_BYTES):gsub('^[\128-\191]+', ''))
end

---@param call Call
---@param request {id: string, tenant?: string, with_log: boolean}
---@return table|false
return function(call, request)
  local key = failures.jobs_key(call, request.id, request.tenant)
  for _, id in ipairs(redis.call('ZREVRANGE', key, '0', LAST_CANDIDATE)) do
    local job = jobs.get(call, id)
    if job and job.trail.group == request.id then
      return {
        job = job_view.job(call, job, false),
        pattern = error_kinds.pattern(job.trail.error),
        log = request.with_log and log_tail(call, job) or '',
      }
    end
  end
  return false
end
