-- A share as it is stored.
local lane_layout = require('state.lane_layout')
local parts = require('store.parts')

local share_layout = {}

---@class ShareNotes what few shares need
---@field wake_ms? integer when its start rate lets it run again
---@field floor? integer what it adds to the pool's `floors`
---@field unlent? integer what it adds to the pool's `unlent`
---@field lent? integer what it adds to the pool's `lent`
---@field used? Amounts what its running jobs hold beyond one slot each
---@field wanted? Amounts the same of its queued jobs
---@field runnable? Amounts the part of that which it adds to the pool's `wanted`
---@field idle? number the slots that a reservation keeps idle for it
---@field spread? table<string, integer> its running jobs, by the label that they are spread over
---@field batched? integer its running jobs whose batches have lanes of their own
---@field imagined? Imagined
---@field patience? Patience
---@field trials? table<string, Trial> by task
---@field streak? {count: integer, since_ms: integer} its current run of failures

---@class Share
---@field pool Pool
---@field tenant string
---@field key string
---@field terms string the tenant's own settings and hold, packed
---@field policy Policy
---@field standing 'idle'|'held'|'limit'|'rate'|'ready'
---@field newcomer boolean it has started nothing since it was last idle
---@field clock number
---@field weight number the weight that its clock last ran at
---@field epoch integer
---@field contended integer the pool's contended time when it was last charged
---@field pool_clock number the pool's clock then
---@field at_ms integer
---@field score? number its score in the ready sets
---@field scheduled integer
---@field queued integer
---@field gated integer those of them that wait for a key or a quota
---@field running integer
---@field succeeded integer
---@field failed integer
---@field cancelled integer
---@field bytes integer the payloads and metadata of its waiting jobs
---@field cost integer the cost of its live jobs
---@field counted_cost integer the part of `cost` that its plan and the cell have counted
---@field task string that of its last attempt to end
---@field runtime_ms number that task's mean runtime, or -1
---@field task_ms integer these four are its usage today
---@field task_starts integer
---@field task_succeeded integer
---@field task_failed integer
---@field other_tasks Lazy the same five for each of a few others
---@field blocked integer what it adds to the pool's `blocked`
---@field is_sole boolean its tenant is known to have no other share, and nothing reserved
---@field is_active boolean it is among those that the survey visits
---@field used_ms number its slot time since the last survey
---@field waited_ms number the time since then during which it could have used more
---@field won_ms number its slot time while it could
---@field starved_ms number for how long it could have, and has held nothing
---@field wide integer its slots beyond one for each running job
---@field bonus number what it counts as holding beyond one slot for each
---@field short? string a resource of which it has less than its floor
---@field picked integer jobs chosen in this turn and not started yet
---@field stored number[] its part of its tenant's account of bytes
---@field usage any[]
---@field closed_rows? any[][] usage rows that this call has moved to the history
---@field notes ShareNotes|false
---@field lanes Lane[]
---@field claimants? table<string, Claimant> its batches, once this call has had to order them
---@field deleted? true
---@field packed string|false

--- Then come its lanes and its usage row: the last two fields count the row's values and the lanes'
--- bytes. An infinite score stands for none.
local LAYOUT = '<I4I4c0I4c0I4c0sBddI4dddd' .. string.rep('i4', 8) .. 'ddsddddd' .. string.rep('d', 14) .. 'I4I4I4BI4'
local struct_pack, struct_unpack, NO_SCORE, TAG = struct.pack, struct.unpack, math.huge, parts.TAG

--- A usage row, and a whole share, by the row's length. Packing a share in parts would copy and hash it twice.
local ROW_LAYOUTS, WHOLE_LAYOUTS = {}, {}
for length = 2, 64 do
  ROW_LAYOUTS[length] = '<I4s' .. string.rep('d', length - 2)
  WHOLE_LAYOUTS[length] = LAYOUT .. 'c0' .. ROW_LAYOUTS[length]
end

-- stylua: ignore
share_layout.BLANK = struct_pack(WHOLE_LAYOUTS[2], TAG, 0, '', 0, '', 0, '', 'idle', 1, 0, 1, 0, 0, 0, 0, NO_SCORE,
  0, 0, 0, 0, 0, 0, 0, 0, 0, 0, '', -1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
  0, 0, 0, 0, 2, 0, '', 0, '')

---@param pool Pool
---@param tenant string
---@param key string
---@param packed string
---@return Share
-- stylua: ignore
function share_layout.decode(pool, tenant, key, packed)
  local _, terms, notes, other_tasks, standing, flags, clock, weight, epoch, contended, pool_clock, at_ms, score,
    scheduled, queued, running, succeeded, failed, cancelled, blocked, gated, bytes, cost, task, runtime_ms, used_ms,
    waited_ms, won_ms, starved_ms, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, s12, s13, task_ms, task_starts,
    task_succeeded, task_failed, counters, lane_bytes, at = struct_unpack(LAYOUT, packed)
  local row = { struct_unpack(ROW_LAYOUTS[counters], packed, at + lane_bytes) }
  row[counters + 1] = nil
  return {
    pool = pool, tenant = tenant, terms = terms, policy = false, standing = standing, newcomer = flags % 2 == 1,
    clock = clock, weight = weight, epoch = epoch, contended = contended, pool_clock = pool_clock, at_ms = at_ms,
    score = score < NO_SCORE and score or nil, scheduled = scheduled, queued = queued, running = running,
    succeeded = succeeded, failed = failed, cancelled = cancelled, bytes = bytes, cost = cost, counted_cost = cost,
    wide = 0, bonus = 0, key = key, picked = 0, usage = row, notes = notes ~= '' and cmsgpack.unpack(notes),
    lanes = lane_layout.decode(packed, at, at + lane_bytes), task = task, runtime_ms = runtime_ms, blocked = blocked,
    other_tasks = parts.lazy(other_tasks), packed = false, gated = gated,
    stored = { s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, s12, s13 },
    is_active = flags % 4 >= 2, is_sole = flags >= 4, used_ms = used_ms,
    task_ms = task_ms, task_starts = task_starts, task_succeeded = task_succeeded, task_failed = task_failed,
    waited_ms = waited_ms, won_ms = won_ms, starved_ms = starved_ms,
  }
end

---@param share Share
---@return string
-- stylua: ignore
function share_layout.encode(share)
  local terms, row, packed_lanes = share.terms, share.usage, lane_layout.encode(share.lanes)
  local flags = (share.newcomer and 1 or 0) + (share.is_active and 2 or 0) + (share.is_sole and 4 or 0)
  local notes, other_tasks = share.notes and parts.pack(share.notes) or '', parts.close(share.other_tasks)
  local s = share.stored
  share.wide, share.bonus, share.notes = 0, 0, notes ~= '' and share.notes
  if share.short or share.claimants or share.closed_rows then
    share.short, share.claimants, share.closed_rows = nil, nil, nil
  end
  return struct_pack(WHOLE_LAYOUTS[#row], TAG, #terms, terms, #notes, notes, #other_tasks, other_tasks,
    share.standing, flags, share.clock, share.weight, share.epoch, share.contended, share.pool_clock, share.at_ms,
    share.score or NO_SCORE, share.scheduled, share.queued, share.running, share.succeeded, share.failed,
    share.cancelled, share.blocked, share.gated, share.bytes, share.cost, share.task, share.runtime_ms, share.used_ms,
    share.waited_ms, share.won_ms, share.starved_ms, s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9], s[10], s[11],
    s[12], s[13], share.task_ms, share.task_starts, share.task_succeeded, share.task_failed, #row, #packed_lanes,
    packed_lanes, unpack(row))
end

return share_layout
