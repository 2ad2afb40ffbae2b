-- The census: recounts the store from its jobs, in bounded steps, while it goes on working.
-- `doctor` asks for one, and upkeep takes one by itself now and then and repairs what it finds.
local Call = require('state.call')
local audit = require('books.audit')
local census_failures = require('upkeep.census_failures')
local census_gates = require('upkeep.census_gates')
local census_workers = require('upkeep.census_workers')
local counters = require('upkeep.census_counters')
local job_phases = require('upkeep.census_jobs')
local keys = require('store.keys')
local records = require('store.records')
local ticks = require('upkeep.ticks')
local writes = require('store.writes')

local census = {}

--- Upkeep rests between its own for at least this long, and for this many times the last one's length.
local MIN_REST_MS, REST_FACTOR = 60000, 100
local PACE_MS = 50
--- After this long without a step, upkeep takes over a census that `doctor` began.
local ABANDONED_MS = 10000

---@class Census
---@field run integer
---@field repair boolean
---@field own? true upkeep began it
---@field step? integer jobs or tenants a step, where fewer than usual are asked for
---@field phase string
---@field cursor any
---@field upto integer every job up to this position is in the tallies
---@field jobs integer
---@field problems integer
---@field started_ms integer
---@field at_ms integer
---@field counts_workers? true it has begun to add up the workers
---@field restores? true
---@field restored? true

--- One step; gives the cursor for the next, or nil when the phase is over.
---@alias Phase fun(call: Call, cursor: any): any

---@type table<string, {run: Phase, next?: string}>
local PHASES = {
  strays = { run = job_phases.strays, next = 'count' },
  count = { run = job_phases.count, next = 'tenants' },
  restore = { run = job_phases.restore, next = 'tenants' },
  tenants = { run = counters.tenants, next = 'workers' },
  workers = { run = census_workers.count, next = 'pools' },
  pools = { run = counters.pools, next = 'plans' },
  plans = { run = counters.plans, next = 'gates' },
  gates = { run = census_gates.tenants, next = 'quotas' },
  quotas = { run = census_gates.quotas, next = 'batches' },
  batches = { run = counters.batches, next = 'parents' },
  parents = { run = job_phases.parents, next = 'schedules' },
  schedules = { run = ticks.check, next = 'failures' },
  failures = { run = census_failures.groups, next = 'damage' },
  damage = { run = counters.damage },
}

--- Begins a census, in place of any other.
---@param call Call
---@param repair boolean
---@param with_strays boolean
---@return Census
function census.start(call, repair, with_strays)
  writes.set(call, keys.census(call), false)
  writes.set(call, keys.findings(call), false)
  call.cell.census = {
    run = Call.next_token(call),
    repair = repair,
    phase = with_strays and 'strays' or 'count',
    upto = 0,
    jobs = 0,
    problems = 0,
    started_ms = call.now,
    at_ms = call.now,
  }
  return call.cell.census
end

---@param call Call
local function finish(call)
  local cell = call.cell
  local ended = cell.census
  local rest_ms = math.max(MIN_REST_MS, REST_FACTOR * (ended.own and call.now - ended.started_ms or 0))
  cell.census = nil
  local last = { run = ended.run, jobs = ended.jobs, problems = ended.problems, next_ms = call.now + rest_ms }
  records.save(call, keys.last_census(call), last)
  writes.set(call, keys.census(call), false)
  if ended.repair and ended.problems > 0 then
    local by = { actor = ended.own and 'upkeep' or 'doctor' }
    audit.record(call, by, 'store.repair', 'store', nil, { problems = ended.problems })
  end
end

---@param call Call
function census.step(call)
  local running = call.cell.census
  local phase = PHASES[running.phase]
  running.at_ms, running.cursor = call.now, phase.run(call, running.cursor)
  if running.cursor then
    return
  elseif phase.next then
    running.phase = phase.next
  elseif running.restores and not running.restored then
    running.phase, running.restored = 'restore', true
  else
    finish(call)
  end
end

---@param call Call
---@return {run: integer, jobs: integer, problems: integer, next_ms: integer}|nil
function census.last(call)
  return records.get(call, keys.last_census(call))
end

--- Upkeep's part: begins a census when one is due, and takes its steps slowly.
---@param call Call
---@return boolean any
function census.tend(call)
  local cell = call.cell
  if cell.census then
    local is_due = call.now - cell.census.at_ms >= (cell.census.own and PACE_MS or ABANDONED_MS)
    if is_due then
      cell.census.own = true
      census.step(call)
    end
    return is_due
  end
  local last = census.last(call)
  if not last then
    records.save(call, keys.last_census(call), { run = 0, jobs = 0, problems = 0, next_ms = call.now + MIN_REST_MS })
  elseif call.now >= last.next_ms then
    census.start(call, true, false).own = true
  else
    return false
  end
  return true
end

return census
