-- Deleting a tenant that has no jobs left, after a purge or a move. Its usage stays.
local due = require('queue.due')
local failures = require('lifecycle.failures')
local idempotency = require('admission.idempotency')
local kept_lines = require('tenancy.kept_lines')
local keys = require('store.keys')
local records = require('store.records')
local schedules = require('state.schedules')
local shares = require('queue.shares')
local usage = require('books.usage')
local writes = require('store.writes')

---@param call Call
---@param tenant Tenant
return function(call, tenant)
  local name = tenant.name
  for _, share in ipairs(shares.of(call, tenant)) do
    usage.close_row(call, share)
    kept_lines.drop(call, share)
    share.deleted = true
  end
  for id in pairs(failures.ledger(call, name):all()) do -- Left by damage.
    failures.recount(call, id, name, 0)
  end
  for _, key in ipairs({ keys.idempotency, keys.jobs_of_tenant, keys.rejected_of, keys.webhooks, keys.profiles }) do
    writes.set(call, key(call, name), false)
  end
  for _, key in ipairs({ keys.buckets, keys.key_lines, keys.clearances, keys.stakes, keys.quota_lines }) do
    writes.set(call, key(call, name), false)
  end
  writes.score(call, keys.tenants(call), name, false)
  for _, timetable in ipairs({ due.starts, due.deadlines, idempotency.expiries, schedules.timetable }) do
    timetable:drop(call, name)
  end
  records.delete(call, keys.tenant(call, name))
end
