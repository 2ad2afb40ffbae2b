-- What the cell that a tenant leaves packs next. Two walks go over its jobs in the order of their creation. The first
-- takes those that wait, and keeps up with new ones. The second takes all the rest, as they stop running.
local batches = require('state.batches')
local gated = require('cells.gated')
local index = require('books.index')
local jobs = require('state.jobs')
local keys = require('store.keys')
local pace = require('cells.pace')
local parcels = require('cells.parcels')
local shares = require('queue.shares')

local departure = {}

local STEP_JOBS = 64
--- Between its passes the second walk rests this many times the last one's length, within these bounds.
local REST_FACTOR, MIN_REST_MS, MAX_REST_MS = 2, 100, 5000
--- A batch cannot go until its jobs are made, so a tenant that submits one after another would never be done.
--- Once the walks have caught up and nothing runs, new batches wait for the first of these times,
--- and are then taken for the second.
local CLOSED_MS, OPEN_MS = 1000, 4000

---@class Leaving
---@field to string
---@field token integer
---@field since_ms integer
---@field number integer that of its last parcel
---@field sent? string the tenant's terms as that had them
---@field waiting_seq? integer how far the first walk has come
---@field all_seq? integer and the second
---@field pass_ms integer when the second's present pass began, or its next may
---@field closed_until_ms? integer until then it takes no new batch here
---@field batch? {id: string, seq?: integer} the one that is going, and how far it has
---@field behind_ms? integer since when the first walk has not caught up
---@field credit? number how many more jobs the tenant may submit, once that has lasted too long
---@field paced_until_ms? integer
---@field is_ending? true its schedules, which go last, have begun to
---@field key_cursor? string absent once every idempotency key has been looked at

--- A batch's jobs go in its own order, which is that of its stages.
---@param call Call
---@param leaving Leaving
---@param parcel Parcel
local function pack_members(call, leaving, parcel)
  local going = leaving.batch
  local found, reached, more = index.page(call, keys.jobs_of_batch(call, going.id), going.seq, STEP_JOBS)
  for _, job in ipairs(found) do
    if parcels.is_full(parcel) then
      return
    end
    parcels.add_job(call, parcel, job)
    going.seq = job.seq
  end
  going.seq = reached or going.seq
  if not more then
    local batch = batches.get(call, going.id)
    if batch then
      batches.delete(call, batch)
    end
    leaving.batch, parcel.batch_done = nil, going.id
  end
end

---@param call Call
---@param leaving Leaving
---@param parcel Parcel
---@param batch Batch
local function begin_batch(call, leaving, parcel, batch)
  local root = batch.family and jobs.get(call, batch.id)
  parcels.add_batch(call, parcel, batch)
  if root then
    parcels.add_job(call, parcel, root)
  end
  leaving.batch = { id = batch.id }
  pack_members(call, leaving, parcel)
end

--- Takes one walk on a step.
---@param call Call
---@param tenant Tenant
---@param parcel Parcel
---@param cursor 'waiting_seq'|'all_seq'
---@return boolean more
local function walk(call, tenant, parcel, cursor)
  local leaving = tenant.leaving
  local found, reached, more = index.page(call, keys.jobs_of_tenant(call, tenant.name), leaving[cursor], STEP_JOBS)
  for _, job in ipairs(found) do
    local batch = job.options.batch and batches.get(call, job.options.batch)
    local may_go = job.state ~= 'running'
      and not job.options.copy_of
      and (cursor == 'all_seq' or not jobs.FINAL[job.state])
    if parcels.is_full(parcel) then
      return true
    elseif may_go and batch and parcels.is_at_rest(batch) then
      begin_batch(call, leaving, parcel, batch)
      return true
    elseif may_go and not (batch or gated.must_stay(call, job)) then
      parcels.add_job(call, parcel, job)
    end
    leaving[cursor] = job.seq
  end
  leaving[cursor] = math.max(reached or 0, leaving[cursor] or 0)
  return more
end

---@param call Call
---@param tenant Tenant
---@return boolean
local function has_jobs(call, tenant)
  for _, share in ipairs(shares.of(call, tenant)) do
    for _, state in ipairs(jobs.STATES) do
      if share[state] > 0 then
        return true
      end
    end
  end
  return tenant.reserved ~= nil or tenant.leaving.batch ~= nil
end

--- Retention may take the last job of a batch that is being retried. Upkeep then still has that batch to end.
---@param call Call
---@param tenant string
---@return boolean
local function has_revival(call, tenant)
  for _, id in ipairs(redis.call('ZRANGE', keys.batches_of_tenant(call, tenant), '0', STEP_JOBS - 1)) do
    if (batches.get(call, id) or {}).revival then
      return true
    end
  end
  return false
end

--- Holds new batches off for a moment, if it is time to.
---@param call Call
---@param tenant Tenant
local function close(call, tenant)
  local leaving = tenant.leaving
  if call.now < (leaving.closed_until_ms or leaving.since_ms) + OPEN_MS then
    return
  end
  for _, share in ipairs(shares.of(call, tenant)) do
    if share.running > 0 then
      return
    end
  end
  leaving.closed_until_ms = call.now + CLOSED_MS
end

--- Fills a parcel, and marks it as the last if it leaves nothing here.
---@param call Call
---@param tenant Tenant
---@param parcel Parcel
---@return boolean more whether another step at once would have something to do
function departure.pack(call, tenant, parcel)
  local leaving, more, is_behind = tenant.leaving, true, true
  if leaving.batch then
    pack_members(call, leaving, parcel)
  elseif not walk(call, tenant, parcel, 'waiting_seq') then
    more, is_behind = call.now >= leaving.pass_ms, false
    leaving.pass_ms = more and not leaving.all_seq and call.now or leaving.pass_ms
    if more and not walk(call, tenant, parcel, 'all_seq') then
      local rest_ms = math.min(MAX_REST_MS, math.max(MIN_REST_MS, REST_FACTOR * (call.now - leaving.pass_ms)))
      leaving.all_seq, leaving.pass_ms = nil, call.now + rest_ms
      close(call, tenant)
    end
  end
  pace.note_step(call, leaving, is_behind, #parcel.jobs)
  gated.pack(call, parcel, tenant.name)
  leaving.key_cursor = leaving.key_cursor and parcels.add_orphans(call, parcel, tenant.name, leaving.key_cursor)
  local has_webhooks = parcels.add_webhooks(call, parcel, tenant.name)
  if not (has_webhooks or leaving.key_cursor or has_jobs(call, tenant) or has_revival(call, tenant.name)) then
    leaving.is_ending = true
    parcel.is_last = not parcels.add_schedules(call, parcel, tenant.name) or nil
  end
  return more or leaving.key_cursor ~= nil
end

return departure
