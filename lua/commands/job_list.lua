-- One bounded step of a listing. It may find nothing and still give a cursor.
local batches = require('state.batches')
local failures = require('lifecycle.failures')
local history = require('state.history')
local idempotency = require('admission.idempotency')
local index = require('books.index')
local job_view = require('views.jobs')
local jobs = require('state.jobs')
local keys = require('store.keys')
local matches = require('views.filter')
local pools = require('state.pools')
local refusal = require('store.refusal')
local rosters = require('state.rosters')
local shares = require('queue.shares')
local tenants = require('state.tenants')

local MAX_READ, MAX_SHOWN, MAX_BYTES = 250, 100, 256 * 1024

--- How many jobs of the tenant, or of all, are in a state. For all, that is not known where pools are many.
---@param call Call
---@param filter Filter
---@param state string
---@return integer|nil
local function in_state(call, filter, state)
  local count, tenant = 0, filter.tenant and tenants.get(call, filter.tenant)
  for _, share in ipairs(tenant and shares.of(call, tenant) or {}) do
    count = count + share[state]
  end
  if filter.tenant then
    return count
  end
  local names, more = pools.page(call, 0)
  for _, name in ipairs(more and {} or names) do
    count = count + pools.open(call, name).counts[state]
  end
  return not more and count or nil
end

--- How many jobs the filter's batch or tenant has, if it names one.
---@param call Call
---@param filter Filter
---@return number
local function in_scope(call, filter)
  if filter.batch or not filter.tenant then
    return filter.batch and (batches.get(call, filter.batch) or { kept = 0 }).kept or math.huge
  end
  local count = 0
  for _, state in ipairs(jobs.STATES) do
    count = count + in_state(call, filter, state)
  end
  return count
end

--- The first ids after a position, of sorted sets whose scores are positions.
---@param sets string[]
---@param filter Filter
---@param after? integer
---@param count integer
---@return string[] ids
---@return integer|nil last the position reached, unless the sets have ended
local function from_sets(sets, filter, after, count)
  local command, sign = filter.oldest_first and 'ZRANGEBYSCORE' or 'ZREVRANGEBYSCORE', filter.oldest_first and 1 or -1
  local from, to = after and string.format('(%d', after) or sign > 0 and '-inf' or '+inf', sign > 0 and '+inf' or '-inf'
  local ids, seqs = {}, {}
  for _, key in ipairs(sets) do
    local found = redis.call(command, key, from, to, 'WITHSCORES', 'LIMIT', '0', count)
    for i = 1, #found, 2 do
      ids[#ids + 1], seqs[found[i]] = found[i], tonumber(found[i + 1])
    end
  end
  table.sort(ids, function(a, b)
    return sign * seqs[a] < sign * seqs[b]
  end)
  return { unpack(ids, 1, math.min(#ids, count)) }, ids[count] and seqs[ids[count]]
end

--- The ids from the narrowest index that fits the filter.
---@param call Call
---@param filter Filter
---@param after? integer
---@return string[] ids
---@return integer|nil last the position reached, unless the index has ended
local function candidates(call, filter, after)
  local is_thinned = filter.state or filter.task or filter.pool or filter.key or filter.since or filter['until']
  local count = is_thinned and MAX_READ or math.min(filter.limit, MAX_SHOWN) + 1
  if filter.parent then
    return from_sets({ keys.roster(call, filter.parent) }, filter, after, count)
  elseif filter.failure and filter.state == 'failed' then
    return from_sets({ failures.jobs_key(call, filter.failure, filter.tenant) }, filter, after, count)
  end
  local set = index.STATES[filter.state] and keys.jobs_in_state(call, filter.state)
  if set and redis.call('ZCARD', set) <= in_scope(call, filter) then
    return from_sets({ set }, filter, after, count)
  end
  local key = filter.batch and keys.jobs_of_batch(call, filter.batch)
    or filter.tenant and keys.jobs_of_tenant(call, filter.tenant)
    or keys.jobs(call)
  local found, reached, more = index.page(call, key, after, count, not filter.oldest_first)
  local ids = {}
  for i, job in ipairs(found) do
    ids[i] = job.id
  end
  return ids, more and reached or nil
end

--- Stuck jobs are listed a page of pools at a time.
---@param call Call
---@param filter Filter
---@param page integer
---@param after? integer
---@return string[] ids
---@return string|nil cursor
local function stuck_jobs(call, filter, page, after)
  local sets, more = pools.page(call, page)
  for i, pool in ipairs(sets) do
    sets[i] = keys.stuck(call, pool)
  end
  local ids, last = from_sets(sets, filter, after, MAX_READ)
  return ids, last and string.format('%d.%d', page, last) or more and page + 1 .. '.' or nil
end

--- Running jobs have no index by position, so they are sorted a scan's step at a time.
---@param call Call
---@param filter Filter
---@param scan string
---@param after? integer
---@return string[] ids
---@return string|nil next_scan
local function running(call, filter, scan, after)
  local found, ids = redis.call('ZSCAN', keys.leases(call), scan, 'COUNT', MAX_READ), {}
  local sign = filter.oldest_first and 1 or -1
  for i = 1, #found[2], 2 do
    local job = jobs.get(call, found[2][i])
    ids[#ids + 1] = job and (not after or sign * job.seq > sign * after) and job.id or nil
  end
  table.sort(ids, function(a, b)
    return sign * call.jobs[a].seq < sign * call.jobs[b].seq
  end)
  return ids, found[1] ~= '0' and found[1] or nil
end

---@param job Job
---@param with_data boolean
---@return integer
local function shown_bytes(job, with_data)
  local bytes = history.bytes(job.trail) + (job.stored_extent and job.stored_extent.trail or 0) + #job.options.packed
  return bytes + job.size + (with_data and job.result_bytes or -job.payload_bytes)
end

---@param call Call
---@param filter Filter
---@return table
return function(call, filter)
  local scan, position = (filter.cursor or '0.'):match('^(%d+)%.(%d*)$')
  if not scan or #scan > 19 or #position > 15 then
    error(refusal.field('cursor', 'is not one that a listing gave'))
  end
  local ids, cursor, wanted = {}, nil, filter.state and in_state(call, filter, filter.state)
  local is_by_index = false
  if filter.idempotency_key then
    ids[1] = idempotency.find(call, filter.tenant or 'default', 'job', filter.idempotency_key)
  elseif filter.stuck then
    ids, cursor = stuck_jobs(call, filter, math.min(tonumber(scan), 1e9), tonumber(position))
  elseif filter.state == 'running' then
    ids, cursor = running(call, filter, scan, tonumber(position))
    cursor = cursor and cursor .. '.'
  elseif wanted ~= 0 then
    ids, cursor = candidates(call, filter, tonumber(position))
    cursor, is_by_index = cursor and string.format('0.%d', cursor), filter.parent ~= nil
  end

  local items, bytes = {}, 0
  local last ---@type Job|nil
  for _, id in ipairs(ids) do
    local job = jobs.get(call, id)
    if job and matches(call, job, filter) then
      if last and (#items >= math.min(filter.limit, MAX_SHOWN) or bytes > MAX_BYTES) then
        return {
          items = items,
          next_cursor = string.format('%s.%d', scan, is_by_index and rosters.index(call, last) or last.seq),
        }
      end
      items[#items + 1], last = job_view.job(call, job, filter.with_data), job
      items[#items].failure = filter.failure or job.trail.group
      bytes = bytes + shown_bytes(job, filter.with_data)
    end
  end
  return { items = items, next_cursor = #items ~= wanted and cursor or nil }
end
