-- Taking a cell from format 1 to format 2. One step changes the cell's format, and from then on every call
-- reads records of either. The steps after it convert the records that no call has had reason to change.
local buckets = require('state.buckets')
local due = require('queue.due')
local idempotency = require('admission.idempotency')
local index = require('books.index')
local jobs = require('state.jobs')
local keys = require('store.keys')
local new_errors = require('books.new_errors')
local pages = require('store.pages')
local plans = require('state.plans')
local pools = require('state.pools')
local shares = require('queue.shares')
local tenants = require('state.tenants')
local webhooks = require('tenancy.webhooks')
local workers = require('state.workers')
local writes = require('store.writes')

local upgrade = {}

local STEP_WORKERS, STEP_NAMES, STEP_JOBS = 256, 32, 64

---@class Upgrade
---@field phase integer
---@field cursor? string|integer|true
---@field upto integer the last position that was given under format 1

--- Programs that know only format 1 give a worker an id of 16 hexadecimal digits. Later ones never do.
---@param call Call
---@param worker Worker
---@return boolean
local function is_in_the_way(call, worker)
  local is_live = worker.seen_ms + pools.open(call, worker.pool).settings.lease_ms > call.now
  return is_live and not worker.pull and worker.id:find('^' .. string.rep('%x', 16) .. '$') ~= nil
end

--- Looks through a page of the workers for live ones that could not go on after the upgrade.
---@param call Call
---@param cursor? string
---@return {id: string, name: string}[]
---@return string|nil cursor
function upgrade.old_workers(call, cursor)
  local found, list = redis.call('ZSCAN', keys.workers(call), cursor or '0', 'COUNT', STEP_WORKERS), {}
  for i = 1, #found[2], 2 do
    local worker = workers.get(call, found[2][i])
    list[#list + 1] = worker and is_in_the_way(call, worker) and { id = worker.id, name = worker.name } or nil
  end
  return list, found[1] ~= '0' and found[1] or nil
end

--- Goes through a sorted set of names.
---@param key fun(call: Call): string
---@param convert fun(call: Call, name: string)
---@return Phase
local function each_name(key, convert)
  return function(call, cursor)
    local names, last = pages.names(key(call), cursor, STEP_NAMES)
    for _, name in ipairs(names) do
      convert(call, name)
    end
    return last
  end
end

---@param call Call
---@param name string
local function convert_tenant(call, name)
  local tenant = tenants.get(call, name) --[[@as table|nil]]
  local first = shares.of(call, tenant or { pools = {} })[1]
  if first then
    webhooks.recount(call, first)
  end
  if tenant and (tenant.submits or tenant.starts) then
    buckets.of(call, name).is_changed = true
    tenants.open(call, name)
    tenant.submits, tenant.starts = nil, nil
  end
end

---@type Phase
local function convert_workers(call, cursor)
  local found = redis.call('ZSCAN', keys.workers(call), cursor or '0', 'COUNT', STEP_WORKERS)
  for i = 1, #found[2], 2 do
    local worker = workers.get(call, found[2][i])
    if worker then
      workers.watch(call, worker, pools.open(call, worker.pool))
      new_errors.arrive(call, worker)
    end
  end
  return found[1] ~= '0' and found[1] or nil
end

---@type Phase
local function convert_jobs(call, cursor)
  local found, reached, more = index.page(call, keys.jobs(call), cursor, STEP_JOBS)
  for _, job in ipairs(found) do
    if job.replaces then
      jobs.save(call, job)
    end
  end
  return more and reached < call.cell.upgrade.upto and reached or nil
end

--- Empties a sorted set that all tenants shared.
---@param name string
---@param add fun(call: Call, member: string, at_ms: integer) puts a member in its tenant's own
---@return Phase
local function divide(name, add)
  return function(call)
    local found = redis.call('ZRANGE', call.prefix .. name, '0', STEP_JOBS - 1, 'WITHSCORES')
    for i = 1, #found, 2 do
      writes.score(call, call.prefix .. name, found[i], false)
      add(call, found[i], tonumber(found[i + 1]))
    end
    return #found == 2 * STEP_JOBS or nil
  end
end

---@param call Call
---@param id string
local function add_deadline(call, id)
  local job = jobs.get(call, id)
  if job and job.options.deadline and not jobs.FINAL[job.state] then
    due.deadlines:add(call, job.tenant, id, job.options.deadline)
  end
end

---@param call Call
---@param member string
---@param at_ms integer
local function add_expiry(call, member, at_ms)
  local tenant, kind, key, id = cmsgpack.unpack(member)
  if id and tenants.get(call, tenant) then
    idempotency.expire_at(call, tenant, kind .. '/' .. key, id, at_ms)
  end
end

---@type Phase[]
local PHASES = {
  divide('deadlines', add_deadline),
  divide('idempotency-expiry', add_expiry),
  convert_workers,
  each_name(keys.pools, pools.open),
  each_name(keys.plans, plans.open),
  each_name(keys.tenants, convert_tenant),
  convert_jobs,
}

--- Changes the cell's format, as the call commits.
---@param call Call
function upgrade.begin(call)
  call.cell.upgrade = { phase = 1, upto = call.cell.seq }
  writes.set(call, keys.census(call), false)
end

---@param call Call
function upgrade.step(call)
  local running = call.cell.upgrade
  running.cursor = PHASES[running.phase](call, running.cursor)
  running.phase = running.cursor and running.phase or running.phase + 1
  call.cell.upgrade = PHASES[running.phase] and running
end

--- About how much of the work is done, from 0 to 1. Nearly all of it is in the jobs.
---@param call Call
---@return number
function upgrade.progress(call)
  local running, oldest = call.cell.upgrade, index.chunks(call, keys.jobs(call), nil, 1)[1]
  if not running or running.phase < #PHASES or not (running.cursor and oldest) then
    return running and 0 or 1
  end
  return math.max(0, running.cursor - oldest.first) / math.max(1, running.upto - oldest.first)
end

return upgrade
