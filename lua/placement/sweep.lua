-- Upkeep's cursor through the tenants that wait with placed jobs. A round begins at the head of the line, and may
-- spend its budget on tenants whose jobs do not fit. The sweep goes on from there, a round at a time.
local keys = require('store.keys')
local tables = require('store.tables')

local sweep = {}

--- The rest between sweeps: if any job has come, started or ended since the last, and if none has.
local REST_MS, LONG_REST_MS = 500, 5000

---@class Sweep
---@field ranks? table<string, integer> where in each ready set it goes on, while it is under way
---@field ended_ms? integer
---@field state? string the pool's counts at that time

---@param pool Pool
---@return table<string, integer>|nil
function sweep.ranks(pool)
  return pool.sweep and pool.sweep.ranks
end

--- Begins, continues or ends a sweep after one of upkeep's rounds.
---@param call Call
---@param pool Pool
---@param reached? table<string, table> the tenants that the round looked at, by kind, unless that was all
---@return boolean is_under_way
function sweep.advance(call, pool, reached)
  local last, counts = pool.sweep or tables.NONE, pool.counts
  local state = table.concat({ counts.queued, counts.running, counts.succeeded, pool.slots }, ' ')
  local ranks, has_moved = last.ranks or {}, false
  if not last.ranks and call.now < (last.ended_ms or 0) + (state == last.state and LONG_REST_MS or REST_MS) then
    return false
  end
  for kind, tenants in pairs(reached or tables.NONE) do
    -- A tenant that also waits with another kind is reached from anywhere, so only the set's size ends a sweep.
    local size = redis.call('ZCARD', keys.ready(call, pool.name, kind))
    for _ in pairs(tenants) do
      if (ranks[kind] or 0) < size then
        ranks[kind], has_moved = (ranks[kind] or 0) + 1, true
      end
    end
  end
  pool.sweep = has_moved and { ranks = ranks } or last.ranks and { ended_ms = call.now, state = state } or nil
  return has_moved
end

return sweep
