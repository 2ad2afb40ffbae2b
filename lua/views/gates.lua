-- Why a job waits for its key or its quota. It names no other tenant's job.
local jobs = require('state.jobs')
local key_lines = require('gates.key_lines')
local passes = require('gates.passes')
local supplies = require('gates.supplies')

---@param call Call
---@param job Job
---@return table
local function at_key(call, job)
  local _, holder = key_lines.holders(call, job.tenant, job.gate.key):first()
  local id = holder and holder:sub(1, jobs.ID_BYTES)
  local detail = id and 'its key lets %d job(s) be under way at a time, and job %s has its turn'
    or 'earlier jobs of its key may be in another cell, which its tenant is moving to or from'
  return { reason = 'key', detail = detail:format(job.options.key_limit, id), job = id }
end

---@param call Call
---@param job Job
---@return table
local function at_quota(call, job)
  local supply = supplies.open(call, job.options.quota, job.tenant)
  local level, count = supply.level, job.options.gang or 1
  local is_paused = level.paused_ms > call.now
  local lack = is_paused and 'is paused, since an outside service said to wait'
    or level.running + level.passed + count > supplies.places(supply) and 'has as many jobs under way as it allows'
    or supplies.wait_ms(call, supply, passes.uses(job), count, false) > 0 and 'has too little left for it'
    or 'goes to other jobs first'
  local detail = ('quota `%s` %s; %d job(s) wait for it'):format(job.options.quota, lack, level.waiting)
  return { reason = 'quota', detail = detail, ['until'] = is_paused and level.paused_ms or nil }
end

---@param call Call
---@param job Job
---@return table
return function(call, job)
  return job.gate.place == 'line' and at_key(call, job) or at_quota(call, job)
end
