-- What a share knows of each of its tasks: its mean runtime, and its usage today. That of the latest is in the share's
-- own fields, and those of a few others are packed beside them. Usage goes on to a ledger for the tenant and the day.
local Ledger = require('store.ledger')
local keys = require('store.keys')
local parts = require('store.parts')
local tables = require('store.tables')
local writes = require('store.writes')

local share_tasks = {}

--- For how many days usage is kept by task.
share_tasks.KEPT_DAYS = 62
local MAX_OTHERS = 16
--- The mean runtime, or -1; the slot time; and the attempts: all, those that succeeded, and those that failed.
local ENTRY = '<ddI4I4I4'
local FAILED = { failed = true, timed_out = true, out_of_memory = true }

--- The entry of a task that has not been used today.
---@param mean_ms number
---@return string
function share_tasks.entry(mean_ms)
  return struct.pack(ENTRY, mean_ms, 0, 0, 0, 0)
end
local BLANK = share_tasks.entry(-1)

---@param share Share
---@return string
local function latest(share)
  return struct.pack(ENTRY, share.runtime_ms, share.task_ms, share.task_starts, share.task_succeeded, share.task_failed)
end

--- Adds an entry's usage to the ledger of its day, by plan and task.
---@param call Call
---@param share Share
---@param task string
---@param entry string
---@return string entry with no usage
local function bank(call, share, task, entry)
  local mean_ms, slot_ms, starts, succeeded, failed = struct.unpack(ENTRY, entry)
  if starts > 0 then
    local day, name =
      Ledger.open(call, keys.task_usage(call, share.tenant, share.usage[1])), share.usage[2] .. '/' .. task
    local sums = day:get(name) or { 0, 0, 0, 0 }
    day:put(name, { sums[1] + slot_ms, sums[2] + starts, sums[3] + succeeded, sums[4] + failed })
  end
  return share_tasks.entry(mean_ms)
end

--- Makes a task the share's latest. If the others are too many, that with the least name goes.
---@param call Call
---@param share Share
---@param task string
local function switch(call, share, task)
  local others = parts.open(share.other_tasks)
  local entry, count, least = others[task], 0, nil
  for name in pairs(entry and tables.NONE or others) do
    count, least = count + 1, least and least < name and least or name
  end
  if count >= MAX_OTHERS then
    bank(call, share, least, others[least])
    others[least] = nil
  end
  others[task], others[share.task] = nil, share.task ~= '' and latest(share) or nil
  share.task, share.runtime_ms, share.task_ms, share.task_starts, share.task_succeeded, share.task_failed =
    task, struct.unpack(ENTRY, entry or BLANK)
end

--- Counts an attempt that has ended, and leaves its task as the share's latest.
---@param call Call
---@param share Share
---@param task string
---@param slot_ms integer
---@param outcome string
function share_tasks.count(call, share, task, slot_ms, outcome)
  if share.task ~= task then
    switch(call, share, task)
  end
  share.task_ms, share.task_starts = share.task_ms + slot_ms, share.task_starts + 1
  if outcome == 'succeeded' then
    share.task_succeeded = share.task_succeeded + 1
  elseif FAILED[outcome] then
    share.task_failed = share.task_failed + 1
  end
end

---@param share Share
---@param task string
---@return number|nil
function share_tasks.mean_ms(share, task)
  local entry = share.task ~= task and share.other_tasks.packed ~= '' and parts.read(share.other_tasks)[task]
  local mean_ms = share.task == task and share.runtime_ms or entry and struct.unpack(ENTRY, entry)
  return mean_ms and mean_ms >= 0 and mean_ms or nil
end

--- Moves all of the share's usage by task to the ledger of the day that its row is for.
---@param call Call
---@param share Share
function share_tasks.close(call, share)
  if share.task == '' then
    return
  end
  local others = parts.open(share.other_tasks)
  for task, entry in pairs(others) do
    others[task] = bank(call, share, task, entry)
  end
  bank(call, share, share.task, latest(share))
  share.task_ms, share.task_starts, share.task_succeeded, share.task_failed = 0, 0, 0, 0
end

--- Deletes the tenant's ledgers that have become too old since the day of the share's row.
---@param call Call
---@param share Share
---@param today integer
function share_tasks.expire(call, share, today)
  local last, kept = share.usage[1], share_tasks.KEPT_DAYS
  for day = last - kept + 1, share.task ~= '' and math.min(last, today - kept) or -kept do
    writes.set(call, keys.task_usage(call, share.tenant, day), false)
  end
end

return share_tasks
