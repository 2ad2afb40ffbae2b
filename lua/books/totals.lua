-- A pool's running totals, for metrics. Those that every job adds to are one list of numbers in its record.
-- The rest ride packed beside them. The bounds of the histograms are part of the data's format.
local parts = require('store.parts')
local tables = require('store.tables')

local totals = {}

local BOUNDS_MS =
  { 10, 50, 100, 250, 500, 1000, 2500, 5000, 15000, 60000, 300000, 900000, 3600000, 14400000, math.huge }
local SLOWDOWN_BOUNDS = { 1, 1.5, 2, 3, 5, 10, 30, 100, 1000, math.huge }
--- A shorter attempt counts as this long in a slowdown.
local SHORTEST_MS = 10000
--- Counters stop where doubles stop being exact.
local MAX_COUNT = 2 ^ 53

---@alias Histogram {at: integer, bounds: number[]} where in a list its sum is; the count of each bucket follows

---@type Histogram, Histogram, Histogram
totals.WAITS, totals.RUNTIMES, totals.SLOWDOWNS =
  { at = 1, bounds = BOUNDS_MS }, { at = 17, bounds = BOUNDS_MS }, { at = 33, bounds = SLOWDOWN_BOUNDS }
--- The two counters that come after them.
local LISTED = { succeeded = 44, admitted_cost = 45 }
--- The times that cancelled attempts took to stop have a list of their own.
local STOPS = { at = 1, bounds = BOUNDS_MS }

---@param pool Pool
---@param counter string
---@param amount integer
function totals.count(pool, counter, amount)
  local at = LISTED[counter]
  local counters = at and pool.totals or parts.open(pool.counters)
  local count = (counters[at or counter] or 0) + amount
  counters[at or counter] = count < MAX_COUNT and count or MAX_COUNT
end

---@param list number[]
---@param histogram Histogram
---@param value number
---@return integer at where its bucket is
function totals.observe(list, histogram, value)
  local bounds, at, bucket = histogram.bounds, histogram.at, 1
  while value > bounds[bucket] do
    bucket = bucket + 1
  end
  list[at], list[at + bucket] = list[at] + value, list[at + bucket] + 1
  return at + bucket
end

--- Counts the slowdown of an attempt that has succeeded.
---@param pool Pool
---@param total_ms integer from being queued to ending
---@param runtime_ms integer
function totals.slowdown(pool, total_ms, runtime_ms)
  local slowdown = total_ms / (runtime_ms > SHORTEST_MS and runtime_ms or SHORTEST_MS)
  totals.observe(pool.totals, totals.SLOWDOWNS, slowdown > 1 and slowdown or 1)
end

--- Counts how long a cancelled attempt took to stop.
---@param pool Pool
---@param length_ms integer
function totals.stopped(pool, length_ms)
  local list = parts.open(pool.stops)
  for unused = #list + 1, #BOUNDS_MS + 1 do
    list[unused] = 0
  end
  totals.observe(list, STOPS, length_ms)
end

---@param list number[] it may have gaps
---@param histogram Histogram
---@return {bounds: number[], sum: number, counts: number[]}
function totals.show(list, histogram)
  local bounds, at, counts = histogram.bounds, histogram.at, {}
  for bucket = 1, #bounds do
    counts[bucket] = list[at + bucket] or 0
  end
  return { bounds = { unpack(bounds, 1, #bounds - 1) }, sum = list[at] or 0, counts = counts }
end

---@param pool Pool
---@return number|nil
function totals.mean_runtime_ms(pool)
  local shown, ended = totals.show(pool.totals, totals.RUNTIMES), 0
  for _, count in ipairs(shown.counts) do
    ended = ended + count
  end
  return ended > 0 and shown.sum / ended or nil
end

---@param pool Pool
---@return table
function totals.view(pool)
  local list = pool.totals
  local counters = { slot_ms = pool.slot_ms, held_ms = pool.held_ms, stale = pool.stale }
  for name, at in pairs(LISTED) do
    counters[name] = list[at]
  end
  return {
    wait = totals.show(list, totals.WAITS),
    runtime = totals.show(list, totals.RUNTIMES),
    slowdown = totals.show(list, totals.SLOWDOWNS),
    cancel = totals.show(parts.read(pool.stops), STOPS),
    counters = tables.merge(counters, parts.read(pool.counters)),
  }
end

return totals
