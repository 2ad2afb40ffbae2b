-- Every change of a job's state. Leaving a state undoes exactly what entering it did, so a live
-- job is always in one structure that will move it on, and the counters follow.
local account = require('state.account')
local due = require('queue.due')
local ends = require('lifecycle.ends')
local events = require('books.events')
local failures = require('lifecycle.failures')
local index = require('books.index')
local jobs = require('state.jobs')
local keys = require('store.keys')
local lanes = require('queue.lanes')
local shares = require('queue.shares')
local stuck = require('lifecycle.stuck')
local tables = require('store.tables')
local tally = require('lifecycle.tally')
local totals = require('books.totals')
local usage = require('books.usage')
local workers = require('state.workers')
local writes = require('store.writes')

local lifecycle = {}

local FINAL, INDEXED, NONE = jobs.FINAL, index.STATES, tables.NONE
local LIVE = { scheduled = true, queued = true, running = true }
--- A job that has lost this many leases may be what kills its workers.
local SUSPECT_FROM_LOST = 2

local LEGAL = {
  new = { scheduled = true, queued = true },
  scheduled = { removed = true, scheduled = true, queued = true, succeeded = true, failed = true, cancelled = true },
  queued = { queued = true, running = true, removed = true, failed = true, cancelled = true },
  running = { removed = true, scheduled = true, queued = true, succeeded = true, failed = true, cancelled = true },
  succeeded = { removed = true },
  failed = { scheduled = true, queued = true, removed = true },
  cancelled = { scheduled = true, queued = true, removed = true },
}

---@alias Step fun(call: Call, job: Job, share: Share, how: any)

---@class Follower a feature that hears of each change of the jobs which use it
---@field is_for fun(job: Job): any for a job with no trail, its options alone must decide this
---@field leave? fun(call: Call, job: Job, share: Share) the job still has its old state
---@field enter? fun(call: Call, job: Job, share: Share, from: string) it has its new one, which may be `removed`

---@type table<string, Step>, table<string, Step>
local enter, leave = {}, {}

function enter.scheduled(call, job, share, wait)
  if wait then
    jobs.trail(call, job).wait = wait
  end
  share.bytes = share.bytes + job.size
  if not due.UNTIMED[wait] then
    due.starts:add(call, job.tenant, job.id, job.since_ms)
  end
end

function leave.scheduled(call, job, share)
  if job.trail.wait then
    job.trail.wait = nil
  end
  share.bytes = share.bytes - job.size
  due.starts:remove(call, job.tenant, job.id)
end

function enter.queued(call, job, share, place)
  if job.trail.lost and not job.options.gang then
    job.trail.suspect = job.trail.lost >= SUSPECT_FROM_LOST or nil
  end
  share.bytes, job.generation = share.bytes + job.size, job.generation + 1
  if job.gate and call.listeners.holds_back(call, job, share, place) then
    share.gated, job.gate.waits = share.gated + 1, true
  else
    lanes.add(call, share, job, place)
  end
end

function leave.queued(call, job, share, how)
  share.bytes = share.bytes - job.size
  if job.gate and job.gate.waits then
    share.gated, job.gate.waits = share.gated - 1, false
  elseif how ~= 'taken' and how ~= 'passed' then
    lanes.remove(call, share, job)
  end
end

function enter.running(call, job, share)
  workers.count(call, job, 1, share.pool.contended)
  writes.score(call, call.keys.leases, job.id, share.pool.transient.lease_end)
  ends.list(call, job, true)
end

function leave.running(call, job)
  workers.count(call, job, -1, 0)
  writes.score(call, call.keys.leases, job.id, false)
  ends.list(call, job, false)
  local trail = job.trail
  job.is_handed, job.queued_ms = false, nil
  if trail ~= NONE then
    stuck.mark(call, job, false)
    trail.offered, trail.accepted, trail.borrows, trail.spot, trail.checkpoint_ms = nil, nil, nil, nil, nil
  end
end

--- Puts a finished job in its pool's line for removal.
---@param call Call
---@param job Job
function lifecycle.keep(call, job)
  local names = call.pools[job.pool].keys
  local line = job.state == 'failed' and names.failed_line or names.others_line
  writes.append(call, 'RPUSH', line, struct.pack(jobs.ENTRY, job.id, job.generation, job.finished_ms))
end

---@param job Job
---@param share Share
---@param bytes integer
function lifecycle.count_own_kept(job, share, bytes)
  local stored = share.stored
  stored[account.KEPT] = stored[account.KEPT] + bytes
  if job.state == 'failed' then
    stored[account.FAILED] = stored[account.FAILED] + bytes
  end
end

---@param job Job
---@param share Share
---@param sign integer
local function count_kept(job, share, sign)
  local pool, bytes = share.pool, sign * jobs.footprint(job)
  pool.kept_bytes = pool.kept_bytes + bytes
  if job.state == 'failed' then
    pool.failed_bytes = pool.failed_bytes + bytes
  end
  if not job.replaces then -- Its share first counts it as it is converted.
    lifecycle.count_own_kept(job, share, bytes)
  end
end

---@type Step
local function enter_final(call, job, share)
  if not job.is_arriving then
    job.finished_ms = call.now
    usage.add(share, usage[job.state], 1)
    totals.count(share.pool, job.state, 1)
    if share.policy.webhook_url then
      call.listeners.ended_with_webhook(call, job, share)
    end
  end
  if job.state == 'failed' and not job.trail.is_dismissed then
    failures.join(call, job)
  end
  if job.options.is_listed and call.listeners.is_needed(call, job) then
    job.is_needed = true
  else
    count_kept(job, share, 1)
    lifecycle.keep(call, job)
  end
end

---@type Step
local function leave_final(call, job, share)
  if job.state == 'failed' then
    failures.leave(call, job)
    job.trail.is_dismissed = nil
  end
  job.finished_ms, job.generation = nil, job.generation + 1
  if job.is_needed then
    job.is_needed = nil
  else
    count_kept(job, share, -1)
  end
end

--- Leaves a finished job to retention, if it was being kept for its result.
---@param call Call
---@param job Job
function lifecycle.spare(call, job)
  if not job.is_needed then
    return
  end
  local share, census = shares.open(call, job.pool, job.tenant), call.cell.census
  if census then
    tally.change(call, job, share, -1)
  end
  job.is_needed = nil
  jobs.save(call, job)
  count_kept(job, share, 1)
  lifecycle.keep(call, job)
  if census then
    tally.change(call, job, share, 1)
  end
end

for state in pairs(FINAL) do
  enter[state], leave[state] = enter_final, leave_final
end

--- The features that the job uses. Jobs with the same options and no trail share the answer.
---@param call Call
---@param job Job
---@return Follower[]
local function followers_of(call, job)
  local list = NONE
  for _, follower in ipairs(call.listeners.followers) do
    if follower.is_for(job) then
      list = list ~= NONE and list or {}
      list[#list + 1] = follower
    end
  end
  if job.trail == NONE then
    job.options.followers = list
  end
  return list
end

---@param call Call
---@param job Job
---@param to string a state, or 'removed'
---@param since_ms? integer the job's new `since_ms`
---@param how? string why it is scheduled, unless for its delay; 'front' for its place in the queue;
--- 'taken' when a claim has its entry; 'passed' for both; 'worker' or 'gang' to park it
---@param share? Share its share, if the caller has that at hand
function lifecycle.move(call, job, to, since_ms, how, share)
  local from, options = job.state, job.options
  local is_copy = options.copy_of
  if is_copy and (from == 'running' or FINAL[to]) then
    to = 'removed' -- A copy has one attempt, and leaves no trace.
  end
  if not LEGAL[from][to] and not job.is_arriving then
    error('job ' .. job.id .. ' cannot go from ' .. from .. ' to ' .. to)
  end
  share = share or shares.open(call, job.pool, job.tenant)
  local counts, census = share.pool.counts, call.cell.census
  local followers = job.trail == NONE and options.followers or followers_of(call, job)

  if from ~= 'new' then
    if census then
      tally.change(call, job, share, -1)
    end
    for i = 1, #followers do
      if followers[i].leave then
        followers[i].leave(call, job, share)
      end
    end
    leave[from](call, job, share, how)
    share[from], counts[from] = share[from] - 1, counts[from] - 1
    if INDEXED[from] then
      writes.score(call, keys.jobs_in_state(call, from), job.id, false)
    end
  end

  job.state, job.since_ms = to, since_ms or job.since_ms
  local is_live = LIVE[to]
  if is_live ~= LIVE[from] then
    share.cost = is_live and share.cost + (options.cost or 1) or share.cost - (options.cost or 1)
    if options.deadline and is_live then
      due.deadlines:add(call, job.tenant, job.id, options.deadline)
    elseif options.deadline then
      due.deadlines:remove(call, job.tenant, job.id)
    end
  end

  if to ~= 'removed' then
    if not job.is_changed then
      jobs.save(call, job)
    end
    share[to], counts[to] = share[to] + 1, counts[to] + 1
    enter[to](call, job, share, how)
    if INDEXED[to] then
      writes.score(call, keys.jobs_in_state(call, to), job.id, job.seq)
    end
    if census then
      tally.change(call, job, share, 1)
    end
    if from ~= to and not (is_copy or job.is_arriving) then
      events.job(call, job)
    end
  elseif is_copy then
    index.remove(call, job)
    jobs.delete(call, job)
  end
  for i = 1, #followers do
    if followers[i].enter then
      followers[i].enter(call, job, share, from)
    end
  end
end

--- Ends a job without a result.
---@param call Call
---@param job Job
---@param state 'failed'|'cancelled'
---@param code string
---@param message string
---@param how? 'taken'
---@param type? string the error's, as its handler's language names it
function lifecycle.abandon(call, job, state, code, message, how, type)
  jobs.trail(call, job).error = { code = code, type = type, message = message }
  lifecycle.move(call, job, state, nil, how)
end

--- Lets a new or scheduled job go: to its lane, or to wait out its delay.
---@param call Call
---@param job Job
---@param share? Share
function lifecycle.release(call, job, share)
  local options = job.options
  local due_ms = options.run_at or call.now + (options.delay_ms or 0)
  if options.max_delay_ms and not options.run_at then
    due_ms = math.min(due_ms, call.now + options.max_delay_ms)
  end
  if due_ms > call.now then
    lifecycle.move(call, job, 'scheduled', due_ms, nil, share)
  else
    lifecycle.move(call, job, 'queued', call.now, nil, share)
  end
end

return lifecycle
