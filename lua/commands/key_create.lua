-- Stores an API key. Only the hash of its secret comes here.
local audit = require('books.audit')
local check = require('store.check')
local keys = require('store.keys')
local records = require('store.records')
local residence = require('state.residence')
local tenants = require('state.tenants')
local writes = require('store.writes')

local check_label = check.text(1, 128)

---@class ApiKey
---@field id string
---@field hash string
---@field role string
---@field tenant? string
---@field pool? string
---@field name? string
---@field error_messages? boolean
---@field created_at integer
---@field revoked_at? integer

---@param call Call
---@param request {key: ApiKey, by: Author}
---@return ApiKey
return function(call, request)
  local key = request.key
  local known = records.get(call, keys.api_key(call, key.id))
  if known then
    return known
  end
  if key.name then
    check.require('name', check_label, key.name)
  end
  if key.pool then
    check.require('pool', check.name, key.pool)
  end
  if key.tenant then
    check.require('tenant', check.name, key.tenant)
    if not residence.redirect(call, key.tenant) then
      tenants.open(call, key.tenant)
    end
    writes.score(call, keys.api_keys_of_tenant(call, key.tenant), key.id, 0)
  end
  key.created_at = call.now
  writes.score(call, keys.api_keys(call), key.id, 0)
  audit.record(
    call,
    request.by,
    'key.create',
    key.id,
    nil,
    { role = key.role, tenant = key.tenant, pool = key.pool, name = key.name, error_messages = key.error_messages }
  )
  return records.save(call, keys.api_key(call, key.id), key)
end
