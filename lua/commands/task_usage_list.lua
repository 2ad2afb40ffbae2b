-- Reads the next rows of usage by task, for a range of days. There is one for each tenant, day, plan and task.
local Ledger = require('store.ledger')
local keys = require('store.keys')
local pages = require('store.pages')
local share_tasks = require('books.share_tasks')
local shares = require('queue.shares')
local tenants = require('state.tenants')
local usage = require('books.usage')

local MAX_TENANTS, MAX_ROWS = 8, 500

---@param call Call
---@param tenant string
---@param day integer
---@param items table[]
local function add_rows(call, tenant, day, items)
  for name, sums in pairs(Ledger.open(call, keys.task_usage(call, tenant, day)):all()) do
    local plan, task = name:match('^([^/]*)/(.*)$')
    items[#items + 1] = { tenant, plan, task, unpack(sums) }
  end
end

---@param call Call
---@param request UsageRequest its cursor is the last day and the last tenant that have been read
---@return table
return function(call, request)
  local today, items = math.floor(call.now / usage.DAY_MS), {}
  local from, to = math.max(request.from, today - share_tasks.KEPT_DAYS + 1), math.min(request.to, today)
  local reached, current = (request.cursor or ''):match('^(%d+)/(.*)$')
  local names, last = { request.tenant }, nil
  if not request.tenant then
    names, last = pages.names(keys.usage_tenants(call), current, MAX_TENANTS)
    if current then
      table.insert(names, 1, current)
    end
  end
  for _, name in ipairs(names) do
    for _, share in ipairs(shares.of(call, tenants.get(call, name) or { pools = {} })) do
      share_tasks.close(call, share) -- Nothing of a read is stored.
    end
    for day = name == current and reached + 1 or from, to do
      add_rows(call, name, day, items)
      if #items >= MAX_ROWS then
        return { items = items, next_cursor = day .. '/' .. name }
      end
    end
  end
  return { items = items, next_cursor = last and math.max(0, to) .. '/' .. last }
end
