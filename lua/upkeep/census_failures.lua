-- The census's checks of the groups of failures.
local failures = require('lifecycle.failures')
local findings = require('upkeep.findings')
local keys = require('store.keys')
local tally = require('lifecycle.tally')

local census_failures = {}

local STEP = 128

--- Tallies a failed job, and checks that its group has it.
---@param call Call
---@param job Job
function census_failures.check_job(call, job)
  local id = job.trail.group
  if job.replaces or job.trail.is_dismissed then
    return
  elseif id then
    failures.tally(call, job, 1)
  end
  local is_listed = id
  for _, whose in ipairs({ false, job.tenant }) do
    is_listed = is_listed
      and failures.ledger(call, whose or nil):get(id)
      and redis.call('ZSCORE', failures.jobs_key(call, id, whose or nil), job.id)
  end
  if not is_listed and findings.report(call, 'job ' .. job.id, 'is missing from its group of failures') then
    if id then
      failures.tally(call, job, -1)
    end
    failures.join(call, job)
  end
end

---@param call Call
---@param id string
---@param record FailurePart
---@param tenant? string
local function check_count(call, id, record, tenant)
  local scope = 'failure/' .. id .. (tenant and '/' .. tenant or '')
  local count = tally.get(call, scope, 'count')
  local problem = ('counts %d job(s), and there are %d'):format(record.count, count)
  if record.count ~= count and findings.report(call, (scope:gsub('/', ' ', 1)), problem) then
    failures.recount(call, id, tenant, count)
  end
end

--- Checks a tenant's parts in the groups.
---@param call Call
---@param tenant string
---@return integer checked
function census_failures.check_tenant(call, tenant)
  local checked = 0
  for id, part in pairs(failures.ledger(call, tenant):all()) do
    checked = checked + 1
    check_count(call, id, part, tenant)
  end
  return checked
end

---@type Phase
function census_failures.groups(call, cursor)
  local found = redis.call('HSCAN', keys.failures(call), cursor or '0', 'COUNT', STEP)
  for i = 1, #found[2], 2 do
    local group = failures.ledger(call):get(found[2][i])
    if group then
      check_count(call, found[2][i], group)
    end
  end
  return found[1] ~= '0' and found[1] or nil
end

return census_failures
