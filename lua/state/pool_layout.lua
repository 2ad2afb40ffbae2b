-- A pool as it is stored.
local parts = require('store.parts')
local tables = require('store.tables')

local pool_layout = {}

pool_layout.DEFAULTS = {
  fairness = 'time',
  lease_ms = 15000,
  horizon_ms = 60000,
  headroom = 0,
  headroom_return_ms = 1000,
  retention_ms = 7 * 24 * 60 * 60 * 1000,
  retention_bytes = 1024 * 1024 * 1024,
  paused = false,
  locality_wait_ms = 3000,
  time_slice_ms = 10000,
  min_workers = 0,
  max_workers = 100,
  scale_cooldown_ms = 30000,
  scale_down_after_ms = 300000,
}
local WITH_DEFAULTS = { __index = pool_layout.DEFAULTS }

---@class TaskHold
---@field reason string
---@field since_ms integer
---@field probe_ms? integer when the circuit breaker, if it made the hold, next lets one job start
---@field probed? string[] the tenants whose jobs the last probes were

---@class PoolTransient
---@field shares table<string, Share|false>
---@field touched Share[]
---@field kinds table<string, true|'moved'|'listed'> the kinds that may have come or ceased to be ready; or
--- whose ready set has only been written to; or has certainly got a member
---@field ready_keys table<string, string> the ready sets written to, by kind
---@field fresh table<string, integer> jobs that became startable, by kind
---@field floored table[] charges that a floor may excuse
---@field lease_end string
---@field rule string
---@field horizon_ms integer 0 under a rule that has no horizon
---@field front_known? boolean
---@field offered table<string, boolean> the tasks that have been asked about
---@field idle_ids? string[] the workers that a hand-off may go to

---@class Pool
---@field name string
---@field settings table never changed: see `pools.configure`
---@field packed_settings string
---@field counts table<string, integer>
---@field slots integer
---@field workers integer
---@field clock number
---@field epoch integer grows when the fairness rule changes, which resets every tenant's clock
---@field contended integer milliseconds during which a runnable tenant waited
---@field at_ms integer when the pool was last written
---@field reclaim_ms integer no lease is reclaimed before this
---@field lapse_ms integer nor does a hand-off lapse before this
---@field ready table<string, true> the kinds that a worker offers and a runnable tenant waits for
---@field task_holds table<string, TaskHold>
---@field failing table<string, table> each task's current run of failures
---@field floors integer the sum of its tenants' floors
---@field unlent integer idle slots of floors that are never lent
---@field lent integer idle slots of the other floors
---@field held_slots table<string, table<string, integer>> idle slots that are kept for batches, by tenant and batch
---@field holding integer their sum
---@field held_ms integer all the time that slots have been kept so
---@field capacity Amounts its workers' resources; never changed: see `pools.count_worker`
---@field packed_hosts string that, and the size of the last worker to join
---@field restaffed_in? integer the last census during whose count of workers they changed
---@field used Amounts what its running jobs hold beyond one slot each
---@field wanted Amounts the same of its runnable jobs
---@field worker_resources? Amounts those of the last worker to join
---@field reservations Reserved[] one to a tenant, on different workers
---@field sweep? Sweep
---@field swept_to? string|true the tenant up to which, or `true` that all, have no share in it
---@field sorted? integer entries in its tenants' own lines for removal
---@field unsorted_ms? integer since when retention has been behind in sorting them
---@field bookings Booking[]
---@field preemptible integer its running jobs that are
---@field victims_from? integer how far down those the next look for victims begins
---@field fleet_epoch integer grows whenever its fleet's entries begin to be kept in step again
---@field fleet_read_ms? integer when they were last read; absent while they are not kept in step
---@field fleet_cursor? string where the next reading of a very large fleet begins
---@field planned_ms integer
---@field preempted_ms integer
---@field kept_bytes integer
---@field failed_bytes integer the part of `kept_bytes` that failed jobs take
---@field stale integer writes refused for an old token
---@field slot_ms integer all the time that its slots have been held
---@field totals number[]
---@field counters Lazy its other totals, by name
---@field stops Lazy
---@field task_runtimes Lazy a moving average for each task
---@field task_counts Lazy what has yet to be added to its totals for each task
---@field packed string|false
---@field keys PoolKeys
---@field blocked integer its queued jobs that could not start even with slots free
---@field worker_slots? integer those of the last worker to join
---@field scale Lazy
---@field survey_ms? integer when the next survey is due; none is while no tenant is active
---@field surveyed_ms integer when the span that it will cover began
---@field stint_length integer that of a recent stint, from which a turn guesses how many shares to open
---@field has_idle boolean
---@field wake_ms? integer the earliest time in its set of wake-ups
---@field transient PoolTransient

local NONE, TAG, pack, filled = tables.NONE, parts.TAG, parts.pack, tables.filled
--- The numbers that a turn changes; then the ready kinds, the settings, the hosts, five lazy parts,
--- and what only a feature in use gives a pool; then the totals. A time of zero stands for none.
local LAYOUT = '<I4' .. string.rep('d', 32) .. 'B' .. string.rep('I4c0', 9)
local TOTALS = 45
local TOTALS_LAYOUT = '<' .. string.rep('d', TOTALS)
local WHOLE_LAYOUT = LAYOUT .. TOTALS_LAYOUT
local lazy, close = parts.lazy, parts.close

local known_settings = parts.memo(function(packed)
  return setmetatable(parts.unpack(packed), WITH_DEFAULTS)
end)

---@param packed string
---@return table
function pool_layout.settings(packed)
  return known_settings[packed]
end

---@param name string
---@param packed string
---@return Pool
-- stylua: ignore
function pool_layout.decode(name, packed)
  local _, scheduled, queued, running, succeeded, failed, cancelled, slots, workers, clock, epoch, contended, at_ms,
    reclaim_ms, lapse_ms, floors, unlent, lent, holding, held_ms, preemptible, fleet_epoch, planned_ms, preempted_ms,
    kept_bytes, failed_bytes, stale, slot_ms, blocked, surveyed_ms, stint_length, survey_ms, wake_ms, has_idle, ready,
    settings, packed_hosts, scale, counters, stops, task_runtimes, task_counts, rare, at =
    struct.unpack(LAYOUT, packed)
  local hosts = parts.shared[packed_hosts]
  local pool = {
    name = name, slots = slots, workers = workers, clock = clock, epoch = epoch, contended = contended, at_ms = at_ms,
    reclaim_ms = reclaim_ms, lapse_ms = lapse_ms, floors = floors, unlent = unlent, lent = lent, holding = holding,
    held_ms = held_ms, preemptible = preemptible, fleet_epoch = fleet_epoch, planned_ms = planned_ms,
    preempted_ms = preempted_ms, kept_bytes = kept_bytes, failed_bytes = failed_bytes, stale = stale,
    slot_ms = slot_ms, blocked = blocked, surveyed_ms = surveyed_ms, stint_length = stint_length,
    survey_ms = survey_ms > 0 and survey_ms or nil, wake_ms = wake_ms > 0 and wake_ms or nil,
    has_idle = has_idle == 1, ready = parts.unpack(ready), settings = known_settings[settings],
    packed_settings = settings, packed_hosts = packed_hosts, capacity = hosts.capacity or NONE,
    worker_slots = hosts.slots, worker_resources = hosts.resources, scale = lazy(scale), counters = lazy(counters),
    stops = lazy(stops), task_runtimes = lazy(task_runtimes), totals = { struct.unpack(TOTALS_LAYOUT, packed, at) },
    task_holds = NONE, failing = NONE, held_slots = NONE, used = NONE, wanted = NONE, bookings = NONE,
    reservations = NONE, task_counts = lazy(task_counts),
    counts = { scheduled = scheduled, queued = queued, running = running, succeeded = succeeded, failed = failed,
      cancelled = cancelled },
  }
  pool.totals[TOTALS + 1] = nil
  if rare ~= '' then
    parts.spread(pool, rare)
  end
  return pool
end

local RARE_TABLES = { 'task_holds', 'failing', 'held_slots', 'used', 'wanted', 'bookings', 'reservations' }

---@param pool Pool
---@return string
local function rare_fields(pool)
  local has_tables = pool.task_holds ~= NONE
    or pool.failing ~= NONE
    or pool.held_slots ~= NONE
    or pool.used ~= NONE
    or pool.wanted ~= NONE
    or pool.bookings ~= NONE
    or pool.reservations ~= NONE
  local has_cursors = pool.victims_from or pool.sweep or pool.sorted or pool.unsorted_ms or pool.swept_to
  if not (has_tables or has_cursors or pool.fleet_read_ms or pool.restaffed_in) then
    return ''
  end
  local rare = {
    sweep = pool.sweep,
    swept_to = pool.swept_to,
    sorted = pool.sorted,
    unsorted_ms = pool.unsorted_ms,
    victims_from = pool.victims_from,
    fleet_read_ms = pool.fleet_read_ms,
    fleet_cursor = pool.fleet_cursor,
    restaffed_in = pool.restaffed_in,
  }
  for _, name in ipairs(RARE_TABLES) do
    rare[name] = filled(pool[name])
    pool[name] = rare[name] or NONE
  end
  return pack(rare)
end

---@param pool Pool
---@return string
-- stylua: ignore
function pool_layout.encode(pool)
  local counts, settings, hosts = pool.counts, pool.packed_settings, pool.packed_hosts
  local ready, scale, counters, rare = pack(pool.ready), close(pool.scale), close(pool.counters), rare_fields(pool)
  local stops, task_runtimes, task_counts = close(pool.stops), close(pool.task_runtimes), close(pool.task_counts)
  return struct.pack(WHOLE_LAYOUT, TAG, counts.scheduled, counts.queued, counts.running, counts.succeeded,
    counts.failed, counts.cancelled, pool.slots, pool.workers, pool.clock, pool.epoch, pool.contended, pool.at_ms,
    pool.reclaim_ms, pool.lapse_ms, pool.floors, pool.unlent, pool.lent, pool.holding, pool.held_ms, pool.preemptible,
    pool.fleet_epoch, pool.planned_ms, pool.preempted_ms, pool.kept_bytes, pool.failed_bytes, pool.stale,
    pool.slot_ms, pool.blocked, pool.surveyed_ms, pool.stint_length, pool.survey_ms or 0, pool.wake_ms or 0,
    pool.has_idle and 1 or 0, #ready, ready, #settings, settings, #hosts, hosts, #scale, scale, #counters, counters,
    #stops, stops, #task_runtimes, task_runtimes, #task_counts, task_counts, #rare, rare, unpack(pool.totals))
end

--- A pool with nothing in it: every number is zero, and every part is empty.
---@param name string
---@param now_ms integer
---@return Pool
function pool_layout.blank(name, now_ms)
  local pool = pool_layout.decode(name, string.rep('\0', 4 + 32 * 8 + 1 + 9 * 4 + TOTALS * 8))
  pool.at_ms, pool.surveyed_ms, pool.stint_length = now_ms, now_ms, 1
  pool.scale = lazy(pack({ desired = 0, changed_ms = 0 }))
  return pool
end

return pool_layout
