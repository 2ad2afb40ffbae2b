-- Writes wait here until the call has worked all of them out. Redis does not roll back, so this is
-- what makes a refusal or an error leave nothing half done. It also merges writes into few commands.
-- A read made later in the same call does not see them.
local damage = require('store.damage')
local tables = require('store.tables')

local writes = {}

local NONE = tables.NONE
--- Most arguments for one command; `unpack` fails near 8,000. Even, to keep pairs together.
local MAX_ARGS = 2000
--- Redis keeps a small sorted set as a flat list, where an update costs four times as much.
--- A member this long, added and removed, turns it into a skip list for good.
local LONG_MEMBER = string.rep('/', 65)
local SKIP_LIST_FROM_ARGS = 16

---@class Pending the part of a call that holds its writes
---@field keys table<string, string> the cell's fixed keys, and the stems of the others
---@field strings string[] the words of an MSET
---@field values table<string, string|false>
---@field commands any[][]
---@field last_writes fun()[]
---@field lists table<string, table<string, any[]>> commands that take more arguments, by name and key
---@field scores table<string, table<string, number|string|false>>

--- Sets a string key that nothing else in the call sets or deletes.
---@param call Pending
---@param key string
---@param value string
function writes.put(call, key, value)
  local strings = call.strings
  local count = #strings
  strings[count + 1], strings[count + 2] = key, value
end

--- Sets a string key, or with `false` deletes a key of any type. The last word stands.
---@param call Pending
---@param key string
---@param value string|false
function writes.set(call, key, value)
  tables.own(call, 'values')[key] = value
end

--- Takes back the call's deletion of a key, if it has made one.
---@param call Pending
---@param key string
function writes.spare(call, key)
  if call.values[key] == false then
    call.values[key] = nil
  end
end

--- Scores a member of a sorted set, or with `false` removes it. The last word stands.
---@param call Pending
---@param key string
---@param member string
---@param score number|string|false
function writes.score(call, key, member, score)
  local members = call.scores[key]
  if members then
    members[member] = score
  else
    call.scores[key] = { [member] = score }
  end
end

--- Any other command. These run in the order given, before the sorted sets change and keys are deleted.
---@param call Pending
---@param ... string|number
function writes.command(call, ...)
  local commands = call.commands
  commands[#commands + 1] = { ... }
end

--- Adds one argument, or two that go together, to a command that takes many, such as RPUSH or HSET.
---@param call Pending
---@param name string
---@param key string
---@param value string
---@param second? string
function writes.append(call, name, key, value, second)
  local by_key = call.lists[name] or tables.own(tables.own(call, 'lists'), name)
  local command = by_key[key]
  local count = command and #command or MAX_ARGS
  if count < MAX_ARGS then
    command[count + 1], command[count + 2] = value, second
  else
    command = { name, key, value, second }
    by_key[key], call.commands[#call.commands + 1] = command, command
  end
end

--- Writes of which one needs another's reply. They are made after all the rest.
---@param call Call
---@param write fun()
function writes.lastly(call, write)
  table.insert(tables.own(call, 'last_writes'), write)
end

--- Lists a command of any length, in as many parts as it needs.
---@param commands any[][]
---@param command any[]
---@param head 1|2 how many of its words each part repeats
local function enlist(commands, command, head)
  local count = #command
  if count <= MAX_ARGS then
    commands[#commands + 1] = count > head and command or nil
    return
  end
  for from = head + 1, count, MAX_ARGS do
    local to = math.min(count, from + MAX_ARGS - 1)
    commands[#commands + 1] = head == 1 and { command[1], unpack(command, from, to) }
      or { command[1], command[2], unpack(command, from, to) }
  end
end

--- A command with a list of arguments, of any length.
---@param call Pending
---@param name string
---@param key string
---@param args any[]
function writes.spread(call, name, key, args)
  local commands, count = call.commands, #args
  for from = 1, count, MAX_ARGS do
    commands[#commands + 1] = { name, key, unpack(args, from, math.min(count, from + MAX_ARGS - 1)) }
  end
end

---@param commands any[][]
---@param key string
---@param members table<string, number|string|false>
local function enlist_scores(commands, key, members)
  local added, removed, a, r = nil, nil, 2, 2
  for member, score in pairs(members) do
    if score then
      added = added or { 'ZADD', key, false, false }
      added[a + 1], added[a + 2], a = score, member, a + 2
    else
      removed = removed or { 'ZREM', key, false }
      removed[r + 1], r = member, r + 1
    end
  end
  if a > SKIP_LIST_FROM_ARGS then
    commands[#commands + 1] = { 'ZADD', key, '0', LONG_MEMBER }
    removed = removed or { 'ZREM', key }
    removed[r + 1] = LONG_MEMBER
  end
  if added then
    enlist(commands, added, 2)
  end
  if removed then
    enlist(commands, removed, 2)
  end
end

--- Makes the writes. The strings go first, since they hold the counters that later entries' ids come from.
--- Only a damaged key can refuse a write now; the others are still made, and then its error is raised.
---@param call Pending
function writes.flush(call)
  local commands, strings, deleted = call.commands, call.strings, NONE
  for key, members in pairs(call.scores) do
    enlist_scores(commands, key, members)
  end
  for key, value in pairs(call.values) do
    if value then
      writes.put(call, key, value)
    else
      deleted = deleted ~= NONE and deleted or { 'UNLINK' }
      deleted[#deleted + 1] = key
    end
  end
  enlist(commands, deleted, 1)
  if #strings <= MAX_ARGS then
    redis.call(unpack(strings))
  end
  for from = 2, #strings > MAX_ARGS and #strings or 0, MAX_ARGS do
    redis.call('MSET', unpack(strings, from, math.min(#strings, from + MAX_ARGS - 1)))
  end
  local run, failure = redis.pcall, nil
  for i = 1, #commands do
    local reply = run(unpack(commands[i]))
    if type(reply) == 'table' and damage.is_wrong_type(reply) then
      damage.set_aside(call.keys, commands[i][2], 'had the wrong type')
      reply = run(unpack(commands[i]))
    end
    if type(reply) == 'table' and reply.err then
      failure = failure or { err = reply.err .. ', at ' .. commands[i][1] .. ' ' .. commands[i][2] }
    end
  end
  for i = 1, #call.last_writes do
    call.last_writes[i]()
  end
  if failure then
    error(failure)
  end
end

return writes
