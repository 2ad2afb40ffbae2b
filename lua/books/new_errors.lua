-- Kinds of error that a task has never had, and that come from a version which is new to its pool.
local Ledger = require('store.ledger')
local error_kinds = require('books.error_kinds')
local jobs = require('state.jobs')
local keys = require('store.keys')
local records = require('store.records')

local new_errors = {}

local DAY_MS = 24 * 60 * 60 * 1000
--- A version is new for a day, an error for an hour, and a kind is remembered for a month.
local NEW_VERSION_MS, NEW_ERROR_MS, REMEMBERED_DAYS = DAY_MS, 60 * 60 * 1000, 30
local MAX_VERSIONS, MAX_LISTED, MAX_OF_TASK = 16, 20, 3
--- A task whose messages keep differing fills its room for narrow kinds. Only a broad one is new to it then.
local MAX_NARROW, MAX_KINDS = 128, 256
--- Beside a task's kinds, the day on which the old ones were last forgotten.
local SWEPT = 'swept'

---@alias NewError {failure: string, pool: string, task: string, version: string, at: integer}

--- When a pool first had a worker of a version.
---@param call Call
---@param pool string
---@param version string
---@return integer|nil
local function first_seen_ms(call, pool, version)
  for _, seen in ipairs(records.get(call, keys.versions(call, pool)) or {}) do
    if seen.version == version then
      return seen.at_ms
    end
  end
end

--- Notes the version of a worker that joins. A pool's first has nothing to be compared with, so it is never new.
---@param call Call
---@param worker Worker
function new_errors.arrive(call, worker)
  local key, version = keys.versions(call, worker.pool), worker.version or ''
  if not first_seen_ms(call, worker.pool, version) then
    local seen = records.save(call, key, records.get(call, key) or {})
    seen[#seen + 1] = { version = version, at_ms = seen[1] and call.now or 0 }
    if #seen > MAX_VERSIONS then
      table.remove(seen, 1)
    end
  end
end

--- Those of the last hour, oldest first.
---@param call Call
---@return NewError[]
function new_errors.list(call)
  local fresh = {}
  for _, entry in ipairs(records.get(call, keys.new_errors(call)) or {}) do
    fresh[#fresh + 1] = call.now - entry.at < NEW_ERROR_MS and entry or nil
  end
  return fresh
end

--- This reads every kind, so it is done once a day.
---@param known Ledger
---@param today integer
local function forget_old(known, today)
  if (known:get(SWEPT) or {})[1] ~= today then
    known:put(SWEPT, { today })
    for id, seen in pairs(known:all()) do
      if today - seen[1] > REMEMBERED_DAYS then
        known:put(id, false)
      end
    end
  end
end

---@param known Ledger
---@param id string
---@param today integer
---@param most integer
---@return boolean is_new
local function remember(known, id, today, most)
  local day = (known:get(id) or {})[1]
  if not day and known:count() >= most then
    forget_old(known, today)
  end
  local has_room = day or known:count() < most
  if has_room and day ~= today then
    known:put(id, { today })
  end
  return has_room and not day
end

--- Takes in the error of an attempt that has failed.
---@param call Call
---@param job Job
---@param failure JobError
function new_errors.note(call, job, failure)
  local known, today = Ledger.open(call, keys.error_kinds(call, job.task)), math.floor(call.now / DAY_MS)
  local narrow, broad = error_kinds.ids(job.task, failure)
  local is_new = remember(known, narrow, today, MAX_NARROW)
  local version = (remember(known, broad, today, MAX_KINDS) or is_new) and jobs.version(job)
  if not version or call.now - (first_seen_ms(call, job.pool, version) or 0) >= NEW_VERSION_MS then
    return
  end
  local list, alike = new_errors.list(call), 0
  for _, entry in ipairs(list) do
    alike = alike + (entry.task == job.task and entry.version == version and 1 or 0)
  end
  if alike < MAX_OF_TASK and #list < MAX_LISTED then
    list[#list + 1] = { failure = narrow, pool = job.pool, task = job.task, version = version, at = call.now }
    records.save(call, keys.new_errors(call), list)
  end
end

return new_errors
