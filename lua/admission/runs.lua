-- Admits a run of plain jobs at once, where `admit.submit` would take every one of them as it is.
-- Anything else, and so every refusal, is left to that.
local admit = require('admission.admit')
local check = require('admission.check')
local fields = require('admission.fields')
local jobs = require('jobs.record')
local keys = require('store.keys')
local lanes = require('scheduling.lanes')
local limits = require('admission.limits')
local plain = require('jobs.plain')
local plans = require('tenancy.plans')
local pools = require('scheduling.pools')
local pressure = require('admission.pressure')
local records = require('store.records')
local residence = require('cells.residence')
local runs = require('jobs.runs')
local shares = require('scheduling.shares')

local admit_runs = {}

--- Reads the tenants of a submission, and their shares in the pool `default`, in two commands.
---@param call Call
---@param items Item[]
function admit_runs.preload(call, items)
  local names, tenant_keys = {}, {}
  for _, item in ipairs(items[2] and items or {}) do
    local spec = item.run or item.job
    if (spec.pool or 'default') == 'default' then
      names[#names + 1] = spec.tenant or 'default'
      tenant_keys[#names] = keys.tenant(call, names[#names])
    end
  end
  if names[1] then
    records.preload(call, tenant_keys)
    shares.preload(call, pools.open(call, 'default'), names)
  end
end

--- What each job of a run asks for, but for its id and its payload.
---@param run Run
---@return Spec
function admit_runs.spec(run)
  return plans.merge(run.options or jobs.NONE, { task = run.task, tenant = run.tenant, pool = run.pool })
end

--- The options that a run's jobs get under the tenant's plan, if that takes them and leaves them plain.
---@param call Call
---@param tenant string
---@param policy Policy
---@param run Run
---@return Options|nil
local function options_of(call, tenant, policy, run)
  if not (run.options or policy.min_cost or policy.max_timeout_ms) then
    return not admit.breach(policy, run) and jobs.NONE or nil
  end
  local spec = admit_runs.spec(run)
  local refused = fields.check(spec) or admit.breach(policy, spec) or admit.conform(call, tenant, policy, spec)
  local options = admit.options(spec)
  return not refused and plain.allows(options) and options or nil
end

---@param call Call
---@param run Run
---@return boolean taken
function admit_runs.submit(call, run)
  local tenant, pool, census = run.tenant or 'default', run.pool or 'default', call.cell.census
  if check.name(tenant) or check.name(run.task) or residence.redirect(call, tenant) or not pools.exists(call, pool) then
    return false
  end
  local policy, refused = admit.policy(call, tenant)
  local options = not refused and options_of(call, tenant, policy, run)
  if not options then
    return false
  end
  local payloads, bytes, job_keys = run.payloads, 0, jobs.keys(call, run.ids)
  for i = 1, #payloads do
    bytes = bytes + (#payloads[i] <= jobs.MAX_INLINE_BYTES and #payloads[i] or math.huge)
  end
  local demand = { jobs = #payloads, bytes = bytes, cost = #payloads }
  local share = not (census and census.upto > call.cell.seq)
    and limits.is_clear(call, tenant, policy, demand)
    and redis.call('EXISTS', unpack(job_keys)) == 0
    and shares.open(call, pool, tenant)
  if not share or not lanes.has_room(share) then
    return false
  end
  limits.charge(call, share, demand.cost)
  runs.queue(call, share, run, options, job_keys, bytes)
  shares.count_cost(call, share)
  local memory = pressure.memory(call)
  memory.added = memory.added + pressure.bytes(demand)
  return true
end

return admit_runs
