-- One call's view of a cell: the time, the records read so far, and the writes to come.
local cell_layout = require('state.cell_layout')
local clock = require('store.clock')
local keys = require('store.keys')
local recent = require('store.recent')
local refusal = require('store.refusal')
local tables = require('store.tables')
local writes = require('store.writes')

local Call = {}

local NONE = tables.NONE

-- Left to itself, Lua's collector rests, and then does a whole cycle's work within a call or two. This spreads
-- the work out. That costs some megabytes, and holds for every function on the server.
collectgarbage('setpause', 150)
collectgarbage('setstepmul', 80)

local shelf = recent.shelf(16)

local MAX_LOAD = 192

--- The data format that this code reads and writes.
Call.FORMAT = 2
local FORMAT_TEXT = tostring(Call.FORMAT)

---@class Call: Pending
---@field prefix string
---@field listeners Listeners
---@field now integer milliseconds
---@field now_us integer
---@field cell Cell
---@field is_new boolean whether the cell has never been written
---@field is_older? boolean the cell has an older format, and only the upgrade may go on
---@field records table<string, table|false>
---@field changed table<string, true> the keys of those that it has changed
---@field jobs table<string, Job|false> false for one that is gone
---@field changed_jobs Job[]
---@field pools table<string, Pool> those that are open
---@field peeked table<string, Pool|false> those that have only been read
---@field pool_page? string[] the pools that this step of upkeep attends to
---@field shares Share[]
---@field workers table<string, Worker|false>
---@field changed_workers table<string, Worker>
---@field plans table<string, Plan|false>
---@field policies table<string, Policy> by terms
---@field buckets table<string, Buckets> by tenant
---@field events any[]
---@field attached? (string|false)[] from 2 on: texts that go with the reply, outside its MessagePack
---@field new_keys table<string, table<string, string>> idempotency keys stored in this call, by tenant
---@field new_chunks Chunk[]
---@field thinned_chunks table<integer, Chunk>
---@field last_chunk? Chunk
---@field woken table<string, true> the workers that have been told of offers
---@field task_sets table<string, table<string, string>> by digest
---@field moved_members? table one job of each gang or split stage that has had a member move; also by its key
---@field advanced? Batch[] those that have passed a barrier
---@field tallies table<string, integer> changes to a running census
---@field started_chores table<string, true>
---@field is_discarded? boolean the command has nothing to commit
---@field passed_by? string the worker that has left a retry to another
---@field passed_until_ms? integer when it may take that job after all
---@field compared_peers? true
---@field seed? string the random part of ids minted in this call
---@field minted? integer
---@field unchecked? string the entry of the inbox whose payload the caller is to check
---@field load integer how much it has read or set going: one for each job, and one for each KiB that a job brought
---@field damaged table<string, true> the keys of records that it could not decode
---@field ranges table<string, table<string, Range>> by key and stem
---@field ledgers table<string, Ledger> by key
---@field supplies table<string, Supply>
---@field stakes table<string, table<string, Stake>> by tenant and quota
---@field unsettled_keys table the keys whose lines are to be looked at, each after its tenant: in order, and as a set
---@field unsettled_supplies table the same of supplies
---@field wakeful? Job[] parents whose last live child has ended
---@field has_unsettled? boolean
---@field claimed? table[] the schedules whose ticks the caller is to work out
---@field let_through integer the jobs that it has let through gates
---@field rationed integer the steps that it has taken for quotas that are short
---@field clearances table<string, number> by key, from the parcel that it unpacks
---@field busy_keys table<string, boolean> whether each has a job running, of the tenant that it packs
---@field charges table<string, number[]> what it has added to tenants' accounts, by kind

--- What few calls write to. `tables.own` gives a call one of its own.
local SELDOM = {
  __index = {
    records = NONE,
    changed = NONE,
    peeked = NONE,
    thinned_chunks = NONE,
    woken = NONE,
    task_sets = NONE,
    tallies = NONE,
    started_chores = NONE,
    damaged = NONE,
    charges = NONE,
    last_writes = NONE,
    ranges = NONE,
    ledgers = NONE,
    supplies = NONE,
    stakes = NONE,
    unsettled_keys = NONE,
    unsettled_supplies = NONE,
    clearances = NONE,
    busy_keys = NONE,
    let_through = 0,
    rationed = 0,
  },
}

---@param tag string a cell's hash tag, such as `{evenhand:main}`
---@param listeners Listeners
---@return Call
function Call.begin(tag, listeners)
  local names = keys.of_cell[tag]
  -- The tag names no key, so a Cluster node that has only part of the slot refuses this read.
  local stored = redis.call('MGET', names.format, names.cell, tag)
  local format = stored[1]
  local is_older = format and format ~= FORMAT_TEXT
  if is_older and (tonumber(format) or math.huge) > Call.FORMAT then
    local problem = 'the store has data format %s and this program knows formats up to %d; upgrade the program'
    refusal.raise('newer_data', problem:format(refusal.quote(format), Call.FORMAT))
  end
  local now_us, packed = clock.now_us(names), stored[2]
  local cell = packed and recent.take(shelf, names.cell, packed) or cell_layout.decode(packed, listeners)
  -- The nils make room, since growing a table costs more than filling it.
  -- stylua: ignore
  return setmetatable({
    prefix = names.prefix, keys = names, listeners = listeners, now_us = now_us, now = (now_us - now_us % 1000) / 1000,
    cell = cell, is_new = not format, is_older = is_older, is_discarded = false, load = 0,
    jobs = {}, changed_jobs = { nil }, pools = {}, shares = { nil }, workers = {}, changed_workers = {}, plans = {},
    policies = {}, buckets = NONE, new_keys = NONE, new_chunks = NONE, values = NONE, lists = NONE,
    scores = { a = nil, b = nil, c = nil, d = nil },
    events = { nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil },
    commands = { nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil },
    strings = { 'MSET', nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil },
  }, SELDOM)
end

--- Whether a loop over jobs should stop, and leave the rest to another call.
---@param call Call
---@return boolean
function Call.is_spent(call)
  return call.load >= MAX_LOAD
end

--- The next lease token. The time keeps tokens growing after a failover or a restore has lost writes.
---@param call Call
---@return integer
function Call.next_token(call)
  local cell, now_us = call.cell, call.now_us
  local token = cell.token < now_us and now_us or cell.token + 1
  cell.token = token
  return token
end

--- A version 7 UUID for a job whose producer sent none. A call may mint up to 4,096.
--- Its last four digits are those of every id in this cell.
---@param call Call
---@return string
function Call.mint_id(call)
  if not call.seed then
    local hash = redis.sha1hex(call.prefix .. string.format('%d', Call.next_token(call)))
    call.seed = '-8' .. hash:sub(1, 3) .. '-' .. hash:sub(4, 11) .. redis.sha1hex(call.prefix):sub(1, 4)
  end
  call.minted = (call.minted or 0) + 1
  return string.format('%08x-%04x-7%03x', math.floor(call.now / 65536), call.now % 65536, call.minted - 1) .. call.seed
end

---@param call Call
function Call.commit(call)
  if call.is_new or call.is_older then
    writes.put(call, call.keys.format, FORMAT_TEXT)
  end
  writes.put(call, call.keys.cell, recent.keep(shelf, call.keys.cell, call.cell, cell_layout.encode(call.cell)))
end

return Call
