-- Says whose each key is, and how many bytes of text it holds, with none of the library's code. It gives, for each
-- tenant and kind, those bytes and the count of things that hold them; and the keys that are nobody's.
local prefix = redis.call('KEYS', '*:format')[1]:sub(1, -7)
local weights, strays = {}, {}

local function set_of(text)
  local set = {}
  for word in text:gmatch('%S+') do
    set[word] = true
  end
  return set
end

-- These hold nothing of a tenant's but names and ids, or are bounded whatever tenants do. A new key is listed here
-- only if that is true of it.
local SHARED = set_of([[
  clock format cell events audit inbox rejected outbound parcel directory elsewhere purged api-keys api-key census
  last-census findings chores chore-owners chore-cursors jobs thinned jobs-in-state batches leases ends preemptible
  pool pools plan plans worker workers worker-ids orders absences offered idle fleet ready parked wakes active survey
  samples stuck stragglers tenants usage usage-tenants due-tenants deadline-tenants expiry-tenants webhook-tenants
  share lane kept kept-ages kept-sizes heaviest quota quotas quota-turns quota-passes quota-timers
  tick-tenants troubled-schedules task-totals task-usage versions error-kinds new-errors failures failure failure-of
]])
-- These are a tenant's, and small or counted with its jobs.
local OWN = set_of([[
  tenant buckets profiles due deadlines jobs-of-tenant batches-of-tenant api-keys-of-tenant key-lines clearances stakes
  quota-lines schedules ticks failures-of
]])
local OF_JOBS = { job = 'jobs', payload = 'jobs', result = 'results', log = 'logs', checkpoint = 'checkpoints' }
local OF_TENANTS = { idempotency = 'idempotency_keys', webhooks = 'webhooks', ['rejected-of'] = 'rejected' }
local OF_BATCHES = set_of('batch stages chunks gang round jobs-of-batch')
OF_JOBS.attempts, OF_TENANTS['idempotency-expiry'] = 'errors', 'idempotency_keys'
OF_JOBS.steps = 'checkpoints'

local function add(tenant, kind, texts)
  local name = tenant .. '/' .. kind
  weights[name] = weights[name] or { 0, 0 }
  for _, text in ipairs(texts) do
    weights[name] = { weights[name][1] + #text, weights[name][2] + 1 }
  end
end

local function texts_of(key)
  local kind = redis.call('TYPE', key).ok
  return kind == 'string' and { redis.call('GET', key) }
    or kind == 'list' and redis.call('LRANGE', key, 0, -1)
    or kind == 'zset' and redis.call('ZRANGE', key, 0, -1)
    or kind == 'hash' and redis.call('HVALS', key)
    or {}
end

local function weigh_job(stem, id, key)
  local stored = redis.call('HMGET', prefix .. 'job:' .. id, 'tenant', 'result', 'trail', 'meta', 'payload', 'idem')
  if stored[1] and stem == 'job' then
    add(stored[1], 'results', { stored[2] or nil })
    add(stored[1], 'errors', { stored[3] or nil })
    add(stored[1], 'jobs', { id .. (stored[4] or '') .. (stored[5] or '') .. (stored[6] or '') })
  elseif stored[1] then
    add(stored[1], OF_JOBS[stem], texts_of(key))
  end
  return stored[1]
end

-- Batches and keys from format 1 are not counted.
local function weigh_batch(name, key)
  local packed = redis.call('GET', prefix .. 'batch:' .. name:match('^[^/]*'))
  local batch = packed and cmsgpack.unpack(packed)
  if batch and batch.bytes then
    add(batch.tenant, 'batches', texts_of(key))
  end
  return batch
end

local function weigh_own(stem, tenant, key)
  local texts = stem ~= 'idempotency' and texts_of(key) or {}
  local flat = stem == 'idempotency' and redis.call('HGETALL', key) or {}
  for i = 1, #flat, 2 do
    texts[#texts + 1] = flat[i + 1]:byte() < 128 and flat[i] .. flat[i + 1] or nil
  end
  for i, packed in ipairs(stem == 'rejected-of' and texts or {}) do
    local id = cmsgpack.unpack(packed)
    local entry = redis.call('XRANGE', prefix .. 'rejected', id, id)[1] -- A purge deletes it before the list.
    texts[i] = entry and table.concat(entry[2]) or ''
  end
  add(tenant, OF_TENANTS[stem], texts)
end

local function weigh_schedule(name, key)
  local tenant = name:match('^[^/]*')
  add(tenant, 'schedules', texts_of(key))
  return redis.call('ZSCORE', prefix .. 'schedules:' .. tenant, name:sub(#tenant + 2))
end

for _, key in ipairs(redis.call('KEYS', '*')) do
  local stem, name = key:match('^([^:]*):?(.*)$', #prefix + 1)
  local is_owned = SHARED[stem]
    or OF_JOBS[stem] and weigh_job(stem, name, key)
    or stem == 'roster' -- The auditor holds each to its jobs, with which it is counted.
    or (stem == 'schedule' or stem == 'schedule-job') and weigh_schedule(name, key)
    or OF_BATCHES[stem] and weigh_batch(name, key)
    or (OWN[stem] or OF_TENANTS[stem]) and redis.call('EXISTS', prefix .. 'tenant:' .. name) == 1
  if not is_owned then
    strays[#strays + 1] = key
  elseif OF_TENANTS[stem] then
    weigh_own(stem, name, key)
  end
end
return cmsgpack.pack({ weights = weights, strays = strays })
