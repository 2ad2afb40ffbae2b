-- A job as it is stored: one string, so that a whole turn's jobs are read and written at once.
local layout = {}

--- Stands for absent options or an absent trail. Never written to.
local NONE = {}
layout.NONE = NONE

---@class Options what was asked for, where it differs from the defaults
---@field priority? string
---@field run_at? integer
---@field delay_ms? integer
---@field deadline? integer
---@field timeout_ms? integer
---@field stall_timeout_ms? integer
---@field max_attempts? integer
---@field backoff_ms? integer
---@field max_lost? integer
---@field cost? integer
---@field metadata? table<string, string>
---@field resources? table<string, number>
---@field slots? integer
---@field require? table<string, string>
---@field prefer? table<string, string>
---@field spread? string
---@field preemptible? true
---@field gang? integer the size of its gang
---@field parts? integer how many its split stage has
---@field rank? integer its place among either, from 0
---@field runtime_hint_ms? integer
---@field speculate? true
---@field copy_of? string the straggler that it is a second attempt at
---@field for_batch? string that one's batch
---@field idempotency_key? string
---@field batch? string
---@field stage? integer
---@field parent? string
---@field root? string the job at the top of a family that is in no submitted batch

---@alias Measured {cpu_ms?: integer, peak_resident_bytes?: integer, peak_memory_bytes?: integer}

---@class Trail what has happened to a job off the plain path
---@field attempts? table[] the most recent ended attempts that did not succeed
---@field ended? integer how many such attempts there were
---@field failures? integer
---@field lost? integer
---@field wait? 'delay'|'backoff'|'stage'|'spilled'|'gang'|'round' why the job is scheduled
---@field suspect? true it has lost two leases, so a worker runs one such job at most
---@field parked? true it is queued outside any lane, until a worker could run it
---@field stop? 'cancel'|'deadline'|'quarantine'|'drain'|'preempt'|'gang'|'beaten' why its attempt was told to stop
---@field stop_ms? integer
---@field error? {code: string, message: string}
---@field progress? {fraction?: number, message?: string}
---@field notes? integer the number of the attempt's last note
---@field log_bytes? integer
---@field log_dropped? integer entries that the log has lost from its start
---@field checkpoint_bytes? integer
---@field payload_bytes? integer
---@field result_bytes? integer
---@field measured? Measured
---@field avoid_ms? integer until then it is kept from the worker that it last failed on
---@field active_ms? integer when its attempt last sent a note
---@field queued_ms? integer when its attempt was queued, if that was not at its creation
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
---@field retry? string the request that last retried it

---@class Job
---@field id string
---@field state string
---@field tenant string
---@field pool string
---@field task string
---@field seq integer its position among all jobs of the cell
---@field generation integer tells its current list entry from stale ones
---@field created_ms integer
---@field since_ms integer scheduled: when it is due; queued: its place in line; else its attempt's start
---@field finished_ms? integer
---@field token? integer
---@field worker? string
---@field payload string empty if it has a key of its own
---@field result? string absent if it has a key of its own
---@field options Options
---@field trail Trail
---@field demand? Amounts worked out for this call
---@field is_arriving? true it is being unpacked from another cell's parcel

--- `struct` makes one string of a record, where `cmsgpack` would make one for each field. Zero and
--- the empty string stand for nil. The record's tail, if it has one, is the options and the trail as
--- MessagePack.
local LAYOUT = '<sssssI6I4I6I6I6dI2c0I2c0'
--- The same in two parts: the five strings, and the rest. `WHOLE` takes a head and a tail as they are.
layout.HEAD, layout.BODY, layout.WHOLE = 'sssss', '<I6I4I6I6I6dI2c0I2c0', '<c0I6I4I6I6I6dI2c0I2c0c0'
local struct_pack, struct_unpack = struct.pack, struct.unpack

---@param id string
---@param packed string
---@return Job
-- stylua: ignore
function layout.decode(id, packed)
  local state, tenant, pool, task, worker, seq, generation, created_ms, since_ms, finished_ms, token, payload, result,
    rest = struct_unpack(LAYOUT, packed)
  local options, trail
  if rest <= #packed then
    options, trail = cmsgpack.unpack(packed:sub(rest))
  end
  return {
    id = id, state = state, options = options or NONE, trail = trail or NONE, tenant = tenant, pool = pool, task = task,
    generation = generation, since_ms = since_ms, payload = payload, token = token > 0 and token or nil,
    worker = token > 0 and worker or nil, finished_ms = finished_ms > 0 and finished_ms or nil,
    result = result ~= '' and result or nil, seq = seq, created_ms = created_ms,
  }
end

---@param options Options
---@param trail Trail
---@return string
function layout.tail(options, trail)
  if options == NONE and trail == NONE then
    return ''
  end
  return cmsgpack.pack(options ~= NONE and options or nil, trail ~= NONE and trail or nil)
end

---@param job Job
---@return string
function layout.encode(job)
  local payload, result = job.payload, job.result or ''
  -- stylua: ignore
  local packed = struct_pack(LAYOUT, job.state, job.tenant, job.pool, job.task, job.worker or '', job.seq,
    job.generation, job.created_ms, job.since_ms, job.finished_ms or 0, job.token or 0,
    #payload, payload, #result, result)
  return packed .. layout.tail(job.options, job.trail)
end

---@param packed string
---@return string
function layout.tenant(packed)
  local _, tenant = struct_unpack('ss', packed)
  return tenant
end

return layout
