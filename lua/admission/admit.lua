-- The one way that a job comes into being, whoever submits it.
local Call = require('store.call')
local check = require('admission.check')
local fields = require('admission.fields')
local idempotency = require('admission.idempotency')
local index = require('jobs.index')
local jobs = require('jobs.record')
local lifecycle = require('jobs.lifecycle')
local limits = require('admission.limits')
local plans = require('tenancy.plans')
local pools = require('scheduling.pools')
local pressure = require('admission.pressure')
local refusal = require('store.refusal')
local residence = require('cells.residence')
local shares = require('scheduling.shares')
local tenants = require('tenancy.tenants')

local admit = {}

local NOT_OPTIONS = { id = true, task = true, tenant = true, pool = true, payload = true }
--- Values that are not worth storing. Other defaults are, since a task may have its own.
local IMPLIED = { priority = 'normal', max_lost = jobs.DEFAULTS.max_lost, cost = 1, slots = 1, preemptible = false }

--- What the job of a spec counts toward `max_queued_bytes`.
---@param spec Spec
---@return integer
function admit.size(spec)
  return #(spec.payload or 'null') + jobs.metadata_bytes(spec)
end

--- The tenant's policy, or a refusal if the tenant takes no work at all.
---@param call Call
---@param name string
---@return Policy policy
---@return Refusal|nil
function admit.policy(call, name)
  local policy = plans.policy(call, tenants.terms(tenants.get(call, name)))
  if policy.hold and policy.hold.purge then
    return policy, { code = 'conflict', message = 'tenant `' .. name .. '` is being purged' }
  end
  return policy, nil
end

--- A refusal if a job, or a whole gang, could never run within the tenant's limits.
---@param policy Policy
---@param slots integer
---@param resources? table<string, number>
---@return Refusal|nil
function admit.too_wide(policy, slots, resources)
  if slots > 1 and slots > (policy.limit or slots) then
    return refusal.field('slots', ("come to %d, and this tenant's limit is %d"):format(slots, policy.limit))
  end
  for name, limit in pairs(resources and policy.limit_resources or {}) do
    if (resources[name] or 0) > limit then
      return refusal.field(
        'resources',
        ("come to %s %s, and this tenant's limit is %s"):format(resources[name], name, limit)
      )
    end
  end
end

---@param policy Policy
---@param spec Spec|Run
---@return Refusal|nil
local function must_be_preemptible(policy, spec)
  local longest_ms = policy.max_unpreemptible_ms
  if longest_ms and (spec.timeout_ms or policy.max_timeout_ms or math.huge) > longest_ms then
    return refusal.field(
      'preemptible',
      ('must be true for this tenant, unless `timeout_ms` is at most %d'):format(longest_ms)
    )
  end
  for _, name in ipairs(spec.resources and policy.preemptible_resources or {}) do
    if (spec.resources[name] or 0) > 0 then
      return refusal.field('preemptible', "must be true for this tenant's jobs that need " .. name)
    end
  end
end

--- How a spec goes against the tenant's plan, if it does.
---@param policy Policy
---@param spec Spec|Run
---@return Refusal|nil
function admit.breach(policy, spec)
  local pool = spec.pool or 'default'
  if policy.pool_set and not policy.pool_set[pool] then
    return refusal.field('pool', 'names a pool that this tenant may not use: `' .. pool .. '`', 'forbidden')
  elseif policy.task_set and not policy.task_set[spec.task] then
    return refusal.field('task', 'names a task that this tenant may not use: `' .. spec.task .. '`', 'forbidden')
  elseif policy.max_timeout_ms and (spec.timeout_ms or 0) > policy.max_timeout_ms then
    return refusal.field('timeout_ms', ('may be at most %d for this tenant'):format(policy.max_timeout_ms))
  end
  return admit.too_wide(policy, spec.slots or 1, spec.resources)
    or not spec.preemptible and must_be_preemptible(policy, spec)
    or nil
end

--- Holds a checked spec to the tenant's plan: where it may run, its least cost, its longest time-out.
---@param call Call
---@param tenant string
---@param policy Policy
---@param spec Spec changed in place
---@return Refusal|nil
function admit.conform(call, tenant, policy, spec)
  local pool, refused = spec.pool or 'default', admit.breach(policy, spec)
  if refused and policy.enforcement == 'enforce' then
    return refused
  elseif not pools.exists(call, pool) then
    return refusal.field('pool', 'names no pool: `' .. pool .. '`', 'unknown_pool')
  elseif refused then
    limits.note(call, tenant, pool, refused, spec.cost or 1, false)
  end
  if policy.min_cost and policy.min_cost[spec.task] then
    spec.cost = math.max(spec.cost or 1, policy.min_cost[spec.task])
  end
  if policy.max_timeout_ms and policy.enforcement == 'enforce' then
    spec.timeout_ms = spec.timeout_ms or policy.max_timeout_ms
  end
end

--- What the job of a spec stores of its options.
---@param spec Spec
---@return Options
function admit.options(spec)
  local options = jobs.NONE
  for name, value in pairs(spec) do
    if not NOT_OPTIONS[name] and value ~= IMPLIED[name] and (type(value) ~= 'table' or next(value)) then
      options = options == jobs.NONE and {} or options
      options[name] = value
    end
  end
  return options
end

--- Makes the job of an admitted spec, and leaves it for the caller to move into its first state.
---@param call Call
---@param tenant string
---@param spec Spec
---@param payload string
---@return Job
function admit.create(call, tenant, spec, payload)
  ---@type Job
  local job = {
    id = spec.id or Call.mint_id(call),
    state = 'new',
    tenant = tenant,
    pool = spec.pool or 'default',
    task = spec.task,
    seq = 0,
    generation = 0,
    created_ms = call.now,
    since_ms = call.now,
    payload = '',
    options = admit.options(spec),
    trail = jobs.NONE,
  }
  jobs.put_text(call, job, 'payload', payload)
  local memory = pressure.memory(call)
  memory.added = memory.added + jobs.OVERHEAD_BYTES + jobs.size(job)
  index.add(call, job)
  jobs.save(call, job)
  return job
end

--- Lets a new job go; under pressure, one of low priority is delayed first.
---@param call Call
---@param job Job
---@param strained? boolean
function admit.release(call, job, strained)
  local options = job.options
  if strained and options.priority == 'low' then
    local due_ms = math.max(options.run_at or call.now + (options.delay_ms or 0), call.now + pressure.SPILL_MS)
    lifecycle.move(call, job, 'scheduled', due_ms, 'spilled')
  else
    lifecycle.release(call, job)
  end
end

---@class Admitted
---@field id? string
---@field repeated? true an earlier request made the job
---@field refused? Refusal

--- What became of the spec before, if it is a repeat; or why it is no good.
---@param call Call
---@param tenant string
---@param spec Spec
---@return Admitted|nil
---@return string|nil fingerprint for a spec that has an idempotency key
function admit.screen(call, tenant, spec)
  local refused = fields.check(spec)
  if refused then
    return { refused = refused }, nil
  elseif spec.id and jobs.get(call, spec.id) then
    return { id = spec.id }, nil -- Its reply was lost, and it has been sent again.
  elseif not spec.idempotency_key then
    return nil, nil
  end
  local fingerprint = idempotency.fingerprint(spec)
  local id, mismatch = idempotency.find(call, tenant, 'job', spec.idempotency_key, fingerprint)
  return (id and { id = id, repeated = true }) or (mismatch and { refused = mismatch }), fingerprint
end

--- Makes and releases an admitted job.
---@param call Call
---@param tenant string
---@param spec Spec
---@param fingerprint? string
---@param strained boolean
---@return Job
function admit.accept(call, tenant, spec, fingerprint, strained)
  local job = admit.create(call, tenant, spec, spec.payload or 'null')
  if fingerprint then
    idempotency.store(call, tenant, 'job', spec.idempotency_key, fingerprint, job.id)
  end
  admit.release(call, job, strained)
  shares.count_cost(call, shares.open(call, job.pool, tenant))
  return job
end

--- Checks, deduplicates, admits and stores one job.
---@param call Call
---@param spec Spec
---@param dry_run? boolean only check the job itself, and not the limits
---@return Admitted
function admit.submit(call, spec, dry_run)
  local tenant = spec.tenant or 'default'
  local moved = not check.name(tenant) and residence.redirect(call, tenant)
  if moved then
    return { refused = moved }
  end
  local known, fingerprint = admit.screen(call, tenant, spec)
  if known then
    return known
  end
  local policy, refused = admit.policy(call, tenant)
  local strained
  refused = refused or admit.conform(call, tenant, policy, spec)
  if dry_run then
    return refused and { refused = refused } or { id = spec.id }
  elseif not refused then
    local demand = { jobs = 1, bytes = admit.size(spec), cost = spec.cost or 1 }
    refused, strained = limits.admit(call, tenant, policy, spec.pool or 'default', demand)
  end
  return refused and { refused = refused } or { id = admit.accept(call, tenant, spec, fingerprint, strained).id }
end

return admit
