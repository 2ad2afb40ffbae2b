-- Small tables that share one hash, each as MessagePack under its name. Unlike other reads, these see what the same
-- call has written. One that cannot be read counts as absent.
local tables = require('store.tables')
local writes = require('store.writes')

---@class Ledger
---@field key string
---@field known table<string, table|false>
---@field changed table<string, true>
---@field growth integer how many more it has than are stored
---@field stored? integer
---@field is_read? true all of them are known
local Ledger = {}
Ledger.__index = Ledger

---@param packed string|false
---@return table|false
local function decode(packed)
  local is_read, record = pcall(cmsgpack.unpack, packed or '')
  return is_read and type(record) == 'table' and record
end

---@param call Call
---@param key string
---@return Ledger
function Ledger.open(call, key)
  local ledger = call.ledgers[key] or setmetatable({ key = key, known = {}, changed = {}, growth = 0 }, Ledger)
  tables.own(call, 'ledgers')[key] = ledger
  return ledger
end

---@param name string
---@return table|nil
function Ledger:get(name)
  if self.known[name] == nil then
    self.known[name] = not self.is_read and decode(redis.call('HGET', self.key, name))
  end
  return self.known[name] or nil
end

--- Reads in one command those whose names are the keys of a small map.
---@param wanted table<string, any>
function Ledger:preload(wanted)
  local names = {}
  for name in pairs(wanted) do
    names[#names + 1] = self.known[name] == nil and name or nil
  end
  for i, packed in ipairs(names[1] and redis.call('HMGET', self.key, unpack(names)) or tables.NONE) do
    self.known[names[i]] = decode(packed)
  end
end

--- Stores a table, with any changes that the call makes to it later; `false` deletes it.
---@generic T: table|false
---@param name string
---@param record T
---@return T
function Ledger:put(name, record)
  self.growth = self.growth + (record and 1 or 0) - (self:get(name) and 1 or 0)
  self.known[name], self.changed[name] = record, true
  return record
end

---@return integer
function Ledger:count()
  self.stored = self.stored or redis.call('HLEN', self.key)
  return self.stored + self.growth
end

--- It is for a ledger whose size is bounded.
---@return table<string, table>
function Ledger:all()
  local flat, present = self.is_read and tables.NONE or redis.call('HGETALL', self.key), {}
  for i = 1, #flat, 2 do
    if self.known[flat[i]] == nil then
      self.known[flat[i]] = decode(flat[i + 1])
    end
  end
  for name, record in pairs(self.known) do
    present[name] = record or nil
  end
  self.is_read = true
  return present
end

---@param call Call
function Ledger.commit(call)
  for key, ledger in pairs(call.ledgers) do
    for name in pairs(ledger.changed) do
      local record = ledger.known[name]
      writes.append(call, record and 'HSET' or 'HDEL', key, name, record and cmsgpack.pack(record) or nil)
    end
  end
end

return Ledger
