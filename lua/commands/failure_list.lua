-- Reads every group of failures that matches, in no order, and the errors that are new. A tenant gets its own parts.
local failures = require('lifecycle.failures')
local new_errors = require('books.new_errors')

---@param call Call
---@param request {id?: string, tenant?: string, task?: string, since?: integer}
---@return table
return function(call, request)
  local all, ledger, items = failures.ledger(call), failures.ledger(call, request.tenant), {}
  for id, part in pairs(request.id and { [request.id] = ledger:get(request.id) } or ledger:all()) do
    local group = all:get(id)
    if group and (request.task or group.task) == group.task and part.last_at >= (request.since or 0) then
      items[#items + 1] = {
        id = id,
        task = group.task,
        is_broad = group.is_broad or false,
        count = part.count,
        tenants = part.tenants or 1,
        first_at = part.first_at,
        last_at = part.last_at,
      }
    end
  end
  return { items = items, new_errors = new_errors.list(call) }
end
