-- Submits jobs, each accepted or refused by itself. A repeat finds its jobs by their ids.
-- Jobs that differ only in id and payload come as a run, which is taken whole if nothing is in its way.
local admit = require('admission.admit')
local admit_runs = require('admission.runs')
local jobs = require('jobs.record')
local view = require('jobs.view')

---@class Run
---@field task string
---@field tenant? string
---@field pool? string
---@field options? Options time limits and terms of retry; never an idempotency key
---@field ids string[]
---@field payloads string[]

---@class Item one job, or a run
---@field job? Spec
---@field show? boolean the caller wants the job back
---@field run? Run

---@param call Call
---@param item Item
---@param dry_run boolean
---@return table
local function submit(call, item, dry_run)
  local outcome = admit.submit(call, item.job, dry_run)
  if not dry_run and (outcome.id or outcome.refused.limit) then
    call.is_discarded = nil
  end
  local job = item.show and outcome.id and jobs.get(call, outcome.id)
  outcome.job = job and view.job(call, job, outcome.repeated) or nil
  return outcome
end

---@param call Call
---@param request {items: Item[], dry_run: boolean}
---@return table[] outcomes one for each job, except that a run taken whole has just one
return function(call, request)
  local ids, outcomes = {}, {}
  for _, item in ipairs(request.items) do
    ids[#ids + 1] = item.job and item.job.id
  end
  jobs.preload(call, ids)
  admit_runs.preload(call, request.items)
  call.is_discarded = true
  for _, item in ipairs(request.items) do
    local run = item.run
    if not run then
      outcomes[#outcomes + 1] = submit(call, item, request.dry_run)
    elseif not request.dry_run and admit_runs.submit(call, run) then
      outcomes[#outcomes + 1], call.is_discarded = { whole = true }, nil
    else
      jobs.preload(call, run.ids)
      for i, id in ipairs(run.ids) do
        local spec = admit_runs.spec(run)
        spec.id, spec.payload = id, run.payloads[i]
        outcomes[#outcomes + 1] = submit(call, { job = spec }, request.dry_run)
      end
    end
  end
  return outcomes
end
