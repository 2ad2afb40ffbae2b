-- Announces a worker, and makes its pool if need be. A repeat only renews the worker.
local check = require('store.check')
local chores = require('state.chores')
local health = require('dispatch.health')
local new_errors = require('books.new_errors')
local pools = require('state.pools')
local refusal = require('store.refusal')
local shapes = require('state.shapes')
local tables = require('store.tables')
local worker_layout = require('state.worker_layout')
local workers = require('state.workers')

local CHECKS = {
  id = check.name,
  name = check.text(1, 255),
  pool = check.name,
  slots = check.integer(1, 100000),
  tasks = check.list(check.name, 500),
  resources = check.map(check.label, check.number(0, 1e9), 16),
  labels = check.map(check.label, check.name, 16),
  gpus = check.list(check.list(check.name, 64), 64),
  address = check.text(0, 255),
}

---@class Registration
---@field id string
---@field name string
---@field pool string
---@field slots integer
---@field tasks string[]
---@field resources table<string, number>
---@field labels table<string, string>
---@field gpus string[][] empty for as many as `resources` says, numbered from 0
---@field address string
---@field turn integer
---@field pull boolean
---@field version? string
---@field isolation? table

--- Checks the worker's GPUs, and names them if it has not.
---@param request Registration
local function settle_gpus(request)
  local count, seen, stated = 0, {}, request.resources.gpu
  for _, group in ipairs(request.gpus) do
    for _, device in ipairs(group) do
      count, seen[device] =
        count + 1, seen[device] and error(refusal.field('gpus', 'has `' .. device .. '` twice')) or true
    end
  end
  check.require('resources.gpu', check.integer(count, count > 0 and count or 256), stated or count)
  if request.resources.slots then
    error(refusal.field('resources', 'cannot have one called `slots`'))
  elseif count == 0 then
    request.gpus = { {} }
    for index = 1, stated or 0 do
      request.gpus[1][index] = tostring(index - 1)
    end
  end
  request.resources.gpu = stated or count
end

---@param call Call
---@param request Registration
---@return Worker
local function create(call, request)
  if not pools.peek(call, request.pool) then
    chores.start(call, 'review')
  end
  local worker = worker_layout.blank(request.id, {
    name = request.name,
    pool = request.pool,
    tasks = request.tasks,
    resources = shapes.amounts(nil, request.resources),
    gpus = request.gpus,
    labels = tables.filled(request.labels),
    label_text = shapes.text(request.labels),
    digest = redis.sha1hex(table.concat(request.tasks, ',')):sub(1, 12),
    address = request.address,
    pull = request.pull or nil,
    isolation = request.isolation,
    version = request.version,
    started_ms = call.now,
  })
  worker.capacity, worker.turn = request.slots, request.turn
  pools.count_worker(workers.restaff(call, workers.save(call, worker)), worker, 1)
  health.arrive(call, worker)
  new_errors.arrive(call, worker)
  workers.fit(call, worker)
  if not worker.cordon then
    workers.offer(call, worker, 1)
  end
  return worker
end

---@param call Call
---@param request Registration
---@return {lease_ms: integer}
return function(call, request)
  for field, checker in pairs(CHECKS) do
    check.require(field, checker, request[field])
  end
  if request.version then
    check.require('version', check.text(1, 64), request.version)
  end
  settle_gpus(request)
  local seen = {}
  for _, task in ipairs(request.tasks) do
    seen[task] = seen[task] and error(refusal.field('tasks', 'has `' .. task .. '` twice')) or true
  end
  local worker = workers.get(call, request.id) or create(call, request)
  return { lease_ms = workers.heard_from(call, worker).settings.lease_ms }
end
