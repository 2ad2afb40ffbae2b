-- What a turn tells a worker of the jobs that it has started. A grant is for a run of jobs with
-- tokens in a row: all their ids in one string, payloads, first token, tenant, task, attempt, and extras.
local jobs = require('jobs.record')
local shares = require('scheduling.shares')

local grants = {}

---@class Grants
---@field runs any[][]
---@field ids string[] those of each run
---@field count integer
---@field tokens integer[] the first of each

---@return Grants
function grants.new()
  return { runs = {}, ids = {}, tokens = {}, count = 0 }
end

---@param granted Grants
---@param run any[]
local function append(granted, run)
  granted.runs[#granted.runs + 1], granted.ids[#granted.ids + 1] = run, run[1]
  granted.count, granted.tokens[#granted.ids] = granted.count + #run[2], run[3]
end

--- A large payload, a part's input and a checkpoint are fetched apart.
---@param call Call
---@param granted Grants
---@param worker Worker
---@param job Job
---@param gang? Gang
function grants.add(call, granted, worker, job, gang)
  local options, trail, extras = job.options, job.trail, nil
  local weight = worker.isolation and shares.open(call, job.pool, job.tenant).weight or 1
  if options ~= jobs.NONE or trail.checkpoint_bytes or weight ~= 1 then
    extras = {
      timeout_ms = options.timeout_ms,
      stall_timeout_ms = options.stall_timeout_ms,
      deadline_in_ms = options.deadline and math.max(0, options.deadline - call.now),
      metadata = options.metadata,
      resources = options.resources,
      gpus = trail.gpus,
      gang = gang and { rank = options.rank, size = options.gang, addresses = gang.addresses, port = gang.port },
      weight = weight ~= 1 and weight or nil,
      has_checkpoint = trail.checkpoint_bytes and true,
    }
  end
  local id, payload = options.copy_of or job.id, options.parts and '' or job.payload
  append(granted, { id, { payload }, job.token, job.tenant, job.task, (trail.ended or 0) + 1, extras })
end

---@param granted Grants
---@param worker Worker
---@param share Share
---@param task string
---@param ids string
---@param payloads string[]
---@param token integer
---@param options Options
function grants.add_run(granted, worker, share, task, ids, payloads, token, options)
  local weight = worker.isolation and share.weight ~= 1 and share.weight or nil
  local extras = (weight or options.timeout_ms or options.stall_timeout_ms)
    and { weight = weight, timeout_ms = options.timeout_ms, stall_timeout_ms = options.stall_timeout_ms }
  append(granted, { ids, payloads, token, share.tenant, task, 1, extras })
end

return grants
