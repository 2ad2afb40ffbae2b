-- Starting a queued job on a worker.
local Call = require('state.call')
local fairness = require('queue.fairness')
local jobs = require('state.jobs')
local lifecycle = require('lifecycle.lifecycle')
local usage = require('books.usage')

local starts = {}

--- Makes the job run under a new token. The caller tells the worker, or has marked the job as offered.
---@param call Call
---@param share Share
---@param job Job
---@param worker Worker
---@param how? 'taken'
function starts.begin(call, share, job, worker, how)
  local pool, since_ms, trail = share.pool, job.since_ms, job.trail
  if since_ms ~= job.created_ms then
    job.queued_ms = since_ms
  end
  if not trail.offered then
    usage.started(call, share, job.task, call.now - since_ms)
  end
  if worker.version or job.generation > 1 then
    jobs.set_version(job, worker.version)
  end
  job.token, job.worker, share.newcomer = Call.next_token(call), worker.id, false
  lifecycle.move(call, job, 'running', call.now, how, share)
  if pool.transient.rule == 'starts' then
    fairness.started(share)
  end
  if pool.task_holds[job.task] then
    call.listeners.probe_started(call, pool, job)
  end
end

return starts
