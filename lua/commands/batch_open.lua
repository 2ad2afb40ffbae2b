-- Admits a batch whole and reserves what it needs, before any payload is sent. Nobody sees the
-- batch until `batch_upload` has had its last chunk; if that never comes, it is withdrawn.
local admit = require('admission.admit')
local batches = require('jobs.batches')
local check = require('admission.check')
local chores = require('upkeep.chores')
local fields = require('admission.fields')
local idempotency = require('admission.idempotency')
local jobs = require('jobs.record')
local keys = require('store.keys')
local limits = require('admission.limits')
local plans = require('tenancy.plans')
local records = require('store.records')
local reservations = require('admission.reservations')
local residence = require('cells.residence')
local shapes = require('placement.shapes')
local terms = require('batching.terms')
local writes = require('store.writes')

---@class StageRequest
---@field spec Spec
---@field count integer
---@field bytes integer
---@field gang boolean
---@field shapes table[]
---@field split? table
---@field speculate boolean

---@class BatchRequest
---@field id string
---@field tenant? string
---@field on_failure 'continue'|'cancel'
---@field idempotency_key? string
---@field fingerprint string
---@field stages StageRequest[]
---@field hold_slots? boolean
---@field hold_confidence? number
---@field speedup? number[]
---@field profile? string
---@field chunks integer

--- Checks each member of a gang, which may have a size of its own, and then all of them together.
---@param call Call
---@param tenant string
---@param policy Policy
---@param stage table
---@return Refusal|nil
local function check_gang(call, tenant, policy, stage)
  local slots, resources = 0, {}
  for rank = 1, stage.count do
    local member = plans.merge(stage.spec, stage.shapes[rank] or {})
    local refused = stage.shapes[rank] and (fields.check(member) or admit.conform(call, tenant, policy, member))
    if refused then
      return refused
    end
    slots = slots + (member.slots or 1)
    shapes.add(resources, member.resources or {}, 1)
  end
  return policy.enforcement == 'enforce' and admit.too_wide(policy, slots, resources) or nil
end

--- Checks the stages, and adds up what they ask for.
---@param call Call
---@param tenant string
---@param policy Policy
---@param request BatchRequest
---@return Reservation demand
---@return Spec[] specs
---@return integer[] counts
local function read_stages(call, tenant, policy, request)
  local demand, specs, counts = { jobs = 0, bytes = 0, cost = 0 }, {}, {}
  for i, stage in ipairs(request.stages) do
    local spec = stage.spec
    local refused = fields.check(spec)
      or admit.conform(call, tenant, policy, spec)
      or terms.check_stage(request, stage)
      or stage.gang and check_gang(call, tenant, policy, stage)
    if refused then
      refused.field = ('stages[%d].%s'):format(i - 1, refused.field)
      refused.message = refused.message:gsub('^`', ('`stages[%d].'):format(i - 1))
      error(refused)
    end
    spec.gang, spec.shapes = stage.gang and stage.count or nil, stage.shapes[1] and stage.shapes
    spec.split, spec.parts, spec.speculate = stage.split, stage.split and stage.count, stage.speculate or nil
    spec.batch, spec.stage, specs[i], counts[i] = request.id, i, spec, stage.count
    demand.jobs, demand.bytes =
      demand.jobs + stage.count, demand.bytes + stage.bytes + stage.count * jobs.metadata_bytes(spec)
    demand.cost = demand.cost + stage.count * (spec.cost or 1)
  end
  return demand, specs, counts
end

--- The id of the batch that this request, or another with its key, has already opened.
---@param call Call
---@param tenant string
---@param request BatchRequest
---@return string|nil
local function earlier(call, tenant, request)
  if batches.get(call, request.id) then
    return request.id
  elseif request.idempotency_key then
    check.require('idempotency_key', fields.CHECKS.idempotency_key, request.idempotency_key)
    local id, mismatch = idempotency.find(call, tenant, 'batch', request.idempotency_key, request.fingerprint)
    return mismatch and error(mismatch) or id
  end
end

---@param call Call
---@param request BatchRequest
---@return table
return function(call, request)
  local tenant = request.tenant or 'default'
  check.require('tenant', check.name, tenant)
  residence.require(call, tenant)
  local id = earlier(call, tenant, request)
  if id then
    local known = batches.get(call, id)
    return { id = id, received = known and known.upload and known.upload.received or request.chunks }
  end
  residence.require_open(call, tenant)
  local policy, refused = admit.policy(call, tenant)
  if refused then
    error(refused)
  end
  terms.check(request)
  local demand, specs, counts = read_stages(call, tenant, policy, request)
  local over, strained = limits.admit(call, tenant, policy, specs[1].pool or 'default', demand, demand.jobs)
  if over then
    return { refused = over }
  end

  local batch = batches.create(call, request.id, tenant, counts)
  batch.on_failure, batch.idempotency_key = request.on_failure, request.idempotency_key
  batch.upload = { chunks = request.chunks, received = 0, at_ms = call.now }
  terms.apply(call, batch, request)
  reservations.change(call, batch, demand, 1)
  records.save(call, keys.stages(call, batch.id), { specs = specs, strained = strained })
  writes.score(call, keys.batches(call), batch.id, batch.seq)
  writes.score(call, keys.batches_of_tenant(call, tenant), batch.id, batch.seq)
  if request.idempotency_key then
    idempotency.store(call, tenant, 'batch', request.idempotency_key, request.fingerprint, batch.id)
  end
  chores.start(call, 'batch', batch.id, tenant)
  return { id = batch.id, received = 0 }
end
