-- One step of deleting a pool that is empty. Each drops some tenants' shares in it, which are made again if they are
-- needed, so a caller may stop at any point. The last drops the pool.
local account = require('state.account')
local audit = require('books.audit')
local jobs = require('state.jobs')
local kept_lines = require('tenancy.kept_lines')
local keys = require('store.keys')
local pages = require('store.pages')
local pools = require('state.pools')
local refusal = require('store.refusal')
local shares = require('queue.shares')
local tenants = require('state.tenants')
local usage = require('books.usage')
local writes = require('store.writes')

local STEP = 50
-- stylua: ignore
local OWN_KEYS = { keys.pool, keys.kept_ages, keys.heaviest, keys.parked, keys.wakes, keys.offered, keys.idle,
  keys.fleet, keys.ends, keys.preemptible, keys.active, keys.survey, keys.samples, keys.stuck, keys.task_totals,
  keys.versions }

---@param pool Pool
local function require_empty(pool)
  local live, kept = 0, 0
  for _, state in ipairs(jobs.STATES) do
    live, kept = live + (jobs.FINAL[state] and 0 or pool.counts[state]), kept + pool.counts[state]
  end
  local obstacle = pool.name == 'default' and 'is the one that jobs have unless they name another'
    or pool.workers > 0 and ('has %d worker(s); stop them'):format(pool.workers)
    or live > 0 and ('has %d live job(s); cancel them'):format(live)
    or kept > 0 and ('keeps %d finished job(s); set its retention to 0 to let them go'):format(kept)
    or pool.bookings[1] and 'has a booking; cancel it'
  if obstacle then
    refusal.raise('conflict', ('the pool `%s` %s'):format(pool.name, obstacle))
  end
end

--- What the tenant's account has there, such as idempotency keys, passes to another of its shares.
---@param call Call
---@param name string
---@param place integer of the pool among the tenant's
local function drop_share(call, name, place)
  local tenant = tenants.open(call, name)
  local share = shares.open(call, tenant.pools[place], name)
  table.remove(tenant.pools, place)
  local heir = shares.open(call, tenant.pools[1] or 'default', name)
  for kind in ipairs(account.KINDS) do
    heir.stored[kind], share.stored[kind] = heir.stored[kind] + share.stored[kind], 0
  end
  usage.close_row(call, share)
  kept_lines.drop(call, share)
  share.deleted = true
end

---@param call Call
---@param pool Pool
local function sweep(call, pool)
  local names, last = pages.names(keys.tenants(call), pool.swept_to --[[@as string|nil]], STEP)
  for _, name in ipairs(names) do
    for place, joined in ipairs((tenants.get(call, name) or { pools = {} }).pools) do
      if joined == pool.name then
        drop_share(call, name, place)
        break
      end
    end
  end
  pool.swept_to = last or true
end

---@param call Call
---@param request {name: string, by: Author}
---@return {is_done: boolean, was_there: boolean}
return function(call, request)
  local name, pool = request.name, pools.peek(call, request.name)
  if not pool then
    call.is_discarded = true
    return { is_done = true, was_there = false }
  end
  require_empty(pool)
  if pool.swept_to ~= true then
    sweep(call, pools.open(call, name))
    return { is_done = false, was_there = true }
  end
  for _, key in ipairs(OWN_KEYS) do
    writes.set(call, key(call, name), false)
  end
  for _, line in ipairs(kept_lines.NAMES) do
    writes.set(call, keys.kept(call, name, line), false)
  end
  writes.score(call, keys.pools(call), name, false)
  audit.record(call, request.by, 'pool.delete', name, pool.settings, nil)
  return { is_done = true, was_there = true }
end
