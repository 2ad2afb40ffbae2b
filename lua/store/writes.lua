-- Writes wait here until the call commits. Redis does not roll back, so this is what makes a
-- refusal or an error leave nothing half done. It also merges writes into few commands.
-- A read made later in the same call does not see them.
local writes = {}

--- Most arguments for one command; `unpack` fails near 8,000. Even, to keep pairs together.
local MAX_ARGS = 2000

--- Redis keeps a small sorted set as a flat list, where an update costs four times as much.
--- A member this long, added and removed, turns it into a skip list for good.
local LONG_MEMBER = string.rep('/', 65)
local SKIP_LIST_FROM_ARGS = 32

---@class Writes
---@field values table<string, string|false>
---@field scores table<string, table<string, number|string|false>>
---@field score_lists table<string, any[][]>
---@field appends table<string, table<string, string[]>>
---@field commands any[][]

---@return Writes
function writes.new()
  return { values = {}, scores = {}, score_lists = {}, appends = {}, commands = {} }
end

--- Sets a string key, or with `false` deletes a key of any type.
---@param call Call
---@param key string
---@param value string|false
function writes.set(call, key, value)
  call.writes.values[key] = value
end

--- Scores a member of a sorted set, or with `false` removes it. The last word stands.
---@param call Call
---@param key string
---@param member string
---@param score number|string|false
function writes.score(call, key, member, score)
  local members = call.writes.scores[key]
  if members then
    members[member] = score
  else
    call.writes.scores[key] = { [member] = score }
  end
end

--- The scores so far that `score` has been given for a sorted set, for a caller that adds many.
---@param call Call
---@param key string
---@return table<string, number|string|false>
function writes.members_of(call, key)
  local scores = call.writes.scores
  scores[key] = scores[key] or {}
  return scores[key]
end

--- For a caller that has many members, none of which it also gives to `score`: the arguments so far
--- of a sorted set's ZADD and of its ZREM.
---@param call Call
---@param key string
---@return (string|number)[] added
---@return string[] removed
function writes.scores_of(call, key)
  local scores, lists = call.writes.scores, call.writes.score_lists
  scores[key], lists[key] = scores[key] or {}, lists[key] or { {}, {} }
  return lists[key][1], lists[key][2]
end

--- The arguments so far of a command that takes many, such as RPUSH or XDEL.
---@param call Call
---@param command string
---@param key string
---@return string[]
function writes.list_of(call, command, key)
  local appends = call.writes.appends
  local lists = appends[command] or {}
  appends[command], lists[key] = lists, lists[key] or {}
  return lists[key]
end

--- Adds one argument to such a command.
---@param call Call
---@param command string
---@param key string
---@param value string
function writes.append(call, command, key, value)
  local list = writes.list_of(call, command, key)
  list[#list + 1] = value
end

--- Any other command. These run in the order given, before the merged writes.
---@param call Call
---@param ... string|number
function writes.command(call, ...)
  local commands = call.writes.commands
  commands[#commands + 1] = { ... }
end

--- Runs a command now, in as many parts as its arguments need.
---@param command string
---@param key? string
---@param args any[]
function writes.spread(command, key, args)
  local count = #args
  for from = 1, count, MAX_ARGS do
    local to = math.min(count, from + MAX_ARGS - 1)
    if key then
      redis.call(command, key, unpack(args, from, to))
    else
      redis.call(command, unpack(args, from, to))
    end
  end
end

---@param key string
---@param members table<string, number|string|false>
---@param lists? any[][]
local function flush_scores(key, members, lists)
  local added, removed = lists and lists[1] or {}, lists and lists[2] or {}
  local a, r = #added, #removed
  for member, score in pairs(members) do
    if score then
      added[a + 1], added[a + 2], a = score, member, a + 2
    else
      removed[r + 1], r = member, r + 1
    end
  end
  if a >= SKIP_LIST_FROM_ARGS then
    redis.call('ZADD', key, '0', LONG_MEMBER)
    removed[r + 1] = LONG_MEMBER
  end
  writes.spread('ZADD', key, added)
  writes.spread('ZREM', key, removed)
end

---@param call Call
---@param but_values? boolean leave strings and deletions for the next flush, which then makes them in one command
function writes.flush(call, but_values)
  local pending = call.writes
  for _, command in ipairs(pending.commands) do
    redis.call(unpack(command))
  end
  for command, lists in pairs(pending.appends) do
    for key, list in pairs(lists) do
      writes.spread(command, key, list)
    end
  end
  for key, members in pairs(pending.scores) do
    flush_scores(key, members, pending.score_lists[key])
  end
  call.writes = { values = pending.values, scores = {}, score_lists = {}, appends = {}, commands = {} }
  if but_values then
    return
  end
  local set, deleted, s = {}, {}, 0
  for key, value in pairs(pending.values) do
    if value then
      set[s + 1], set[s + 2], s = key, value, s + 2
    else
      deleted[#deleted + 1] = key
    end
  end
  writes.spread('MSET', nil, set)
  writes.spread('UNLINK', nil, deleted)
end

return writes
