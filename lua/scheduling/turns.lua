-- The two halves of a turn: taking a worker's reports, and granting it jobs.
local attempts = require('jobs.attempts')
local dispatch = require('scheduling.dispatch')
local endings = require('jobs.endings')
local gangs = require('placement.gangs')
local grants = require('scheduling.grants')
local health = require('scheduling.health')
local jobs = require('jobs.record')
local layout = require('jobs.layout')
local overrun = require('jobs.overrun')
local runs = require('jobs.runs')
local shares = require('scheduling.shares')
local workers = require('scheduling.workers')

local turns = {}

--- Where one job is not plain, the next few seldom are.
local RETRY_RUN_AFTER = 4

---@class Reports the attempts that have ended, each at the same place in every list
---@field ids string[]
---@field tokens integer[]
---@field outcomes (string|nil)[] nil for a success
---@field details (string|Failure|nil)[] the result, or the failure
---@field measured (Measured|nil)[] empty where the worker measures nothing

--- Opens the shares of some jobs in one command.
---@param call Call
---@param pool Pool
---@param stored Stored
local function preload_shares(call, pool, stored)
  local tenants, last = {}, nil
  for _, packed in ipairs(stored.values or {}) do
    local tenant = packed and layout.tenant(packed)
    if tenant and tenant ~= last then
      last, tenants[#tenants + 1] = tenant, tenant
    end
  end
  shares.preload(call, pool, tenants)
end

--- Takes one report. False if it is stale.
---@param call Call
---@param worker Worker
---@param reports Reports
---@param at integer
---@param passed table<string, integer> successes, by task
---@return boolean
local function take_report(call, worker, reports, at, passed)
  local job = attempts.fence(call, reports.ids[at], worker.id, reports.tokens[at])
  local outcome, detail = reports.outcomes[at] or 'succeeded', reports.details[at]
  if not job then
    return false
  elseif reports.measured[at] then
    jobs.trail(call, job).measured = reports.measured[at]
  end
  if outcome == 'succeeded' then
    passed[job.task] = (passed[job.task] or 0) + 1
  elseif outcome ~= 'handed_back' and not detail.permanent then
    health.failed(call, worker, job.task)
  end
  endings.finish(call, job, outcome, detail)
  return true
end

---@param call Call
---@param pool Pool
---@param worker Worker
---@param reports Reports
---@return integer[] stale the tokens that were refused
function turns.take_reports(call, pool, worker, reports)
  local stored, stale, passed, at, tries_at = jobs.read(call, reports.ids), {}, {}, 1, 1
  preload_shares(call, pool, stored)
  for i = 2, #reports.tokens do -- Tokens that only grow show that no attempt is reported twice.
    tries_at = reports.tokens[i] > reports.tokens[i - 1] and tries_at or math.huge
  end
  while at <= #reports.ids do
    local count, task = 0, nil
    if at >= tries_at then
      count, task = runs.finish(call, worker, stored, reports, at)
      tries_at = count == 0 and at + RETRY_RUN_AFTER or at
    end
    if count > 0 then
      at, passed[task] = at + count, (passed[task] or 0) + count
    else
      jobs.adopt(call, stored, at)
      if not take_report(call, worker, reports, at, passed) then
        stale[#stale + 1], pool.stale = reports.tokens[at], pool.stale + 1
      end
      at = at + 1
    end
  end
  health.passed(call, worker, passed)
  return stale
end

--- The last turn's grants, as far as they still stand.
---@param call Call
---@param worker Worker
---@return table
function turns.replay(call, worker)
  local granted, stale, tokens, id_runs = grants.new(), unpack(worker.granted or { {}, {}, {} })
  for i, ids in ipairs(id_runs) do
    for at = 0, #ids / jobs.ID_BYTES - 1 do
      local job =
        attempts.fence(call, ids:sub(at * jobs.ID_BYTES + 1, (at + 1) * jobs.ID_BYTES), worker.id, tokens[i] + at)
      local gang = job and job.options.gang and gangs.get(call, job)
      if job and (not gang or gang.addresses) then -- A purge deletes a gang before its members have stopped.
        grants.add(call, granted, worker, job, gang)
      end
    end
  end
  return { granted = granted.runs, stale = stale, more = true }
end

--- Starts as many jobs as the worker asks for and has room for, and gives the turn's reply.
---@param call Call
---@param pool Pool
---@param worker Worker
---@param wanted integer
---@param stale integer[]
---@return table
function turns.grant(call, pool, worker, wanted, stale)
  wanted = worker.probation and health.allowance(call, worker, wanted) or wanted
  workers.fit(call, worker)
  local started, more = dispatch.claim(call, pool, worker, wanted)
  local ids = started.ids
  for _, id in ipairs(worker.pull and ids or {}) do
    local job = call.jobs[id] -- One of a run is not there, and has no limits.
    if job and job.worker == worker.id then
      overrun.lease(call, job)
    end
  end
  if worker.probation and ids[1] then
    health.probe_started(call, worker)
  end
  worker.granted = (#ids > 0 or #stale > 0) and { stale, started.tokens, ids } or nil
  workers.set_idle(call, worker, started.count < wanted and worker.held < worker.slots)
  local wake_ms = math.min(pool.wake_ms or math.huge, call.passed_until_ms or math.huge)
  return {
    granted = started.runs,
    stale = stale,
    more = more,
    lease_ms = pool.settings.lease_ms,
    wake_in_ms = wake_ms < math.huge and math.max(1, wake_ms - call.now) or nil,
  }
end

return turns
