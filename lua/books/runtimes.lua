-- Moving averages of how long attempts take, for each tenant and task. They inform; no guarantee rests on one.
local parts = require('store.parts')
local share_tasks = require('books.share_tasks')
local task_totals = require('books.task_totals')
local totals = require('books.totals')

local runtimes = {}

--- What is left of an average after one more attempt.
local DECAY = 0.8
local MAX_OF_POOL = 64

--- Adds an entry to a pool's averages, in place of that with the least name if they are full.
---@param map table<string, number>
---@param task string
---@param mean_ms number
local function insert(map, task, mean_ms)
  local count, least = 0, nil
  for name in pairs(map) do
    count, least = count + 1, least and least < name and least or name
  end
  if count >= MAX_OF_POOL then
    map[least] = nil
  end
  map[task] = mean_ms
end

--- Counts an attempt at the share's latest task, which has run to an end of its own.
---@param share Share
---@param runtime_ms integer
function runtimes.learn(share, runtime_ms)
  local task, own_ms, all = share.task, share.runtime_ms, parts.open(share.pool.task_runtimes)
  local all_ms = all[task]
  task_totals.observe(share.pool, task, totals.RUNTIMES, runtime_ms)
  share.runtime_ms = own_ms < 0 and runtime_ms or runtime_ms + (own_ms - runtime_ms) * DECAY
  if all_ms then
    all[task] = runtime_ms + (all_ms - runtime_ms) * DECAY
  else
    insert(all, task, runtime_ms)
  end
end

--- The tenant's own average for a task, or else that of all tenants.
---@param share Share
---@param task string
---@return number|nil
function runtimes.predict(share, task)
  return share_tasks.mean_ms(share, task) or parts.read(share.pool.task_runtimes)[task]
end

return runtimes
