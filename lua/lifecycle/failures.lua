-- Failed jobs in groups, by the kind of their error. A cell has a record and a set of jobs for each group, and so
-- does each tenant that has a part in it. Where there is no room for a kind, its jobs join a broader group.
local Ledger = require('store.ledger')
local error_kinds = require('books.error_kinds')
local jobs = require('state.jobs')
local keys = require('store.keys')
local tally = require('lifecycle.tally')
local writes = require('store.writes')

local failures = {}

--- The group of the jobs for which there is no other.
local REST = string.rep('0', 16)
--- The groups that a tenant may have a part in, and those that a cell may have, before each breadth is closed.
local OWN_NARROW, OWN_BROAD, ALL_NARROW, ALL_BROAD = 50, 99, 500, 999
--- A tenant that is in fewer groups than this may begin narrow ones for longer, whatever others have used up.
local FEW, ALL_NARROW_FOR_FEW = 3, 900

---@class FailurePart
---@field count integer
---@field first_at integer
---@field last_at integer

---@class FailureGroup: FailurePart
---@field task? string absent for the rest
---@field is_broad? true its messages differ
---@field tenants integer

--- All the groups, or one tenant's parts in them.
---@param call Call
---@param tenant? string
---@return Ledger
function failures.ledger(call, tenant)
  return Ledger.open(call, tenant and keys.failures_of(call, tenant) or keys.failures(call))
end

--- The key of a group's jobs, or of one tenant's. Their scores are their positions.
---@param call Call
---@param id string
---@param tenant? string
---@return string
function failures.jobs_key(call, id, tenant)
  return tenant and keys.failure_of(call, tenant, id) or keys.failure(call, id)
end

--- The group that an error would now put a job in.
---@param call Call
---@param job Job
---@param failure JobError
---@return string id
---@return table blank what its record begins as
function failures.choose(call, job, failure)
  local all, own = failures.ledger(call), failures.ledger(call, job.tenant)
  local narrow, broad = error_kinds.ids(job.task, failure)
  local most = own:count() < FEW and ALL_NARROW_FOR_FEW or ALL_NARROW
  if own:get(narrow) or own:count() < OWN_NARROW and (all:get(narrow) or all:count() < most) then
    return narrow, { task = job.task }
  elseif own:get(broad) or own:count() < OWN_BROAD and (all:get(broad) or all:count() < ALL_BROAD) then
    return broad, { task = job.task, is_broad = true }
  end
  return REST, { is_broad = true }
end

--- Counts a job in (1) or out (-1) of its group, for a census that has come to it.
---@param call Call
---@param job Job
---@param sign 1|-1
function failures.tally(call, job, sign)
  if call.cell.census and job.seq <= call.cell.census.upto then
    tally.add(call, 'failure/' .. job.trail.group, 'count', sign)
    tally.add(call, 'failure/' .. job.trail.group .. '/' .. job.tenant, 'count', sign)
  end
end

---@param call Call
---@param job Job
---@param record table
---@param tenant? string
local function count_in(call, job, record, tenant)
  local id, at_ms = job.trail.group, job.finished_ms
  local key = failures.jobs_key(call, id, tenant)
  record.count = (record.count or 0) + 1
  record.first_at, record.last_at = math.min(record.first_at or at_ms, at_ms), math.max(record.last_at or 0, at_ms)
  failures.ledger(call, tenant):put(id, record)
  writes.spare(call, key)
  writes.score(call, key, job.id, job.seq)
end

--- Puts a job that has failed in a group.
---@param call Call
---@param job Job
function failures.join(call, job)
  local all, own = failures.ledger(call), failures.ledger(call, job.tenant)
  local id, blank = failures.choose(call, job, job.trail.error)
  local group, part = all:get(id) or blank, own:get(id)
  jobs.trail(call, job).group, group.tenants = id, math.max(1, (group.tenants or 0) + (part and 0 or 1))
  count_in(call, job, group)
  count_in(call, job, part or {}, job.tenant)
  failures.tally(call, job, 1)
end

--- Sets the count of a group, or of a tenant's part in it. One with no jobs is deleted.
---@param call Call
---@param id string
---@param tenant? string
---@param count integer
function failures.recount(call, id, tenant, count)
  local ledger, all = failures.ledger(call, tenant), failures.ledger(call)
  if count > 0 then
    ledger:put(id, ledger:get(id)).count = count
    return
  end
  ledger:put(id, false)
  writes.set(call, failures.jobs_key(call, id, tenant), false)
  local group = all:get(id)
  if group then
    all:put(id, group).tenants = math.max(1, group.tenants - 1)
  end
end

--- Takes a job out of its group, if it is in one. The caller saves it, or deletes it.
---@param call Call
---@param job Job
function failures.leave(call, job)
  local id = job.trail.group
  for _, whose in ipairs(id and { false, job.tenant } or {}) do
    local tenant = whose or nil
    local record = failures.ledger(call, tenant):get(id)
    writes.score(call, failures.jobs_key(call, id, tenant), job.id, false)
    if record then
      failures.recount(call, id, tenant, record.count - 1)
    end
  end
  if id then
    failures.tally(call, job, -1)
    job.trail.group = nil
  end
end

--- Takes a failed job out of its group for as long as it stays failed.
---@param call Call
---@param job Job
function failures.dismiss(call, job)
  if job.trail.group then
    failures.leave(call, job)
    jobs.trail(call, job).is_dismissed = true
  end
end

return failures
