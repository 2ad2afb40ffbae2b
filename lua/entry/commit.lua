-- The one place where a call's changes reach Redis. Every write is worked out before the first is made,
-- so an error on the way leaves the store as the call found it.
local Call = require('state.call')
local Ledger = require('store.ledger')
local buckets = require('state.buckets')
local damage = require('store.damage')
local demand = require('queue.demand')
local entries = require('queue.entries')
local events = require('books.events')
local fleet = require('placement.fleet')
local gangs = require('batching.gangs')
local gates = require('gates.gates')
local idle = require('dispatch.idle')
local index = require('books.index')
local jobs = require('state.jobs')
local parents = require('batching.parents')
local plans = require('state.plans')
local pools = require('state.pools')
local rationing = require('gates.rationing')
local ready = require('queue.ready')
local records = require('store.records')
local shares = require('queue.shares')
local splits = require('batching.splits')
local stages = require('batching.stages')
local standing = require('queue.standing')
local tables = require('store.tables')
local tally = require('lifecycle.tally')
local task_totals = require('books.task_totals')
local weighing = require('lifecycle.weighing')
local workers = require('state.workers')
local writes = require('store.writes')

--- Reviews every share that the call touched. Forgiving floors may open more.
---@param call Call
local function review(call)
  local touched, done = call.shares, 0
  while touched[done + 1] do
    done = standing.review_all(call, touched, done)
    for _, pool in pairs(call.pools) do
      standing.forgive_floors(call, pool)
    end
  end
end

--- Makes the changes that follow from the call's own. A gang's member may be let through a gate, and a gang that
--- breaks may open one.
---@param call Call
local function follow_through(call)
  if call.moved_members then
    gangs.commit(call)
    splits.commit(call)
  end
  if call.advanced then
    stages.release_some(call)
  end
  while call.has_unsettled or call.wakeful do
    call.moved_members = nil
    parents.settle(call)
    gates.settle(call)
    if call.moved_members then
      gangs.commit(call)
    end
  end
  if call.supplies ~= tables.NONE or call.stakes ~= tables.NONE then
    rationing.commit(call)
  end
end

---@param call Call
return function(call)
  follow_through(call)
  weighing.commit(call)
  review(call)
  for i = 1, #call.shares do
    local share = call.shares[i]
    entries.commit(call, share)
    ready.commit_share(call, share)
    demand.count_blocked(call, share)
    shares.commit(call, share)
  end
  for _, pool in pairs(call.pools) do
    ready.commit_pool(call, pool)
    idle.wake(call, pool)
    task_totals.commit(call, pool)
  end
  fleet.commit(call)
  jobs.commit(call)
  index.commit(call)
  events.commit(call)
  tally.commit(call)
  workers.commit(call)
  pools.commit(call)
  plans.commit(call)
  buckets.commit(call)
  records.commit(call)
  Ledger.commit(call)
  Call.commit(call)
  damage.commit(call)
  writes.flush(call)
end
