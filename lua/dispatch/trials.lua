-- Whether a failure says anything of its worker. It does only if the same tenant's jobs of the same task have lately
-- been succeeding, and seldom failing on other workers.
local shares = require('queue.shares')
local tables = require('store.tables')

local trials = {}

--- How long a trial lasts, and how many successes it takes to outweigh a failure elsewhere.
local LENGTH_MS, PASSES_A_FAILURE = 60000, 4
local MAX_TASKS, MAX_WORKERS = 8, 8

---@class Trial what has become of a tenant's attempts at a task, since one failed
---@field since_ms integer
---@field passes integer
---@field failures integer
---@field on table<string, integer> those of them on the first few workers

--- Counts a success.
---@param call Call
---@param share Share
---@param task string
function trials.passed(call, share, task)
  local all = share.notes.trials
  for name, trial in pairs(all) do
    trial.passes = trial.passes + (name == task and 1 or 0)
    all[name] = call.now - trial.since_ms < LENGTH_MS and trial or nil
  end
  share.notes.trials = next(all) and all or nil
end

--- Counts a failure of a running job, and says whether to hold it against its worker.
---@param call Call
---@param share Share
---@param job Job
---@return boolean
function trials.blames(call, share, job)
  local all = tables.own(shares.notes(share), 'trials')
  local trial = all[job.task]
  if not tables.has_room(all, job.task, MAX_TASKS) then
    return false
  elseif not trial or call.now - trial.since_ms >= LENGTH_MS then
    -- With no trial, its last attempt at the task was no failure.
    local passes = trial and math.min(trial.passes, 1) or share.task == job.task and share.runtime_ms >= 0 and 1 or 0
    trial = { since_ms = call.now, passes = passes, failures = 0, on = {} }
  end
  all[job.task], trial.failures = trial, trial.failures + 1
  if tables.has_room(trial.on, job.worker, MAX_WORKERS) then
    trial.on[job.worker] = (trial.on[job.worker] or 0) + 1
  end
  return trial.passes > 0 and PASSES_A_FAILURE * (trial.failures - (trial.on[job.worker] or 0)) <= trial.passes
end

return trials
