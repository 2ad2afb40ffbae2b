-- Reads the records of format 1 as today's. A record is converted by whichever call first changes it, or
-- else by the upgrade. Lists and streams have the same layout in both formats, and so do all sorted sets but two.
local Options = require('state.options')
local cell_layout = require('state.cell_layout')
local history = require('state.history')
local jobs = require('state.jobs')
local lane_layout = require('state.lane_layout')
local metadata = require('state.metadata')
local parts = require('store.parts')
local plans = require('state.plans')
local pool_layout = require('state.pool_layout')
local pools = require('state.pools')
local share_layout = require('state.share_layout')
local share_tasks = require('books.share_tasks')
local tables = require('store.tables')
local tenants = require('state.tenants')
local totals = require('books.totals')
local worker_layout = require('state.worker_layout')

local old_records = {}

local NONE = tables.NONE

--- Copies the fields that `from` has.
---@param into table
---@param from table
---@param names string separated by spaces
local function copy(into, from, names)
  for name in names:gmatch('%S+') do
    if from[name] ~= nil then
      into[name] = from[name]
    end
  end
end

---@param part? table
---@return Lazy
local function lazy(part)
  return parts.lazy(parts.pack(part or NONE))
end

--- A census that was under way is dropped, since its phases have changed.
---@param packed string
---@return Cell
function old_records.cell(packed)
  local old, cell = cmsgpack.unpack(packed), cell_layout.decode(false)
  copy(cell, old, 'token seq cost reserved reserved_bytes event_bytes plans_version revocations home has_cells')
  copy(cell, old, 'parcels forwarder stop_again')
  cell.max_outstanding_cost, cell.memory_max = old.settings.max_outstanding_cost, old.memory and old.memory.max or 0
  return cell
end

---@param name string
---@param packed string
---@return Pool
function old_records.pool(name, packed)
  local old = cmsgpack.unpack(packed)
  local pool, stats = pool_layout.blank(name, old.at_ms), parts.unpack(old.stats or '')
  copy(pool, old, 'counts slots workers clock epoch contended reclaim_ms ready task_holds failing floors unlent lent')
  copy(pool, old, 'held_slots holding held_ms capacity used wanted worker_resources worker_slots bookings')
  pool.reservations = old.reservation and { old.reservation } or NONE
  copy(pool, old, 'preemptible victims_from fleet_epoch fleet_read_ms planned_ms preempted_ms kept_bytes failed_bytes')
  copy(pool, old, 'stale slot_ms blocked survey_ms surveyed_ms has_idle wake_ms')
  for counter, count in pairs(tables.merge(stats.counters or NONE, old.costs)) do
    totals.count(pool, counter, count)
  end
  for measure, histogram in pairs({ wait = totals.WAITS, runtime = totals.RUNTIMES, slowdown = totals.SLOWDOWNS }) do
    for i, value in ipairs(stats[measure] or NONE) do
      pool.totals[histogram.at + i - 1] = value
    end
  end
  pool.scale, pool.stops, pool.task_runtimes = lazy(old.scale), lazy(stats.cancel), lazy(stats.runtimes)
  pools.configure(pool, old.settings)
  pools.pack_hosts(pool)
  return pool
end

---@param name string
---@param packed string
---@return Plan
function old_records.plan(name, packed)
  local old, plan = cmsgpack.unpack(packed), plans.blank(name)
  copy(plan, old, 'cost reserved slo_starts slo_met version copied')
  plans.configure(plan, old.settings)
  return plan
end

local SHARE = '<I4c0I2c0sBddI4ddddi4i4i4i4i4i4ddsffffdBI4'
--- Its values, in order.
local SHARE_FIELDS = 'terms notes standing flags clock weight epoch contended pool_clock at_ms score scheduled queued '
  .. 'running succeeded failed cancelled bytes cost task runtime_ms used_ms waited_ms won_ms starved_ms'

---@param pool Pool
---@param tenant string
---@param key string
---@param packed string
---@return Share
function old_records.share(pool, tenant, key, packed)
  local share, values, count =
    share_layout.decode(pool, tenant, key, share_layout.BLANK), { struct.unpack(SHARE, packed) }, 0
  for name in SHARE_FIELDS:gmatch('%S+') do
    count = count + 1
    share[name] = values[count]
  end
  local counters, lane_bytes, at = unpack(values, count + 1)
  local notes = parts.unpack(values[2])
  share.usage = { struct.unpack('<I4s' .. string.rep('d', counters - 2), packed, at + lane_bytes) }
  share.usage[counters + 1], share.lanes = nil, lane_layout.decode(packed, at, at + lane_bytes)
  share.newcomer, share.is_active, share.counted_cost = values[4] % 2 == 1, values[4] >= 2, share.cost
  for task, mean_ms in pairs(notes.runtimes or NONE) do
    notes.runtimes[task] = share_tasks.entry(mean_ms)
  end
  share.score, share.blocked, share.other_tasks =
    share.score < math.huge and share.score or nil, notes.blocked or 0, lazy(notes.runtimes)
  notes.blocked, notes.runtimes = nil, nil
  share.notes = tables.filled(notes) or false
  return share
end

--- A turn's grants were runs of ids with tokens in a row.
---@param stale integer[]
---@param first_tokens integer[]
---@param id_runs string[]
---@return string
local function last_grants(stale, first_tokens, id_runs)
  local leases = {}
  for i, ids in ipairs(id_runs) do
    for at = 0, #ids / jobs.ID_BYTES - 1 do
      leases[#leases + 1], leases[#leases + 2] =
        ids:sub(at * jobs.ID_BYTES + 1, (at + 1) * jobs.ID_BYTES), first_tokens[i] + at
    end
  end
  return cmsgpack.pack({ stale, leases })
end

---@param id string
---@param packed string
---@return Worker
function old_records.worker(id, packed)
  local old, profile = cmsgpack.unpack(packed), {}
  copy(profile, old, 'name pool tasks resources gpus labels label_text digest address pull isolation started_ms')
  local worker = worker_layout.blank(id, profile)
  copy(worker, old, 'capacity slots held suspects turn seen_ms idle is_listed draining has_dropped_out')
  copy(worker, old, 'is_silent used busy_gpus offers claim_key cordon probation')
  worker.recent = lazy(old.recent)
  worker.granted = old.granted and last_grants(unpack(old.granted)) or ''
  return worker
end

--- A tenant's record held its buckets.
---@param call Call
---@param name string
---@return number, integer, number, integer
function old_records.buckets(call, name)
  local tenant, unused = tenants.get(call, name) or NONE, { tokens = 0, at_ms = 0 }
  local submits, starts = tenant.submits or unused, tenant.starts or unused
  return submits.tokens, submits.at_ms, starts.tokens, starts.at_ms
end

--- A job was one string. A payload or a result of over 1 KiB had a key of its own, which it keeps.
---@param id string
---@param key string
---@param packed string
---@return Job
-- stylua: ignore
function old_records.decode_job(id, key, packed)
  local state, tenant, pool, task, worker, seq, generation, created_ms, since_ms, finished_ms, token, payload, result,
    rest = struct.unpack('<sssssI6I4I6I6I6dI2c0I2c0', packed)
  local options, trail = {}, nil
  if rest <= #packed then
    options, trail = cmsgpack.unpack(packed:sub(rest))
  end
  options, trail = tables.merge(options or NONE, { pool = pool }), trail or {}
  local payload_bytes, result_bytes = trail.payload_bytes or #payload, trail.result_bytes or #result
  local text, metadata_bytes = metadata.join(options.metadata)
  local queued_ms = state == 'running' and trail.queued_ms or nil
  trail.payload_bytes, trail.result_bytes, trail.queued_ms = nil, nil, nil
  local job = {
    id = id, key = key, state = state, tenant = tenant, pool = pool, task = task, seq = seq, generation = generation,
    created_ms = created_ms, since_ms = since_ms, finished_ms = finished_ms > 0 and finished_ms or nil,
    token = token > 0 and token or nil, worker = token > 0 and worker or nil, options = Options.of(options),
    trail = tables.filled(trail) or NONE, metadata = text, idempotency_key = options.idempotency_key or false,
    payload = payload ~= '' and payload, payload_bytes = payload_bytes, size = payload_bytes + metadata_bytes,
    result = result ~= '' and result, result_bytes = result_bytes, has_new_result = true, unwritten = 'all',
    queued_ms = queued_ms, replaces = true,
  }
  if trail.attempts then
    history.restore(job, trail.attempts)
    trail.attempts = nil
  end
  return job
end

--- The job at a key that is no hash.
---@param id string
---@param key string
---@return Job
function old_records.job(id, key)
  return old_records.decode_job(id, key, redis.call('GET', key))
end

return old_records
