-- Reading and writing jobs, and measuring them.
local Options = require('state.options')
local damage = require('store.damage')
local gate_layout = require('state.gate_layout')
local history = require('state.history')
local job_layout = require('state.job_layout')
local keys = require('store.keys')
local recent = require('store.recent')
local tables = require('store.tables')
local writes = require('store.writes')

local jobs = {}

local NONE, MAX_INLINE_BYTES = tables.NONE, job_layout.MAX_INLINE_BYTES
local decode, core = job_layout.decode, job_layout.core
local LENGTHS = { payload = 'payload_bytes', result = 'result_bytes' }

jobs.ID_BYTES = 36
--- What a job costs Redis besides its payload, result and trail.
jobs.OVERHEAD_BYTES = 400
jobs.STATES = job_layout.STATES
jobs.FINAL = { succeeded = true, failed = true, cancelled = true }
--- A job as a lane or a line for removal has it: its id, its generation, and a time.
jobs.ENTRY = '<c36I4I6'

--- Running jobs that have no trail. All else about such a job is fixed, so its core alone shows whether it has changed.
local shelf = recent.shelf(512)

---@param trail Trail
---@param packed string
---@return Extent
local function extent_of(trail, packed)
  local attempts = history.bytes(trail)
  local saved = trail.step_bytes and trail.step_bytes + (trail.checkpoint_bytes or 0) or trail.checkpoint_bytes
  return { trail = #packed, attempts = attempts, log = trail.log_bytes, saved = saved, group = trail.group }
end

--- A record that is damaged gives nothing, or raises an error.
---@param call Call
---@param id string
---@param key string
---@param stored table
---@param tenant? string
---@param task? string
---@return Job|nil
local function read_job(call, id, key, stored, tenant, task)
  if stored.err then
    return (call.cell.upgrade or call.is_older) and call.listeners.older.job(id, key) or nil
  end
  tenant, task = tenant or stored[5], task or stored[6]
  local job, has_trail = decode(id, key, stored[1], stored[2], stored[3], tenant, task, stored[4])
  if job.options.is_gated then
    job.gate = gate_layout.decode(unpack(redis.call('HMGET', key, 'gate', 'key', 'uses')))
  end
  if has_trail then
    local packed = redis.call('HGET', key, 'trail')
    job.trail = cmsgpack.unpack(packed)
    job.stored_extent, call.load = extent_of(job.trail, packed), call.load + #packed / 1024
  end
  return job.state and job.tenant and job.task and job or nil
end

---@param call Call
---@param id string
---@param key string
---@param stored (string|false)[]|{err: string} core, options, meta, traceparent; tenant and task unless given
---@param tenant? string
---@param task? string
---@return Job|false
local function adopt(call, id, key, stored, tenant, task)
  local job = false ---@type Job|false
  if stored[1] or stored.err then
    local is_read, read = pcall(read_job, call, id, key, stored, tenant, task)
    job = is_read and read or damage.note(call, key)
  end
  call.load = call.load + 1
  call.jobs[id] = job
  return job
end

---@param call Call
---@param id string
---@return Job|nil
function jobs.get(call, id)
  local job = call.jobs[id]
  if job ~= nil then
    return job or nil
  end
  local key = call.keys.job .. id
  job = recent.has(shelf, key) and recent.take(shelf, key, redis.pcall('HGET', key, 'core'))
  if job then
    call.jobs[id] = job
    return job
  end
  return adopt(call, id, key, redis.pcall('HMGET', key, 'core', 'options', 'meta', 'traceparent', 'tenant', 'task'))
    or nil
end

--- The same for a job whose tenant and task are known. That spares Redis two fields.
---@param call Call
---@param id string
---@param tenant string
---@param task string
---@return Job|nil
function jobs.get_of(call, id, tenant, task)
  if call.jobs[id] ~= nil then
    return call.jobs[id] or nil
  end
  local key = call.keys.job .. id
  return adopt(call, id, key, redis.pcall('HMGET', key, 'core', 'options', 'meta', 'traceparent'), tenant, task) or nil
end

--- Has `get` know which of some new ids name no job, which nearly always is all, with one command.
---@param call Call
---@param ids string[]
function jobs.rule_out(call, ids)
  local stem, names = call.keys.job, {}
  for i = 1, #ids do
    names[i] = stem .. ids[i]
  end
  for i = 1, names[1] and redis.call('EXISTS', unpack(names)) == 0 and #ids or 0 do
    call.jobs[ids[i]] = call.jobs[ids[i]] or false
  end
end

---@param call Call
---@param job Job
function jobs.save(call, job)
  if not job.is_changed then
    local changed = call.changed_jobs
    job.is_changed, changed[#changed + 1], call.jobs[job.id] = true, job, job
  end
end

--- The job's trail, for writing.
---@param call Call
---@param job Job
---@return Trail
function jobs.trail(call, job)
  if job.trail == NONE then
    job.trail = {}
  end
  jobs.save(call, job)
  return job.trail
end

--- Changes some of the job's options. `false` takes one away.
---@param call Call
---@param job Job
---@param changes table<string, any>
function jobs.change_options(call, job, changes)
  job.stored_options = job.stored_options or job.options
  job.options, job.unwritten = Options.with(job.options, changes), job.unwritten or 'options'
  jobs.trail(call, job) -- A job with none is taken to have the options that it began with.
end

--- The caller moves the job, and so saves it. A member of a gang may get a result more than once.
---@param call Call
---@param job Job
---@param result string
function jobs.put_result(call, job, result)
  if job.result_bytes > MAX_INLINE_BYTES then
    writes.set(call, keys.result(call, job.id), false)
  end
  job.stored_result_bytes = job.stored_result_bytes or job.result_bytes
  job.result, job.result_bytes, job.has_new_result = result, #result, true
end

--- The caller corrects its share's bytes.
---@param call Call
---@param job Job
---@param payload string
function jobs.put_payload(call, job, payload)
  job.stored_payload_bytes = job.unwritten ~= 'all' and (job.stored_payload_bytes or job.payload_bytes) or nil
  job.payload, job.payload_bytes, job.size = payload, #payload, job.size - job.payload_bytes + #payload
  jobs.trail(call, job)
end

--- The job's payload or its result, if it has one.
---@param call Call
---@param job Job
---@param part 'payload'|'result'
---@return string|nil
function jobs.text(call, job, part)
  local bytes = job[LENGTHS[part]]
  if job[part] or bytes == 0 then
    return job[part] or nil
  elseif bytes > MAX_INLINE_BYTES then
    return redis.call('GET', keys[part](call, job.id)) or nil
  end
  return redis.call('HGET', job.key, part) or nil
end

---@param job Job
---@return string|nil
function jobs.idempotency_key(job)
  if job.idempotency_key == nil then
    job.idempotency_key = redis.call('HGET', job.key, 'idem')
  end
  return job.idempotency_key or nil
end

--- The version of the code that its latest attempt ran, if that had one.
---@param job Job
---@return string|nil
function jobs.version(job)
  if job.version == nil then
    job.version = job.unwritten ~= 'all' and redis.call('HGET', job.key, 'version')
  end
  return job.version ~= '' and job.version or nil
end

--- The caller saves the job.
---@param job Job
---@param version? string
function jobs.set_version(job, version)
  job.version, job.has_new_version = version or '', true
end

--- Packs the trail as the commit will write it, and measures it.
---@param job Job
---@return Extent
function jobs.pack_trail(job)
  job.packed_trail = cmsgpack.pack(job.trail)
  return extent_of(job.trail, job.packed_trail)
end

--- About what a finished job costs Redis.
---@param job Job
---@return integer
function jobs.footprint(job)
  local bytes, trail = jobs.OVERHEAD_BYTES + job.size + job.result_bytes, job.trail
  if trail ~= NONE then
    bytes = bytes + (trail.log_bytes or 0) + (trail.checkpoint_bytes or 0) + (trail.step_bytes or 0)
    bytes = bytes + history.bytes(trail)
  end
  return bytes
end

---@param call Call
---@param job Job
function jobs.delete(call, job)
  local id, trail = job.id, job.trail
  jobs.save(call, job) -- So that the commit gives its bytes back.
  call.jobs[id] = false
  writes.set(call, job.key, false)
  for part, is_stored in pairs({
    payload = (job.stored_payload_bytes or job.payload_bytes) > MAX_INLINE_BYTES,
    result = job.result_bytes > MAX_INLINE_BYTES,
    log = trail.log_bytes,
    attempts = trail.sizes,
    checkpoint = trail.checkpoint_bytes,
    steps = trail.step_bytes,
  }) do
    if is_stored then
      writes.set(call, keys[part](call, id), false)
    end
  end
end

---@param command string[]
---@param field string
---@param value string
local function add_field(command, field, value)
  local count = #command
  command[count + 1], command[count + 2] = field, value
end

--- The HSET for a job that is not in Redis yet. A long payload is written beside it, and never again.
---@param call Call
---@param job Job
---@param packed string its core
---@return string[]
local function whole(call, job, packed)
  -- stylua: ignore
  local command = { 'HSET', job.key, 'core', packed, 'state', job.state, 'tenant', job.tenant, 'task', job.task,
    nil, nil, nil, nil, nil, nil }
  local count, payload = 10, job.payload
  if job.options.packed ~= '' then
    command[11], command[12], count = 'options', job.options.packed, 12
  end
  if job.metadata then
    command[count + 1], command[count + 2], count = 'meta', job.metadata, count + 2
  end
  if job.idempotency_key then
    command[count + 1], command[count + 2] = 'idem', job.idempotency_key
  end
  if job.traceparent then
    add_field(command, 'traceparent', job.traceparent)
  end
  if job.gate and job.gate.key then
    add_field(command, 'key', job.gate.key)
  end
  if job.gate and job.gate.uses then
    add_field(command, 'uses', job.gate.uses)
  end
  if payload and #payload > MAX_INLINE_BYTES then
    writes.put(call, call.keys.payload .. job.id, payload)
  elseif payload then
    add_field(command, 'payload', payload)
  end
  if job.replaces then
    writes.command(call, 'DEL', job.key)
  end
  return command
end

--- Writes a payload in place of the one that is stored.
---@param call Call
---@param job Job
---@param command string[]
local function replace_payload(call, job, command)
  local is_long = job.payload_bytes > MAX_INLINE_BYTES
  writes.set(call, keys.payload(call, job.id), is_long and job.payload)
  if is_long then
    writes.command(call, 'HDEL', job.key, 'payload')
  else
    add_field(command, 'payload', job.payload)
  end
end

---@param call Call
---@param job Job
---@return string[] command
local function write(call, job)
  local packed, unwritten, result = core(job), job.unwritten, job.has_new_result and job.result
  local command
  if unwritten == 'all' then
    command = whole(call, job, packed)
  else
    command = { 'HSET', job.key, 'core', packed, 'state', job.state, nil, nil }
  end
  if job.gate then
    add_field(command, 'gate', gate_layout.encode(job.gate))
  end
  if job.has_new_version then
    job.has_new_version = false
    add_field(command, 'version', job.version)
  end
  if result and #result > MAX_INLINE_BYTES then
    writes.set(call, call.keys.result .. job.id, result)
  elseif result then
    add_field(command, 'result', result)
  end
  if job.trail ~= NONE then
    add_field(command, 'trail', job.packed_trail)
    if job.new_attempts then
      history.write(call, job)
    end
    if job.stored_payload_bytes then
      replace_payload(call, job, command)
    end
    if unwritten == 'options' then
      add_field(command, 'options', job.options.packed)
    end
  elseif job.state == 'running' and not job.replaces then
    job.is_changed = false
    if unwritten then
      job.unwritten, job.payload = nil, nil
    end
    recent.keep(shelf, job.key, job, packed)
  end
  return command
end

---@param call Call
function jobs.commit(call)
  local commands, changed, known = call.commands, call.changed_jobs, call.jobs
  for i = 1, #changed do
    local job = changed[i]
    if known[job.id] == job then
      local command = write(call, job)
      commands[#commands + 1] = command
    end
  end
end

return jobs
