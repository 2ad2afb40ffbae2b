-- A job as it is stored: a hash. `state`, `tenant`, `task`, `meta`, `idem` (its idempotency key), `traceparent`
-- and its latest attempt's `version` are text.
-- `core` holds the state again and the numbers that change with it, and `options` and `trail` are MessagePack.
-- One value over 64 bytes doubles what Redis needs for a small hash, so a longer payload or result has a
-- key of its own.
local Options = require('state.options')
local tables = require('store.tables')

local job_layout = {}

local NONE, known_options = tables.NONE, Options.known
local struct_pack, struct_unpack = struct.pack, struct.unpack

job_layout.MAX_INLINE_BYTES = 64

---@alias Measured {cpu_ms?: integer, peak_resident_bytes?: integer, peak_memory_bytes?: integer}

---@class Trail what has happened to a job, beyond waiting and succeeding once
---@field ended? integer how many of its attempts have ended without finishing it
---@field sizes? integer[] those of the latest, which are in its history
---@field failed_on? string the worker of the last, unless that handed it back
---@field failures? integer
---@field lost? integer
---@field wait? 'delay'|'backoff'|'stage'|'spilled'|'rate_limited'|'gang'|'round'|'throttled'|'children'|'sleep'
---@field suspect? true it has lost two leases, so a worker runs one such job at most
---@field parked? 'worker'|'gang'|true what it waits for outside any lane; `true` is a worker, under format 1
---@field unwanted? true its resources are left out of its share's demand
---@field stop? 'cancel'|'deadline'|'quarantine'|'drain'|'preempt'|'gang'|'beaten' why its attempt was told to stop
---@field stop_ms? integer
---@field error? JobError
---@field group? string the group of failures that it is in
---@field is_dismissed? true it has failed, and been taken out of its group
---@field progress? {fraction?: number, message?: string}
---@field notes? integer the number of the attempt's last note
---@field log_bytes? integer
---@field log_dropped? integer entries that the log has lost from its start
---@field checkpoint_bytes? integer
---@field measured? Measured
---@field avoid_ms? integer until then it is kept from the worker that it last failed on
---@field active_ms? integer when its attempt last sent a note
---@field handed_back? integer how many times it has been
---@field stuck? true
---@field fenced? true its gang has been broken up or its rival has won, so its attempt can write nothing
---@field overflow? true it is in the lane for all groups past a share's most
---@field mingled? true its batch has no lane of its own
---@field copy? string the id of its copy
---@field pin? string the worker of its last round
---@field offered? true its worker has not taken it yet
---@field accepted? true its worker is ready, and waits for those of the rest of its gang
---@field borrows? true its room counts as free at once: it is preemptible and on reserved capacity, or being preempted
---@field gpus? string[] the devices of its latest attempt
---@field spot? string the label that it is spread over, as its worker has it
---@field avoid? string the worker, or the label of the rack, on which it last failed
---@field checkpoint_ms? integer when this attempt last saved a checkpoint
---@field wasted? integer preemptions in a row of attempts that saved none
---@field reported? integer the token of the last attempt that a pull worker reported, unless that ended the job
---@field merged? integer the submissions that it has been the answer to, besides its own
---@field throttles? integer how many of its latest attempts in a row were throttled
---@field retry? string the request that last retried it
---@field children? integer how many it has added to its roster
---@field unended? integer how many of those are live; not kept up once it has succeeded
---@field awaited? integer how many it had when it last waited for them
---@field shares_key? true one of them needs the permit that it has itself
---@field is_reviving? true it has been retried, and a chore has yet to retry the children that it waited for
---@field step_bytes? integer what its record of steps takes

--- What a trail takes, by where that is.
---@alias Extent {trail: integer, attempts: integer, log?: integer, saved?: integer, group?: string}

---@class Job
---@field id string
---@field key string
---@field state string
---@field tenant string
---@field pool string
---@field task string
---@field seq integer its position among all jobs of the cell
---@field generation integer tells its current list entry from stale ones
---@field created_ms integer
---@field since_ms integer scheduled: when it is due; queued: its place in line; else its attempt's start
---@field queued_ms? integer while it runs: when it was queued, if that was not at its creation
---@field finished_ms? integer
---@field token? integer
---@field worker? string
---@field is_handed? boolean its attempt was handed off, and its worker may not have heard of it
---@field is_needed? boolean it has ended, and is kept for a job that may read its result, whatever the retention
---@field options Options
---@field trail Trail
---@field gate? Gate
---@field metadata string|false
---@field traceparent string|false
---@field version? string|false that of its latest attempt's code; absent until it is read
---@field has_new_version? boolean
---@field size integer what counts toward `max_queued_bytes`: its payload and its metadata
---@field payload_bytes integer
---@field result_bytes integer
---@field payload? string|false these three are absent until they are read
---@field result? string|false
---@field idempotency_key? string|false
---@field unwritten? 'all'|'options' what the commit must write, besides its state, its core and its trail
---@field has_new_result? boolean
---@field stored_options? Options these four are as Redis has them, where the call may have changed them
---@field stored_payload_bytes? integer
---@field stored_result_bytes? integer
---@field stored_extent? Extent
---@field packed_trail? string
---@field new_attempts? string[] what the commit must add to its history
---@field is_changed? boolean
---@field packed? string|false its core, while it is on the shelf
---@field replaces? true its key holds a record of an older format
---@field is_arriving? true it is being unpacked from another cell's parcel

--- The second part is there only once the job has a worker or has ended. Zero and the empty string stand for nil.
--- One place serves for `finished_ms` and `queued_ms`. The first byte is the number of the state, plus these.
local WAITING = '<BI6I4I6I6I3I3'
local WHOLE, WAITING_BYTES = WAITING .. 'I6dI3s', 29
local HAS_TRAIL, IS_NEEDED, IS_HANDED = 8, 16, 32

job_layout.STATES = { 'scheduled', 'queued', 'running', 'succeeded', 'failed', 'cancelled' }
local STATES, NUMBERS = job_layout.STATES, {}
for number, state in ipairs(STATES) do
  NUMBERS[state] = number
end

---@param job Job
---@return string
-- stylua: ignore
function job_layout.core(job)
  local marks = NUMBERS[job.state] + (job.trail ~= NONE and HAS_TRAIL or 0) + (job.is_handed and IS_HANDED or 0)
    + (job.is_needed and IS_NEEDED or 0)
  if job.token or job.finished_ms or job.result_bytes > 0 then
    return struct_pack(WHOLE, marks, job.seq, job.generation, job.created_ms, job.since_ms, job.size, job.payload_bytes,
      job.finished_ms or job.queued_ms or 0, job.token or 0, job.result_bytes, job.worker or '')
  end
  return struct_pack(WAITING, marks, job.seq, job.generation, job.created_ms, job.since_ms, job.size, job.payload_bytes)
end

--- The caller gives the job its trail, if this says that it has one.
---@param id string
---@param key string
---@param core string
---@param packed_options string|false
---@param text string|false its metadata
---@param tenant string
---@param task string
---@param traceparent string|false
---@return Job
---@return boolean has_trail
-- stylua: ignore
function job_layout.decode(id, key, core, packed_options, text, tenant, task, traceparent)
  local options, is_waiting = known_options[packed_options or ''], #core == WAITING_BYTES
  local marks, seq, generation, created_ms, since_ms, size, payload_bytes, finished_ms, token, result_bytes, worker =
    struct_unpack(is_waiting and WAITING or WHOLE, core)
  if is_waiting then
    finished_ms, token, result_bytes = 0, 0, 0
  end
  local state = STATES[marks % HAS_TRAIL]
  local job = {
    id = id, key = key, state = state, tenant = tenant, task = task, seq = seq,
    pool = options.pool or 'default', options = options, metadata = text, trail = NONE, generation = generation,
    created_ms = created_ms, since_ms = since_ms, size = size, payload_bytes = payload_bytes,
    result_bytes = result_bytes, finished_ms = nil, token = token > 0 and token or nil,
    worker = token > 0 and worker or nil, is_handed = marks >= IS_HANDED, traceparent = traceparent,
  }
  if finished_ms > 0 then
    job[state == 'running' and 'queued_ms' or 'finished_ms'] = finished_ms
    if marks % IS_HANDED >= IS_NEEDED then
      job.is_needed = true
    end
  end
  return job, marks % IS_NEEDED >= HAS_TRAIL
end

return job_layout
