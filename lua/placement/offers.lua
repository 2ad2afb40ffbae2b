-- Starting a job on a worker. Any but the one that is asking gets an offer: the job counts as
-- running and holds its capacity, but its attempt begins only when the worker's turn takes it.
-- A gang's members are taken only once every one of their workers has accepted.
local Call = require('store.call')
local breaker = require('tenancy.breaker')
local fairness = require('scheduling.fairness')
local gangs = require('placement.gangs')
local grants = require('scheduling.grants')
local holdings = require('placement.holdings')
local jobs = require('jobs.record')
local keys = require('store.keys')
local lifecycle = require('jobs.lifecycle')
local shares = require('scheduling.shares')
local usage = require('tenancy.usage')
local workers = require('scheduling.workers')
local writes = require('store.writes')

local offers = {}

local OFFER_MS = 2000

---@param call Call
---@param job Job
---@param worker Worker
local function extend(call, job, worker)
  writes.score(call, keys.leases(call), job.id, call.now + OFFER_MS)
  if not call.woken[worker.id] then
    call.woken[worker.id] = true
    workers.order_wake(call, worker)
  end
end

---@param call Call
---@param share Share
---@param job Job
---@param worker Worker
---@param granted? Grants those of the worker's own turn; absent for an offer
---@param how? 'taken'
function offers.start(call, share, job, worker, granted, how)
  if job.since_ms ~= job.created_ms or job.trail.queued_ms then
    jobs.trail(call, job).queued_ms = job.since_ms
  end
  if granted then
    usage.started(call, share, call.now - job.since_ms, 1)
  else
    jobs.trail(call, job).offered = true
  end
  job.token, job.worker, share.newcomer = Call.next_token(call), worker.id, false
  lifecycle.move(call, job, 'running', call.now, how, share)
  fairness.started(share, 1)
  if granted then
    grants.add(call, granted, worker, job)
  else
    extend(call, job, worker)
  end
  if share.pool.task_holds[job.task] then
    breaker.probe_started(call, share.pool, job)
  end
end

--- Notes that a member's worker is there, and says whether all are.
---@param call Call
---@param job Job
---@return boolean
local function accept(call, job)
  local members, is_news = gangs.members(call, job), not job.trail.accepted
  if not members[1] then
    return false -- A purge has deleted the gang, and has yet to take the offer back.
  end
  jobs.trail(call, job).accepted = true
  for _, member in ipairs(members) do
    if
      member.state ~= 'running' and member.trail.wait ~= 'gang' or (member.trail.offered and not member.trail.accepted)
    then
      return false
    end
  end
  if is_news then
    local gang = gangs.open(call, job)
    gang.addresses, gang.port = {}, 20000 + job.token % 10000
    for rank, member in ipairs(members) do
      local worker = workers.get(call, member.worker)
      gang.addresses[rank] = worker.address
      extend(call, member, worker)
    end
  end
  return true
end

--- Begins the attempts that have been offered to a worker, up to a count in all.
---@param call Call
---@param worker Worker
---@param granted Grants
---@param most integer
function offers.take(call, worker, granted, most)
  local ids, ready = {}, {}
  for id in pairs(most > 0 and worker.offers or {}) do
    ids[#ids + 1] = id
  end
  table.sort(ids)
  jobs.preload(call, ids)
  for _, id in ipairs(ids) do
    local job = call.jobs[id]
    worker.offers[id] = job and job.trail.offered and job.worker == worker.id or nil
    if worker.offers[id] and job.options.gang then
      accept(call, job)
    end
    ready[#ready + 1] = worker.offers[id] and job
  end
  for _, job in ipairs(ready) do
    if granted.count < most and (not job.options.gang or accept(call, job)) then
      local trail, share = jobs.trail(call, job), shares.open(call, job.pool, job.tenant)
      worker.offers[job.id], trail.offered, trail.accepted, job.since_ms = nil, nil, nil, call.now
      usage.started(call, share, call.now - (trail.queued_ms or job.created_ms), 1)
      writes.score(call, keys.leases(call), job.id, share.pool.transient.lease_end)
      holdings.list_end(call, job, true)
      grants.add(call, granted, worker, job, job.options.gang and gangs.get(call, job))
    end
  end
  worker.offers = worker.offers and next(worker.offers) and worker.offers or nil
end

return offers
