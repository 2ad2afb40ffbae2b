-- Starting a job on a worker that is not the one asking. It gets an offer: the job counts as
-- running and holds its capacity, but its attempt begins only when the worker's turn takes it.
-- A gang's members are taken only once every one of their workers has accepted.
local ends = require('lifecycle.ends')
local gangs = require('batching.gangs')
local grants = require('lifecycle.grants')
local jobs = require('state.jobs')
local keys = require('store.keys')
local orders = require('state.orders')
local shares = require('queue.shares')
local starts = require('lifecycle.starts')
local tables = require('store.tables')
local usage = require('books.usage')
local workers = require('state.workers')
local writes = require('store.writes')

local offers = {}

local OFFER_MS = 2000

---@param call Call
---@param job Job
---@param worker Worker
local function extend(call, job, worker)
  writes.score(call, keys.leases(call), job.id, call.now + OFFER_MS)
  if not call.woken[worker.id] then
    tables.own(call, 'woken')[worker.id] = true
    orders.wake(call, worker)
  end
end

---@param call Call
---@param share Share
---@param job Job
---@param worker Worker
function offers.make(call, share, job, worker)
  jobs.trail(call, job).offered = true
  starts.begin(call, share, job, worker)
  extend(call, job, worker)
end

--- Whether the workers of all of a gang's members have accepted.
---@param call Call
---@param job Job a member
---@param is_news boolean some have only now
---@return boolean
local function is_gathered(call, job, is_news)
  local members = gangs.members(call, job)
  if not members[1] then
    return false -- A purge has deleted the gang, and has yet to take the offer back.
  end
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
  local ids, ready, news, gathered = {}, {}, {}, {}
  for id in pairs(most > 0 and worker.offers or {}) do
    ids[#ids + 1] = id
  end
  table.sort(ids)
  for _, id in ipairs(ids) do
    local job = jobs.get(call, id)
    worker.offers[id] = job and job.trail.offered and job.worker == worker.id or nil
    if worker.offers[id] and job.options.gang and not job.trail.accepted then
      jobs.trail(call, job).accepted, news[gangs.get(call, job)] = true, true
    end
    ready[#ready + 1] = worker.offers[id] and job
  end
  for _, job in ipairs(ready) do
    local gang = job.options.gang and gangs.get(call, job)
    if gang and gathered[gang] == nil then
      gathered[gang] = is_gathered(call, job, news[gang])
    end
    if granted.count < most and (not gang or gathered[gang]) then
      local trail, share = jobs.trail(call, job), shares.open(call, job.pool, job.tenant)
      worker.offers[job.id], trail.offered, trail.accepted, job.since_ms = nil, nil, nil, call.now
      usage.started(call, share, job.task, call.now - (job.queued_ms or job.created_ms))
      writes.score(call, keys.leases(call), job.id, share.pool.transient.lease_end)
      ends.list(call, job, true)
      grants.add(call, granted, worker, job, gang)
    end
  end
  worker.offers = worker.offers and next(worker.offers) and worker.offers or nil
end

return offers
