-- Reads a pool's totals for up to `limit` tasks: first those that a worker offers, and then the busiest.
local pools = require('state.pools')
local task_totals = require('books.task_totals')

---@param call Call
---@param request {name: string, limit: integer}
---@return {items: table[], omitted: integer}
return function(call, request)
  local list, items = task_totals.list(call, pools.find(call, request.name)), {}
  table.sort(list, function(a, b)
    if a.is_offered ~= b.is_offered then
      return a.is_offered
    end
    return a.ended > b.ended or a.ended == b.ended and a.task < b.task
  end)
  for i = 1, math.min(#list, request.limit) do
    items[i] = task_totals.view(list[i].task, list[i].counts)
  end
  return { items = items, omitted = #list - #items }
end
