-- The phases of a census that go through the jobs.
local batches = require('state.batches')
local census_failures = require('upkeep.census_failures')
local census_gates = require('upkeep.census_gates')
local due = require('queue.due')
local ends = require('lifecycle.ends')
local findings = require('upkeep.findings')
local index = require('books.index')
local jobs = require('state.jobs')
local keys = require('store.keys')
local lanes = require('queue.lanes')
local lifecycle = require('lifecycle.lifecycle')
local parents = require('batching.parents')
local shares = require('queue.shares')
local tally = require('lifecycle.tally')
local weighing = require('lifecycle.weighing')
local writes = require('store.writes')

local phases = {}

local STEP = 64
local ALL = 2 ^ 53

--- Looks among Redis's keys for jobs that the indexes have lost; a repair gives them new places.
---@type Phase
function phases.strays(call, cursor)
  local stem = keys.job(call, '')
  local found = redis.call('SCAN', cursor or '0', 'MATCH', stem .. '*', 'COUNT', 2 * STEP)
  for _, key in ipairs(found[2]) do
    local job = jobs.get(call, key:sub(#stem + 1))
    local is_indexed = not job or index.chunk_of(call, keys.jobs_of_tenant(call, job.tenant), job)
    if not is_indexed and not job.is_changed then
      if findings.report(call, 'job ' .. job.id, 'is missing from the index of jobs') then
        index.remove(call, job)
        index.add(call, job)
        jobs.save(call, job)
      end
    end
  end
  return found[1] ~= '0' and found[1] or nil
end

--- Whether a chore or a move will come to a job that is kept for its result.
---@param call Call
---@param job Job
---@return boolean
local function is_being_spared(call, job)
  local options = job.options
  local chore = options.parent and 'spare_children/' .. options.parent or 'spare_stages/' .. options.batch
  return redis.call('ZSCORE', keys.chores(call, job.tenant), chore) ~= false
    or batches.is_frozen(call, job)
    or (shares.open(call, job.pool, job.tenant).policy.hold or {}).purge == true
end

--- Checks that a job is in a sorted set, and puts it there in a repair.
---@param call Call
---@param job Job
---@param what string
---@param key string
---@param score number|string
---@param member? string
local function expect_member(call, job, what, key, score, member)
  member = member or job.id
  if not redis.call('ZSCORE', key, member) and findings.report(call, 'job ' .. job.id, 'is missing from ' .. what) then
    writes.score(call, key, member, score)
  end
end

---@param call Call
---@param job Job
local function check_places(call, job)
  local state, subject = job.state, 'job ' .. job.id
  if state == 'running' then
    expect_member(call, job, 'the leases', keys.leases(call), call.pools[job.pool].transient.lease_end)
    local end_ms, member = ends.of(job)
    if end_ms then
      expect_member(call, job, 'the known ends of running jobs', keys.ends(call, job.pool), end_ms, member)
    end
  elseif state == 'scheduled' and not due.UNTIMED[job.trail.wait] then
    if
      not due.starts:has(call, job.tenant, job.id) and findings.report(call, subject, 'is scheduled, but has no timer')
    then
      due.starts:add(call, job.tenant, job.id, job.since_ms)
    end
  elseif job.trail.parked and job.trail.parked ~= 'gang' then
    expect_member(call, job, 'the parked jobs', keys.parked(call, job.pool), 0, lanes.parked_member(job))
  end
  if job.is_needed and not (parents.needs(call, job) or is_being_spared(call, job)) then
    if findings.report(call, subject, 'is kept for a job that is gone') then
      lifecycle.spare(call, job)
    end
  end
  if job.gate then
    census_gates.check_job(call, job)
  end
  if state == 'failed' then
    census_failures.check_job(call, job)
  end
  if index.STATES[state] then
    expect_member(call, job, 'the index of ' .. state .. ' jobs', keys.jobs_in_state(call, state), job.seq)
  end
  local deadline = not (jobs.FINAL[state] or job.trail.stop or call.cell.upgrade) and job.options.deadline
  if deadline and not due.deadlines:has(call, job.tenant, job.id) then
    if findings.report(call, subject, 'is missing from the deadlines') then
      due.deadlines:add(call, job.tenant, job.id, deadline)
    end
  end
end

--- Hands over the next chunks in the order of their creation, each with its jobs.
---@param call Call
---@param cursor? integer
---@param visit fun(chunk: Chunk, members: Job[])
---@return integer|nil cursor
local function walk(call, cursor, visit)
  local last
  for _, chunk in ipairs((index.chunks(call, keys.jobs(call), cursor, call.cell.census.step or STEP))) do
    last = chunk.last
    visit(chunk, index.members(call, chunk))
  end
  return last
end

---@param call Call
---@param chunk Chunk
---@param members Job[]
local function check_chunk(call, chunk, members)
  local gone = chunk.last + 1 - chunk.first - #members
  local lost = gone > 0 and gone - index.removed(call, chunk) or 0
  local problem = ('has %d job(s) near %s whose record is gone'):format(lost, chunk.ids:sub(1, 36))
  if lost ~= 0 and findings.report(call, 'the index of jobs', problem) then
    index.thin(call, chunk, lost)
  end
end

--- Tallies every job, and checks that something will move it on.
---@type Phase
function phases.count(call, cursor)
  local census, listed = call.cell.census, {}
  cursor = walk(call, cursor, function(chunk, members)
    census.upto, census.jobs = chunk.last, census.jobs + #members
    check_chunk(call, chunk, members)
    for _, job in ipairs(members) do
      local share = shares.open(call, job.pool, job.tenant)
      tally.change(call, job, share, 1)
      weighing.tally(call, job, share)
      check_places(call, job)
      if not listed[job.tenant] then
        listed[job.tenant] = true
        expect_member(call, job, 'the list of tenants, by its tenant', keys.tenants(call), 0, job.tenant)
      end
    end
  end)
  census.upto = cursor or ALL
  return cursor
end

---@param call Call
---@param job Job
local function restore(call, job)
  local share = shares.open(call, job.pool, job.tenant)
  if lanes.has(job) then
    if tally.get(call, tally.scope(share), 'restore') > 0 then
      tally.change(call, job, share, -1)
      job.generation = job.generation + 1
      lanes.add(call, share, job)
      tally.change(call, job, share, 1)
      jobs.save(call, job)
    end
  elseif jobs.FINAL[job.state] and not job.is_needed and tally.get(call, 'pool/' .. job.pool, 'restore') > 0 then
    lifecycle.keep(call, job)
  end
end

--- Puts jobs back into the lanes and the lines for removal that were found damaged.
---@type Phase
function phases.restore(call, cursor)
  return walk(call, cursor, function(_, members)
    for _, job in ipairs(members) do
      restore(call, job)
    end
  end)
end

--- Checks that each parent which waits has as many live children as it counts.
---@type Phase
function phases.parents(call, cursor)
  local found = redis.call('HSCAN', keys.census(call), cursor or '0', 'MATCH', 'parent/*/waits', 'COUNT', 2 * STEP)
  for i = 1, #found[2], 2 do
    local id = found[2][i]:match('^parent/(.*)/waits$')
    local job = jobs.get(call, id)
    local batch = job and job.trail.wait == 'children' and batches.get(call, job.options.batch)
    if batch and not (batch.is_arriving or batch.is_leaving) then
      findings.compare(call, 'parent/' .. id, jobs.trail(call, job), { 'unended' })
      parents.note(call, job)
    end
  end
  return found[1] ~= '0' and found[1] or nil
end

return phases
