-- The phases of a census that compare the store's counters with its tallies.
local account = require('state.account')
local batches = require('state.batches')
local census_failures = require('upkeep.census_failures')
local census_workers = require('upkeep.census_workers')
local findings = require('upkeep.findings')
local jobs = require('state.jobs')
local kept_lines = require('tenancy.kept_lines')
local keys = require('store.keys')
local pages = require('store.pages')
local plans = require('state.plans')
local pools = require('state.pools')
local ready = require('queue.ready')
local shares = require('queue.shares')
local tables = require('store.tables')
local tally = require('lifecycle.tally')
local tenants = require('state.tenants')
local writes = require('store.writes')

local phases = {}

local STEP, MAX_SHARES, MAX_FAILURES = 32, 128, 256
local SHARE_COUNTERS = { 'bytes', 'cost', 'gated', unpack(jobs.STATES) }
local OF_JOBS = { kept_bytes = account.KEPT, failed_bytes = account.FAILED }
for kind = account.JOBS, account.ERRORS do
  OF_JOBS[account.KINDS[kind]] = kind
end

--- Asks for the `restore` phase on behalf of a scope.
---@param call Call
---@param scope string
local function restore(call, scope)
  call.cell.census.restores = true
  tally.add(call, scope, 'restore', 1)
end

---@param call Call
---@param share Share
local function check_lanes(call, share)
  local scope, in_lanes, is_broken = tally.scope(share), 0, false
  local subject = scope:gsub('/', ' ', 1)
  for _, lane in ipairs(share.lanes) do
    local live = tally.get(call, scope, table.concat({ lane.kind, lane.priority, lane.group, lane.batch }, '/'))
    local length = redis.call('LLEN', keys.lane(call, share, lane)) - lane.spent
    if call.cell.census.restored then
      -- Jobs that came or went during the restore were counted twice, and a lost share's list is longer.
      lane.live, lane.length, lane.removed = live, length, {}
    end
    in_lanes, is_broken = in_lanes + live, is_broken or lane.live ~= live or length ~= lane.length or length < live
    local member = lane.listed_ms and ready.member(lane.listed_ms, share.tenant)
    if member and not redis.call('ZSCORE', keys.ready(call, share.pool.name, lane.kind), member) then
      if findings.report(call, subject, 'can run, but is missing from a ready set') then
        lane.listed_ms = nil
      end
    end
  end
  if is_broken or in_lanes ~= tally.get(call, scope, 'in_lanes') then
    local mend = findings.report(call, subject, 'has lanes that do not hold its queued jobs')
    if mend and not call.cell.census.restored then
      for _, lane in ipairs(share.lanes) do
        lane.live, lane.removed = 0, {}
      end
      restore(call, scope)
    end
  end
end

--- Checks the part of a share's account that its jobs make up.
---@param call Call
---@param share Share
local function check_account(call, share)
  local counted = {}
  for name, at in pairs(OF_JOBS) do
    counted[name] = share.stored[at]
    findings.compare(call, tally.scope(share), counted, { name })
    share.stored[at] = counted[name]
  end
end

---@type Phase
function phases.tenants(call, cursor)
  local names, last = pages.names(keys.tenants(call), cursor, call.cell.census.step or STEP)
  local failures = 0
  for i, name in ipairs(names) do
    if #call.shares >= MAX_SHARES or failures >= MAX_FAILURES then
      return names[i - 1]
    end
    failures = failures + census_failures.check_tenant(call, name)
    for _, share in ipairs(shares.of(call, tenants.get(call, name) or { pools = {} })) do
      findings.compare(call, tally.scope(share), share, SHARE_COUNTERS)
      share.counted_cost = share.cost
      if share.notes then
        share.notes.used = findings.compare_used(call, tally.scope(share), share.notes.used, share.pool.capacity)
      end
      check_lanes(call, share)
      if not call.cell.upgrade then
        check_account(call, share)
      end
      share.is_active = share.is_active and redis.call('ZSCORE', keys.active(call, share.pool.name), name) ~= false
    end
  end
  return last
end

---@param call Call
---@param pool Pool
local function check_pool(call, pool)
  local scope, subject = 'pool/' .. pool.name, 'pool ' .. pool.name
  findings.compare(call, scope, pool.counts, jobs.STATES)
  findings.compare(call, scope, pool, { 'kept_bytes', 'failed_bytes', 'preemptible' })
  pool.used = findings.compare_used(call, scope, pool.used, pool.capacity) or tables.NONE
  census_workers.check_sums(call, pool)

  local unlined = -(pool.sorted or 0) - tally.get(call, scope, 'needed')
  for state in pairs(jobs.FINAL) do
    unlined = unlined + tally.get(call, scope, state)
  end
  for _, line in ipairs(kept_lines.NAMES) do
    unlined = unlined - redis.call('LLEN', keys.kept(call, pool.name, line))
  end
  if unlined > 0 and findings.report(call, subject, 'has finished jobs that would never be removed') then
    restore(call, scope)
  end
end

--- One pool a step, or several steps for a pool whose workers offer very many tasks.
---@type Phase
function phases.pools(call, cursor)
  local name = cursor and cursor.offers and cursor.name or pages.names(keys.pools(call), cursor and cursor.name, 1)[1]
  if not name then
    return nil
  elseif cursor and cursor.offers and not pools.exists(call, name) then
    return { name = name }
  end
  local pool = pools.open(call, name)
  if not (cursor and cursor.offers) then
    check_pool(call, pool)
  end
  return { name = name, offers = census_workers.check_offers(call, pool, cursor and cursor.offers) }
end

---@type Phase
function phases.plans(call, cursor)
  local names, last = pages.names(keys.plans(call), cursor, STEP)
  for _, name in ipairs(names) do
    findings.compare(call, 'plan/' .. name, plans.open(call, name), { 'cost' })
  end
  if not last then
    findings.compare(call, 'cell', call.cell, { 'cost' })
  end
  return last
end

---@type Phase
function phases.batches(call, cursor)
  local from = cursor and '(' .. cursor or '-inf'
  local found = redis.call('ZRANGE', keys.batches(call), from, '+inf', 'BYSCORE', 'LIMIT', '0', 4 * STEP, 'WITHSCORES')
  for i = 1, #found, 2 do
    local batch = batches.get(call, found[i])
    if batch and not (batch.finished_ms or batch.is_arriving) then
      findings.compare(
        call,
        'batch/' .. batch.id,
        batches.save(call, batch).counts,
        { 'scheduled', 'queued', 'running' }
      )
    end
  end
  return found[#found]
end

--- Lists the records that have been set aside. Upkeep leaves them for a person to see.
---@type Phase
function phases.damage(call, cursor)
  local key = keys.damaged(call)
  local found = not call.cell.census.own and redis.call('HSCAN', key, cursor or '0', 'COUNT', STEP) or { '0', {} }
  for i = 1, #found[2], 2 do
    local name = found[2][i]
    local id, aside = name:match('^job:(.*)$'), keys.aside(call, name)
    local loss = id and 'The job is lost: submit it again if it is still wanted'
      or 'What it held is rebuilt as far as it can be'
    local problem = '%s, and was moved to `%s`. %s. `evenhand doctor --repair` deletes that copy and ends the alert'
    if findings.report(call, 'record ' .. name, problem:format(found[2][i + 1], aside, loss)) then
      writes.append(call, 'HDEL', key, name)
      writes.set(call, aside, false)
      for _, part in ipairs(id and { 'payload', 'result', 'log', 'attempts', 'checkpoint', 'steps' } or {}) do
        writes.set(call, keys[part](call, id), false)
      end
    end
  end
  return found[1] ~= '0' and found[1] or nil
end

return phases
