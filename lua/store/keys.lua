-- The name of every key, given a cell's prefix such as `{evenhand:main}:`.
-- Users' names come last, and two of them are joined by `/`, which no name contains.
local parts = require('store.parts')

local keys = {}

--- What follows the prefix in each fixed key, and in the stem of each kind of named key.
---@type table<string, string>
local endings = { prefix = '' }

--- Those keys and stems, by a cell's hash tag. The busiest code takes them from here.
---@type table<string, table<string, string>>
keys.of_cell = parts.memo(function(tag)
  return setmetatable({}, {
    __index = function(names, name)
      names[name] = tag .. ':' .. endings[name]
      return names[name]
    end,
  })
end)

---@param name string
---@return fun(call: Call): string
local function fixed(name)
  endings[name] = name
  return function(call)
    return call.keys[name]
  end
end

---@param kind string
---@return fun(call: Call, name: string): string
local function named(kind)
  endings[kind] = kind .. ':'
  return function(call, name)
    return call.keys[kind] .. name
  end
end

---@param kind string
---@return fun(call: Call, pool: string, name: string|integer): string
local function pooled(kind)
  local stem = kind .. ':'
  return function(call, pool, name)
    return call.prefix .. stem .. pool .. '/' .. name
  end
end

keys.format = fixed('format')
keys.cell = fixed('cell')
keys.events = fixed('events')
keys.audit = fixed('audit')
keys.inbox = fixed('inbox')
keys.rejected = fixed('rejected')
keys.rejected_of = named('rejected-of')
keys.damaged = fixed('damaged')
keys.aside = named('aside')
keys.api_keys = fixed('api-keys')
keys.api_key = named('api-key')
keys.api_keys_of_tenant = named('api-keys-of-tenant')
keys.chores = named('chores')
keys.chore_owners = fixed('chore-owners')
keys.chore_cursors = fixed('chore-cursors')
keys.census = fixed('census')
keys.last_census = fixed('last-census')
keys.findings = fixed('findings')
keys.directory = fixed('directory')
keys.elsewhere = fixed('elsewhere')
keys.purged = fixed('purged')
keys.outbound = fixed('outbound')
keys.parcel = named('parcel')

keys.job = named('job')
keys.payload = named('payload')
keys.result = named('result')
keys.log = named('log')
keys.attempts = named('attempts')
keys.checkpoint = named('checkpoint')
keys.steps = named('steps')
keys.roster = named('roster')
keys.jobs = fixed('jobs')
keys.thinned = fixed('thinned')
keys.jobs_in_state = named('jobs-in-state')
keys.jobs_of_tenant = named('jobs-of-tenant')
keys.jobs_of_batch = named('jobs-of-batch')
keys.idempotency = named('idempotency')
keys.idempotency_expiry = named('idempotency-expiry')
keys.expiry_tenants = fixed('expiry-tenants')

keys.webhooks = named('webhooks')
keys.webhook_tenants = fixed('webhook-tenants')
keys.leases = fixed('leases')
keys.deadlines = named('deadlines')
keys.deadline_tenants = fixed('deadline-tenants')
keys.due = named('due')
keys.due_tenants = fixed('due-tenants')
keys.kept = pooled('kept')
keys.kept_ages = named('kept-ages')
keys.kept_sizes = pooled('kept-sizes')
keys.heaviest = named('heaviest')

keys.pool = named('pool')
keys.pools = fixed('pools')
keys.share = pooled('share')
keys.ready = pooled('ready')
keys.parked = named('parked')
keys.wakes = named('wakes')
keys.offered = named('offered')
keys.idle = named('idle')
keys.fleet = named('fleet')
keys.ends = named('ends')
keys.preemptible = named('preemptible')
keys.active = named('active')
keys.survey = named('survey')
keys.samples = named('samples')
keys.stuck = named('stuck')
keys.task_totals = named('task-totals')
keys.versions = named('versions')

keys.worker = named('worker')
keys.workers = fixed('workers')
keys.worker_ids = fixed('worker-ids')
keys.orders = named('orders')
keys.absences = fixed('absences')

keys.tenant = named('tenant')
keys.tenants = fixed('tenants')
keys.buckets = named('buckets')
keys.plan = named('plan')
keys.plans = fixed('plans')
keys.usage = named('usage')
keys.usage_tenants = fixed('usage-tenants')
keys.task_usage = pooled('task-usage')

keys.failures = fixed('failures')
keys.failures_of = named('failures-of')
keys.failure = named('failure')
keys.failure_of = pooled('failure-of')
keys.error_kinds = named('error-kinds')
keys.new_errors = fixed('new-errors')

keys.key_lines = named('key-lines')
keys.clearances = named('clearances')
keys.quota = named('quota')
keys.quotas = fixed('quotas')
keys.stakes = named('stakes')
keys.quota_lines = named('quota-lines')
keys.quota_turns = fixed('quota-turns')
keys.quota_passes = fixed('quota-passes')
keys.quota_timers = fixed('quota-timers')

keys.schedule = pooled('schedule')
keys.schedule_job = pooled('schedule-job')
keys.schedules = named('schedules')
keys.ticks = named('ticks')
keys.tick_tenants = fixed('tick-tenants')
keys.troubled_schedules = fixed('troubled-schedules')

keys.batch = named('batch')
keys.batches = fixed('batches')
keys.batches_of_tenant = named('batches-of-tenant')
keys.stages = named('stages')
keys.chunks = named('chunks')
keys.gang = pooled('gang')
keys.round = pooled('round')
keys.stragglers = named('stragglers')
keys.profiles = named('profiles')

---@param call Call
---@param share Share
---@param lane Lane
---@return string
function keys.lane(call, share, lane)
  local key = call.prefix
    .. 'lane:'
    .. share.pool.name
    .. '/'
    .. share.tenant
    .. '/'
    .. lane.kind
    .. '/'
    .. lane.priority
  return (lane.group ~= '' or lane.batch ~= '') and key .. '/' .. lane.group .. '/' .. lane.batch or key
end

return keys
