-- Says why a tenant's jobs wait: for its longest lanes, and for all that are in none. The largest come first.
local entries = require('queue.entries')
local job_view = require('views.jobs')
local jobs = require('state.jobs')
local keys = require('store.keys')
local pages = require('store.pages')
local quotas = require('state.quotas')
local shares = require('queue.shares')
local stakes = require('state.stakes')
local tenants = require('state.tenants')

local MAX_LANES, MAX_STALE = 12, 8

---@alias Backlog {jobs: integer, pool?: string, task?: string, first?: string, waiting: table}

---@param call Call
---@param share Share
---@param lane Lane
---@return Job|nil
local function first_of(call, share, lane)
  for place = 1, MAX_STALE do
    local entry = entries.peek(call, share, lane, place, 0)
    local job = entry and jobs.get(call, entry:sub(1, jobs.ID_BYTES))
    if job and job.state == 'queued' then
      return job
    end
  end
end

--- Lanes that wait for the same thing are shown as one.
---@param call Call
---@param all {share: Share, lane: Lane}[]
---@return Backlog[]
local function of_lanes(call, all)
  local list, known = {}, {}
  table.sort(all, function(a, b)
    return a.lane.live > b.lane.live
  end)
  for i = 1, math.min(#all, MAX_LANES) do
    local job = first_of(call, all[i].share, all[i].lane)
    local waiting = job and job_view.waiting(call, job)
    local name = job and waiting and table.concat({ job.pool, job.task, waiting.reason }, '/')
    if name and not known[name] then
      known[name] = { jobs = 0, pool = job.pool, task = job.task, first = job.id, waiting = waiting }
      list[#list + 1] = known[name]
    end
    if name then
      known[name].jobs = known[name].jobs + all[i].lane.live
    end
  end
  return list
end

---@param call Call
---@param tenant string
---@param name string
---@return integer
local function waiting_for_quota(call, tenant, name)
  local quota, count = quotas.get(call, name), 0
  for _, track in pairs(quota and stakes.open(call, tenant, quota).tracks or {}) do
    count = count + track.waiting
  end
  return count
end

---@param call Call
---@param request {name: string}
---@return Backlog[]
return function(call, request)
  local name, all, gated, parked, scheduled, in_lanes = request.name, {}, 0, 0, 0, 0
  for _, share in ipairs(shares.of(call, tenants.find(call, name))) do
    gated, parked, scheduled = gated + share.gated, parked + share.queued - share.gated, scheduled + share.scheduled
    for _, lane in ipairs(share.lanes) do
      all[#all + 1], parked, in_lanes = { share = share, lane = lane }, parked - lane.live, in_lanes + lane.live
    end
  end
  local list = of_lanes(call, all)
  for _, part in ipairs(list) do
    in_lanes = in_lanes - part.jobs
  end
  ---@type fun(count: integer, reason: string, detail: string, until_ms?: integer)
  local function add(count, reason, detail, until_ms)
    local waiting = { reason = reason, detail = detail, ['until'] = until_ms }
    list[#list + 1] = count > 0 and { jobs = count, waiting = waiting } or nil
  end
  for _, quota in ipairs(gated > 0 and stakes.names(call, name) or {}) do
    local count = waiting_for_quota(call, name, quota)
    gated = gated - count
    add(count, 'quota', ('they wait their turn at quota `%s`'):format(quota))
  end
  add(in_lanes, 'other', 'they are in shorter lines; `evenhand job why` gives the reason for each')
  add(gated, 'key', 'earlier jobs of their keys are under way')
  add(parked, 'no_worker', 'no live worker could run them, or their gangs are not ready')
  local next_ms = pages.score_at(keys.due(call, name), 0)
  add(scheduled, 'scheduled', 'they wait for a time, a retry, an earlier stage or their children', next_ms)
  table.sort(list, function(a, b)
    return a.jobs > b.jobs
  end)
  return list
end
