-- Gives each key that holds state, and its contents, with every packed record as MessagePack. It reads
-- records of both data formats, and gives them in one shape. It uses none of the library's code.
local function words(text)
  local list = {}
  for word in text:gmatch('%S+') do
    list[#list + 1] = word
  end
  return list
end

local function values(layout, packed, at)
  local list = { struct.unpack(layout, packed, at) }
  return list, table.remove(list)
end

local function is_new(packed)
  return packed:sub(1, 4) == '\2\193\193\193'
end

local function unpacked(packed)
  return packed and packed ~= '' and cmsgpack.unpack(packed) or {}
end

local function record(key)
  return redis.call('GET', key)
end

local function members(key)
  return redis.call('ZRANGE', key, 0, -1)
end

local function scored(key)
  return redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
end

local function entries(key)
  local items = redis.call('LRANGE', key, 0, -1)
  for i, entry in ipairs(items) do
    items[i] = cmsgpack.pack(struct.unpack('<c36I4I6', entry))
  end
  return items
end

-- A reader of a record with a layout. In `names`, `+` marks a packed table, and `*` one whose fields are the record's.
local function laid_out(layout, names, finish)
  names = words(names)
  return function(key)
    local packed, named = record(key), {}
    if not is_new(packed) then
      return packed
    end
    for i, value in ipairs((values(layout, packed, 5))) do
      local mark, name = names[i]:match('^(%p?)(.*)$')
      local own = mark ~= '' and unpacked(value) or value
      for field, each in pairs(mark == '*' and own or { [name] = own }) do
        named[field] = each
      end
    end
    if finish then
      finish(named)
    end
    return cmsgpack.pack(named)
  end
end

local STATES = 'scheduled queued running succeeded failed cancelled'
local STATE_NAMES = words(STATES)
local pool = laid_out(
  '<' .. string.rep('d', 32) .. 'B' .. string.rep('I4c0', 9),
  STATES
    .. ' slots workers clock epoch contended at_ms reclaim_ms lapse_ms floors unlent lent holding held_ms preemptible'
    .. ' fleet_epoch planned_ms preempted_ms kept_bytes failed_bytes stale slot_ms blocked surveyed_ms stint survey_ms'
    .. ' wake_ms has_idle +ready +settings +hosts +scale +counters +stops +tasks +task_counts *rare',
  function(named)
    named.counts, named.capacity = {}, named.hosts.capacity
    for _, state in ipairs(STATE_NAMES) do
      named.counts[state] = named[state]
    end
    named.wake_ms = named.wake_ms > 0 and named.wake_ms or nil
  end
)
local cell = laid_out(
  '<' .. string.rep('d', 13) .. 'BsI4c0',
  'token seq cost reserved reserved_bytes event_bytes used max added at plans revocations max_cost'
    .. ' has_cells home *rare',
  function(named)
    named.settings = { max_outstanding_cost = named.max_cost > 0 and named.max_cost or nil }
  end
)
local worker = laid_out(
  '<ddddddddddddsBBBBBI4c0I4c0I4c0I4c0',
  'capacity slots held suspects turn room heard seen_ms listed_ms run_token run_slots run_from run_tenant'
    .. ' idle is_listed draining dropped silent *profile +granted +recent *rare'
)
local plan = laid_out('<ddddddI4c0', 'cost reserved slo_starts slo_met version copied +settings')

local OPTIONS = words(
  'pool priority delay_ms run_at deadline timeout_ms stall_timeout_ms max_attempts backoff_ms max_lost cost'
    .. ' runtime_hint_ms slots resources require prefer spread preemptible key_limit merge max_delay_ms quota'
)
for i, name in ipairs(words('batch stage parent root gang parts rank speculate copy_of for_batch')) do
  OPTIONS[63 + i] = name
end
for i, name in ipairs(words('schedule scheduled_for is_listed follows')) do
  OPTIONS[73 + i] = name
end

-- Lua packs a table's fields in any order, and the auditor compares jobs.
local function sorted(map)
  local names, packed = {}, {}
  for name in pairs(map) do
    names[#names + 1] = name
  end
  table.sort(names)
  for i, name in ipairs(names) do
    local value = map[name]
    packed[i] = (type(name) == 'string' and cmsgpack.pack(name) or '')
      .. (type(value) == 'table' and sorted(value) or cmsgpack.pack(value))
  end
  return struct.pack('>BI2', type(names[1]) == 'string' and 0xde or 0xdc, #names) .. table.concat(packed)
end

-- A job's values: state, tenant, pool, task, worker, seq, generation, created, since, finished (or queued, while it
-- runs), token, the bytes of its payload and metadata, whether it is handed off; then its options and its trail;
-- and in the newest format what may change after its end: whether it is needed, its count of live children, and
-- its group of failures, which is `true` once it has been dismissed.
local function old_job(key)
  local packed = record(key)
  local fields, rest = values('<sssssI6I4I6I6I6dI2c0I2c0', packed)
  local options, trail = cmsgpack.unpack(rest <= #packed and packed:sub(rest) or '\192\192')
  options, trail = options or {}, trail or {}
  fields[12], fields[13] = #fields[12] + (trail.payload_bytes or 0), false
  for name, value in pairs(options.metadata or {}) do
    fields[12] = fields[12] + #name + #value
  end
  options.metadata, options.idempotency_key, trail.payload_bytes, trail.result_bytes = nil, nil, nil, nil
  fields[10], trail.queued_ms = fields[1] == 'running' and trail.queued_ms or fields[10], nil
  return cmsgpack.pack(unpack(fields)) .. sorted(options) .. sorted(trail)
end

local function job(key)
  if redis.call('TYPE', key).ok == 'string' then
    return old_job(key)
  end
  local flat, hash, options = redis.call('HGETALL', key), {}, {}
  for i = 1, #flat, 2 do
    hash[flat[i]] = flat[i + 1]
  end
  local list = unpacked(hash.options)
  for i = 1, #list, 2 do
    options[OPTIONS[list[i]]] = list[i + 1]
  end
  local marks, seq, generation, created, since, _, _, finished, token, _, worker_id =
    struct.unpack('<BI6I4I6I6I3I3I6dI3s', hash.core .. string.rep('\0', 18))
  assert(hash.state == STATE_NAMES[marks % 8] and (hash.trail ~= nil) == (marks % 16 >= 8), key .. ' belies its core')
  local payload = hash.payload and #hash.payload or redis.call('STRLEN', (key:gsub(':job:', ':payload:')))
  local bytes, own_pool = payload + #(hash.meta or ''):gsub('[\t\n]', ''), options.pool or 'default'
  local trail = unpacked(hash.trail)
  options.pool, trail.attempts = nil, trail.sizes and redis.call('LRANGE', (key:gsub(':job:', ':attempts:')), 0, -1)
  for i, attempt in ipairs(trail.attempts or {}) do
    trail.attempts[i] = unpacked(attempt)
  end
  local later = cmsgpack.pack(marks % 32 >= 16, trail.unended or 0, trail.group or trail.is_dismissed or false)
  trail.sizes, trail.failed_on, trail.unended, trail.group, trail.is_dismissed = nil, nil, nil, nil, nil
  if hash.gate then
    local place, stand, _, _, ticket = struct.unpack('<BBBBd', hash.gate)
    options.key, options.uses, trail.ticket = hash.key, hash.uses, ticket
    trail.place, trail.stand = ({ 'apart', 'line', 'permit' })[place], ({ 'line', 'pass', 'lapsed', 'behind' })[stand]
  end
  -- stylua: ignore
  return cmsgpack.pack(hash.state, hash.tenant, own_pool, hash.task, worker_id, seq, generation, created, since,
    finished, token, bytes, marks >= 32) .. sorted(options) .. sorted(trail) .. later
end

local function share(key)
  local packed = record(key)
  local stored = {}
  local fields, at
  if is_new(packed) then
    local rest = string.rep('d', 13) .. string.rep('x', 20) .. 'BI4'
    fields, at = values('<I4c0I4c0I4c0sBddI4ddddi4i4i4i4i4i4i4i4ddsddddd' .. rest, packed, 5)
    for kind = 13, 1, -1 do
      stored[kind] = table.remove(fields, #fields - 2)
    end
    stored[14] = table.remove(fields, 20)
    table.remove(fields, 19)
    table.remove(fields, 3)
  else
    fields, at = values('<I4c0I2c0sBddI4ddddi4i4i4i4i4i4ddsffffdBI4', packed)
  end
  fields[2] = fields[2] ~= '' and cmsgpack.unpack(fields[2])
  fields[1] = stored
  local beyond = at + table.remove(fields)
  while at < beyond do
    fields[#fields + 1], at = values('<ssssi4i4I6I6B', packed, at)
  end
  return cmsgpack.pack(unpack(fields))
end

local function ledger(key)
  local flat, all = redis.call('HGETALL', key), {}
  for i = 1, #flat, 2 do
    all[flat[i]] = unpacked(flat[i + 1])
  end
  return sorted(all)
end

-- stylua: ignore
local readers = { job = job, share = share, pool = pool, cell = cell, worker = worker, plan = plan, tenant = record,
  batch = record, gang = record, quota = record, schedule = record, lane = entries, kept = entries, ends = scored,
  roster = members }
for _, kind in
  ipairs(words('leases deadlines deadline-tenants due due-tenants ready parked wakes chores chore-owners webhooks'))
do
  readers[kind] = members
end
for _, kind in ipairs(words('webhook-tenants key-lines quota-lines quota-passes ticks tick-tenants')) do
  readers[kind] = members
end
readers['quota-timers'] = scored
readers.failure, readers['failure-of'], readers.failures, readers['failures-of'] = members, members, ledger, ledger
local dump = {}
for _, key in ipairs(redis.call('KEYS', '*')) do
  local read = readers[key:match('^[^:]*', 17)]
  if read then
    dump[#dump + 1] = key:sub(17)
    dump[#dump + 1] = read(key)
  end
end
return cmsgpack.pack(dump)
