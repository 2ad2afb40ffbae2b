-- Usage, by tenant, pool, plan and UTC day. The current row rides in the share, where a turn
-- counts for free; when the day or the plan changes, it moves to the tenant's history.
local keys = require('store.keys')
local plans = require('state.plans')
local share_tasks = require('books.share_tasks')
local task_totals = require('books.task_totals')
local totals = require('books.totals')
local writes = require('store.writes')

local usage = {}

usage.DAY_MS = 24 * 60 * 60 * 1000
local KEPT_DAYS = 400

--- A row is its day, its plan, and then these. New counters go at the end.
local COUNTERS = {
  'slot_ms',
  'starts',
  'wait_ms',
  'max_wait_ms',
  'succeeded',
  'admitted_cost',
  'peak_slots',
  'failed',
  'cancelled',
  'rejected_cost',
  'warned_cost',
  'slo_starts',
  'slo_met',
  'stops',
  'stop_ms',
  'cpu_ms',
  'memory_mb_ms',
  'gpu_ms',
  'preemptions',
  'wasted_ms',
  'held_ms',
}
--- `usage.starts` and the like are positions in a row.
for i, name in ipairs(COUNTERS) do
  usage[name] = i + 2
end
local SLOT_MS, STARTS, WAIT_MS, MAX_WAIT_MS = usage.slot_ms, usage.starts, usage.wait_ms, usage.max_wait_ms

local PEAK_SLOTS = usage.peak_slots
--- Counters stop where doubles stop being exact.
local MAX_COUNT = 2 ^ 53

--- A row ends at its last counter in use.
---@param share Share
---@param position integer
---@param amount integer
function usage.add(share, position, amount)
  local row = share.usage
  if not row[position] then
    for i = #row + 1, position do
      row[i] = 0
    end
  end
  local count = row[position] + amount
  row[position] = count < MAX_COUNT and count or MAX_COUNT
end

--- Counts a cost that admission has taken, refused or warned of.
---@param share Share
---@param counter 'admitted_cost'|'rejected_cost'|'warned_cost'
---@param cost integer
function usage.admission(share, counter, cost)
  totals.count(share.pool, counter, cost)
  usage.add(share, usage[counter], cost)
end

---@param call Call
---@param share Share
---@param task string
---@param wait_ms integer
function usage.started(call, share, task, wait_ms)
  local row, slo_ms = share.usage, share.policy.slo_wait_ms
  wait_ms = wait_ms > 0 and wait_ms or 0
  if not row[MAX_WAIT_MS] then
    usage.add(share, MAX_WAIT_MS, 0)
  end
  row[STARTS], row[WAIT_MS] = row[STARTS] + 1, row[WAIT_MS] + wait_ms
  task_totals.observe(share.pool, task, totals.WAITS, wait_ms)
  if wait_ms > row[MAX_WAIT_MS] then
    row[MAX_WAIT_MS] = wait_ms
  end
  if slo_ms then
    local plan, met = plans.open(call, share.policy.plan), wait_ms <= slo_ms and 1 or 0
    plan.slo_starts, plan.slo_met = plan.slo_starts + 1, plan.slo_met + met
    usage.add(share, usage.slo_starts, 1)
    usage.add(share, usage.slo_met, met)
  end
end

--- Takes back a start that turned out to be none, unless its day is over.
---@param share Share
function usage.unstarted(share)
  if (share.usage[STARTS] or 0) > 0 then
    share.usage[STARTS] = share.usage[STARTS] - 1
  end
end

--- Counts the resources that an attempt had asked for, over its length.
---@param share Share
---@param resources table<string, number>
---@param length_ms integer
function usage.held(share, resources, length_ms)
  for name, amount in pairs(resources) do
    if name == 'cpu' or name == 'memory_mb' or name == 'gpu' then
      usage.add(share, usage[name .. '_ms'], math.floor(amount * math.max(0, length_ms)))
    end
  end
end

--- Moves the share's row to the history, and starts a new one.
---@param call Call
---@param share Share
function usage.close_row(call, share)
  local row, today = share.usage, math.floor(call.now / usage.DAY_MS)
  share_tasks.close(call, share)
  share_tasks.expire(call, share, today)
  if #row > 2 then
    local key = keys.usage(call, share.tenant)
    -- The position makes the member unique.
    call.cell.seq = call.cell.seq + 1
    writes.command(call, 'ZREMRANGEBYSCORE', key, '-inf', today - KEPT_DAYS)
    writes.score(call, key, cmsgpack.pack(call.cell.seq, share.pool.name, unpack(row)), row[1])
    share.closed_rows = share.closed_rows or {}
    table.insert(share.closed_rows, row)
  end
  share.usage = { today, share.policy.plan }
end

--- Counts the slot time since the share was last touched: plain elapsed time, contended or not.
---@param call Call
---@param share Share
function usage.catch_up(call, share)
  local now, from_ms, running = call.now, share.at_ms, share.running + share.wide
  local midnight = now - now % usage.DAY_MS
  if running > 0 and from_ms < midnight then
    usage.add(share, SLOT_MS, running * (midnight - from_ms))
    from_ms = midnight
  end
  if share.usage[1] * usage.DAY_MS ~= midnight or share.usage[2] ~= share.policy.plan then
    usage.close_row(call, share)
  end
  if now > from_ms then
    if running > 0 then
      usage.add(share, SLOT_MS, running * (now - from_ms))
      local peak = share.usage[PEAK_SLOTS] or 0
      if running > peak then
        usage.add(share, PEAK_SLOTS, running - peak)
      end
    end
    share.at_ms = now
  end
end

---@param tenant string
---@param pool string
---@param row any[]
---@return table
function usage.view(tenant, pool, row)
  local named = { day = row[1], tenant = tenant, plan = row[2], pool = pool }
  for i, name in ipairs(COUNTERS) do
    named[name] = row[i + 2] or 0
  end
  return named
end

return usage
