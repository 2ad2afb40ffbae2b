-- The books of what running jobs hold beyond one slot each, and of when they can give it back.
local fairness = require('scheduling.fairness')
local jobs = require('jobs.record')
local keys = require('store.keys')
local shapes = require('placement.shapes')
local shares = require('scheduling.shares')
local workers = require('scheduling.workers')
local writes = require('store.writes')

local holdings = {}

--- The group of devices that fits most tightly. A demand that no one group could meet takes from several.
---@param worker Worker
---@param count integer
---@return string[]
local function choose_gpus(worker, count)
  local best, all = nil, {}
  for _, group in ipairs(worker.gpus) do
    local free = {}
    for _, device in ipairs(group) do
      if not worker.busy_gpus[device] then
        free[#free + 1], all[#all + 1] = device, device
      end
    end
    best = #free >= count and (not best or #free < #best) and free or best
  end
  return { unpack(best or all, 1, count) }
end

--- When a running job's slots will come free, if that is known: at its time-out, or at once if it is only
--- borrowing them.
---@param job Job
---@return integer|nil end_ms
---@return string|nil member what stands for it in its pool's ends
function holdings.end_of(job)
  local end_ms = job.trail.borrows and 0 or job.options.timeout_ms and job.since_ms + job.options.timeout_ms
  if end_ms then
    local demand = (job.options.slots or job.options.resources) and shapes.text(shapes.demand(job)) or ''
    return end_ms, job.id .. job.worker .. '/' .. demand
  end
end

--- Lists a job by that time, or unlists it.
---@param call Call
---@param job Job
---@param is_running boolean
function holdings.list_end(call, job, is_running)
  local end_ms, member = holdings.end_of(job)
  if end_ms then
    writes.score(call, keys.ends(call, job.pool), member, is_running and end_ms)
  end
end

--- The same for a run of plain jobs.
---@param call Call
---@param pool Pool
---@param worker Worker
---@param ids string[]
---@param from integer
---@param to integer
---@param end_ms integer|false
function holdings.list_ends(call, pool, worker, ids, from, to, end_ms)
  local members, suffix = writes.members_of(call, keys.ends(call, pool.name)), worker.id .. '/'
  local score = end_ms and string.format('%d', end_ms) -- Redis is slow to make text of a number.
  for i = from, to do
    members[ids[i] .. suffix] = score
  end
end

--- Counts a job's demand into or out of its share.
---@param share Share
---@param job Job
---@param sign 1|-1
function holdings.charge(share, job, sign)
  local notes = shares.notes(share)
  notes.used = shapes.add_extra(notes.used, job, sign)
  fairness.measure(share)
end

---@param call Call
---@param job Job
---@param worker Worker
---@param sign 1|-1
local function count_on_worker(call, job, worker, sign)
  local count, trail = (job.options.resources or {}).gpu or 0, job.trail
  worker.used = shapes.add_extra(worker.used, job, sign)
  if count > 0 then
    trail = jobs.trail(call, job)
    trail.gpus = sign > 0 and choose_gpus(worker, count) or trail.gpus
    for _, device in ipairs(trail.gpus) do
      worker.busy_gpus[device] = sign > 0 and job.id or nil
    end
  end
  if trail.offered then
    worker.offers = worker.offers or {}
    worker.offers[job.id] = sign > 0 or nil
  end
end

--- Follows a job that has options, or a trail, into (1) or out of (-1) the running state.
---@param call Call
---@param job Job
---@param share Share
---@param sign 1|-1
function holdings.count(call, job, share, sign)
  local pool, options, trail = share.pool, job.options, job.trail
  holdings.list_end(call, job, sign > 0)
  if options.batch and not (options.root or trail.mingled) then
    local notes = shares.notes(share)
    notes.batched = (notes.batched or 0) + sign > 0 and (notes.batched or 0) + sign or nil
  end
  if options.speculate then
    writes.score(call, keys.stragglers(call, options.batch), job.id, sign > 0 and not trail.copy and call.now)
  end
  if options.preemptible then
    pool.preemptible = pool.preemptible + sign
    writes.score(call, keys.preemptible(call, job.pool), job.id, sign > 0 and call.now)
  end
  if shapes.is_placed(job) then
    local worker = workers.get(call, job.worker)
    pool.used = shapes.add_extra(pool.used, job, sign) or {}
    holdings.charge(share, job, sign)
    if worker then
      count_on_worker(call, job, worker, sign)
    end
  end
  if trail.spot then
    local spread = shapes.add(share.notes.spread, { [trail.spot] = 1 }, sign)
    share.notes.spread = next(spread) and spread or nil
  end
  if sign < 0 and trail ~= jobs.NONE then
    trail.offered, trail.accepted, trail.borrows, trail.spot, trail.checkpoint_ms = nil, nil, nil, nil, nil
  end
end

--- Follows a placed job into or out of the queue.
---@param share Share
---@param job Job
---@param sign 1|-1
function holdings.want(share, job, sign)
  local notes = shares.notes(share)
  notes.wanted = shapes.add_extra(notes.wanted, job, sign)
end

return holdings
