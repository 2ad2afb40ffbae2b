-- The fast path. A run is plain jobs of one tenant and task that come in a row. It is queued, started or
-- finished straight on its stored strings, and counted once. For a run this does exactly what
-- `lifecycle.move` does for any job, and leaves the rest to that.
-- `jobs.get` does not see a run's changes, so a caller must not give it one job twice.
local Call = require('store.call')
local breaker = require('tenancy.breaker')
local events = require('jobs.events')
local fairness = require('scheduling.fairness')
local grants = require('scheduling.grants')
local holdings = require('placement.holdings')
local index = require('jobs.index')
local jobs = require('jobs.record')
local keys = require('store.keys')
local lanes = require('scheduling.lanes')
local layout = require('jobs.layout')
local plain = require('jobs.plain')
local runtimes = require('insight.runtimes')
local shares = require('scheduling.shares')
local stats = require('insight.stats')
local usage = require('tenancy.usage')
local writes = require('store.writes')

local runs = {}

local struct_pack, struct_unpack, byte, sub, concat = struct.pack, struct.unpack, string.byte, string.sub, table.concat
local find = string.find
local HEAD, BODY, WHOLE, ENTRY, NONE = layout.HEAD, layout.BODY, layout.WHOLE, jobs.ENTRY, jobs.NONE
local QUEUED, MAX_INLINE_BYTES = byte('q'), jobs.MAX_INLINE_BYTES

---@class Stored jobs as one command has read them
---@field ids string[]
---@field keys string[]
---@field values (string|false)[]

--- The position up to which a census needs to hear of every change.
---@param call Call
---@return integer
local function tallied(call)
  return call.cell.census and call.cell.census.upto or 0
end

--- Makes and queues jobs that have been admitted.
---@param call Call
---@param share Share
---@param run {task: string, ids: string[], payloads: string[]}
---@param options Options
---@param job_keys string[]
---@param bytes integer the length of the payloads
function runs.queue(call, share, run, options, job_keys, bytes)
  local pool, now, ids, payloads, count = share.pool, call.now, run.ids, run.payloads, #run.ids
  local all, head = concat(ids), struct_pack(HEAD, 'queued', share.tenant, pool.name, run.task, '')
  local seq, entries = index.append(call, all, share.tenant) - 1, lanes.extend(call, share, run.task, count)
  local out, tail = call.packed_jobs, layout.tail(options, NONE)
  local written, queued = #out, #entries
  for i = 1, count do
    local payload = payloads[i]
    out[written + 1] = job_keys[i]
    out[written + 2] = struct_pack(WHOLE, head, seq + i, 1, now, now, 0, 0, #payload, payload, 0, '', tail)
    entries[queued + i], written = struct_pack(ENTRY, ids[i], 1, now), written + 2
  end
  share.queued, pool.counts.queued = share.queued + count, pool.counts.queued + count
  share.bytes, share.cost = share.bytes + bytes, share.cost + count
  events.run(call, all, 'queued', share, run.task)
end

--- Starts the jobs of a lane's entries, from one position up to another or to the first that is not in the same run.
---@param round Round
---@param share Share
---@param lane Lane
---@param stored Stored
---@param generations integer[]
---@param from integer
---@param to integer
---@return integer count
function runs.start(round, share, lane, stored, generations, from, to)
  local call, pool, worker, task = round.call, round.pool, round.worker, lane.kind
  local ids, values, job_keys, known, out = stored.ids, stored.values, stored.keys, call.jobs, call.packed_jobs
  local head = struct_pack(HEAD, 'running', share.tenant, pool.name, task, worker.id)
  local body_at, written, least_seq = #head - #worker.id, #out, tallied(call) -- `queued` is a letter shorter.
  local leases, lease_end = (writes.scores_of(call, keys.leases(call))), pool.transient.lease_end
  local leased = #leases
  local payloads, count, bytes, now, token = {}, 0, 0, call.now, Call.peek_token(call)
  local last_ms, alike, last_tail = nil, 0, nil
  local options = worker.pull and NONE or nil -- Time limits would have to shorten a pull worker's leases.
  for i = from, to do
    local id, packed = ids[i], values[i]
    if not packed or known[id] ~= nil or byte(packed) ~= QUEUED then
      break
    end
    local seq, generation, created_ms, since_ms, _, _, payload, _, rest = struct_unpack(BODY, packed, body_at)
    local tail = rest <= #packed and sub(packed, rest) or ''
    local own = tail == last_tail and options or plain.options(tail, options)
    if not own or generation ~= generations[i] or seq <= least_seq then
      break
    elseif since_ms ~= last_ms and alike > 0 then
      usage.started(call, share, now - last_ms, alike)
      alike = 0
    end
    out[written + 1] = job_keys[i]
    out[written + 2] =
      struct_pack(WHOLE, head, seq, generation, created_ms, now, 0, token + count, #payload, payload, 0, '', tail)
    leases[leased + 1], leases[leased + 2], leased = lease_end, id, leased + 2
    written, count, bytes, last_ms, alike = written + 2, count + 1, bytes + #payload, since_ms, alike + 1
    payloads[count], last_tail, options = payload, tail, own
  end
  if count > 0 then
    usage.started(call, share, now - last_ms, alike)
    call.cell.token, lane.live, worker.held = token + count - 1, lane.live - count, worker.held + count
    share.queued, pool.counts.queued = share.queued - count, pool.counts.queued - count
    share.running, pool.counts.running = share.running + count, pool.counts.running + count
    share.bytes, share.newcomer = share.bytes - bytes, false
    fairness.started(share, count)
    if options.timeout_ms then
      holdings.list_ends(call, pool, worker, ids, from, from + count - 1, now + options.timeout_ms)
    end
    local started = concat(ids, '', from, from + count - 1)
    events.run(call, started, 'running', share, task)
    grants.add_run(round.grants, worker, share, task, started, payloads, token, options)
  end
  return count
end

---@param call Call
---@param share Share
---@param task string
---@param created_ms integer
---@param since_ms integer
---@param times integer
local function measure(call, share, task, created_ms, since_ms, times)
  local runtime_ms = call.now > since_ms and call.now - since_ms or 0
  runtimes.learn(share, task, runtime_ms, times)
  stats.slowdown(share.pool, call.now - created_ms, runtime_ms, times)
end

--- Records a worker's successes, from one position up to the first that is not in the same run.
---@param call Call
---@param worker Worker
---@param stored Stored
---@param reports Reports
---@param from integer
---@return integer count
---@return string|nil task
function runs.finish(call, worker, stored, reports, from)
  local ids, values, job_keys, known, out = stored.ids, stored.values, stored.keys, call.jobs, call.packed_jobs
  local tokens, outcomes, results, measured = reports.tokens, reports.outcomes, reports.details, reports.measured
  local state, tenant, pool_name, task, worker_id, body_at = struct_unpack(HEAD, values[from] or '\0\0\0\0\0')
  local share = state == 'running' and worker_id == worker.id and shares.open(call, pool_name, tenant)
  if not share or share.policy.submit_rate or share.policy.webhook_url then
    return 0
  end
  local pool, old_head = share.pool, sub(values[from], 1, body_at - 1)
  local head, now = struct_pack(HEAD, 'succeeded', tenant, pool_name, task, worker_id), call.now
  local _, leases = writes.scores_of(call, keys.leases(call))
  local line = writes.list_of(call, 'RPUSH', pool.transient.others_line)
  local written, kept, least_seq, count, bytes = #out, #line, tallied(call), 0, 0
  local last_created_ms, last_ms, alike, released, last_tail, options = nil, nil, 0, #leases, nil, nil
  for i = from, #ids do
    local id, packed, result = ids[i], values[i], results[i]
    if outcomes[i] or measured[i] or not packed or known[id] ~= nil or find(packed, old_head, 1, true) ~= 1 then
      break
    end
    local seq, generation, created_ms, since_ms, _, token, payload, _, rest = struct_unpack(BODY, packed, body_at)
    local tail = rest <= #packed and sub(packed, rest) or ''
    local own = tail == last_tail and options or plain.options(tail, options)
    if not own or token ~= tokens[i] or #result > MAX_INLINE_BYTES or seq <= least_seq then
      break
    elseif (since_ms ~= last_ms or created_ms ~= last_created_ms) and alike > 0 then
      measure(call, share, task, last_created_ms, last_ms, alike)
      alike = 0
    end
    out[written + 1] = job_keys[i]
    -- stylua: ignore
    out[written + 2] = struct_pack(WHOLE, head, seq, generation, created_ms, since_ms, now, token, #payload, payload,
      #result, result, tail)
    written, count, bytes = written + 2, count + 1, bytes + #payload + #result
    leases[released + count], line[kept + count] = id, struct_pack(ENTRY, id, generation, now)
    last_created_ms, last_ms, alike, last_tail, options = created_ms, since_ms, alike + 1, tail, own
  end
  if count > 0 then
    measure(call, share, task, last_created_ms, last_ms, alike)
    share.running, pool.counts.running = share.running - count, pool.counts.running - count
    share.succeeded, pool.counts.succeeded = share.succeeded + count, pool.counts.succeeded + count
    share.cost, worker.held = share.cost - count, worker.held - count
    pool.kept_bytes = pool.kept_bytes + bytes + count * jobs.OVERHEAD_BYTES
    if options.timeout_ms then
      holdings.list_ends(call, pool, worker, ids, from, from + count - 1, false)
    end
    usage.add(share, usage.succeeded, count)
    stats.count(pool, 'succeeded', count)
    breaker.succeeded(call, share, task)
    events.run(call, concat(ids, '', from, from + count - 1), 'succeeded', share, task)
  end
  return count, task
end

return runs
