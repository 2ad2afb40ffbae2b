-- A pool's totals for each task, for metrics. A turn adds to a few pending numbers in the pool's record, which costs it
-- no command. Once those are many, they go to the pool's ledger.
local Ledger = require('store.ledger')
local keys = require('store.keys')
local parts = require('store.parts')
local tables = require('store.tables')
local totals = require('books.totals')

local task_totals = {}

local MAX_PENDING_BYTES = 768
--- The tasks that come after this many count as one, under a name that no task can have.
local MAX_TASKS, OTHERS = 500, '(others)'
--- Where a task's counts of attempts are. Its two histograms are where the pool has its own.
local OUTCOMES = { succeeded = 33, failed = 34, timed_out = 35, out_of_memory = 36, lost = 37 }

---@alias TaskCounts table<integer, number> those that are not zero, by position

--- Adds to one of the pool's histograms, and to the task's.
---@param pool Pool
---@param task string
---@param histogram Histogram
---@param value number
function task_totals.observe(pool, task, histogram, value)
  local pending, at, bucket = parts.open(pool.task_counts), histogram.at, totals.observe(pool.totals, histogram, value)
  local counts = pending[task] or tables.own(pending, task)
  counts[at], counts[bucket] = (counts[at] or 0) + value, (counts[bucket] or 0) + 1
end

--- Counts an attempt, if its outcome says something of its task.
---@param pool Pool
---@param task string
---@param outcome string
function task_totals.count(pool, task, outcome)
  local at = OUTCOMES[outcome]
  if at then
    local pending = parts.open(pool.task_counts)
    local counts = pending[task] or tables.own(pending, task)
    counts[at] = (counts[at] or 0) + 1
  end
end

---@param call Call
---@param pool Pool
---@return Ledger
local function settle(call, pool)
  local ledger = Ledger.open(call, keys.task_totals(call, pool.name))
  ledger:preload(parts.read(pool.task_counts))
  for task, pending in pairs(parts.read(pool.task_counts)) do
    local name = (ledger:get(task) or ledger:count() < MAX_TASKS) and task or OTHERS
    local counts = ledger:put(name, ledger:get(name) or {})
    for at, amount in pairs(pending) do
      counts[at] = (counts[at] or 0) + amount
    end
  end
  pool.task_counts = parts.lazy('')
  return ledger
end

---@param call Call
---@param pool Pool
function task_totals.commit(call, pool)
  if #parts.close(pool.task_counts) > MAX_PENDING_BYTES then
    settle(call, pool)
  end
end

--- Every task that has run in the pool. One that a worker offers is there before it has, since a counter that
--- first appears above zero shows no increase.
---@param call Call
---@param pool Pool
---@return {task: string, is_offered: boolean, ended: integer, counts: TaskCounts}[]
function task_totals.list(call, pool)
  local ledger, list = settle(call, pool), {}
  local all, offered = ledger:all(), tables.set_of(redis.call('HKEYS', keys.offered(call, pool.name)))
  for task in pairs(ledger:count() < MAX_TASKS and offered or tables.NONE) do
    all[task] = all[task] or tables.NONE
  end
  for task, counts in pairs(all) do
    local ended = 0
    for _, at in pairs(OUTCOMES) do
      ended = ended + (counts[at] or 0)
    end
    list[#list + 1] = { task = task, is_offered = offered[task] or task == OTHERS, ended = ended, counts = counts }
  end
  return list
end

---@param task string
---@param counts TaskCounts
---@return table
function task_totals.view(task, counts)
  local outcomes = {}
  for outcome, at in pairs(OUTCOMES) do
    outcomes[outcome] = counts[at] or 0
  end
  return {
    task = task,
    outcomes = outcomes,
    wait = totals.show(counts, totals.WAITS),
    runtime = totals.show(counts, totals.RUNTIMES),
  }
end

return task_totals
