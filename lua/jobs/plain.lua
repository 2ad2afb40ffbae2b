-- Which jobs are plain, and may move in runs: those with no trail, and no option that changes how a job
-- is queued, chosen or counted.
local layout = require('jobs.layout')

local plain = {}

--- The worker enforces the first two. The rest matter only after a failure, or to a repeated submission.
local OPTIONS = {
  timeout_ms = true,
  stall_timeout_ms = true,
  max_attempts = true,
  backoff_ms = true,
  max_lost = true,
  idempotency_key = true,
}

---@param options Options
---@return boolean
function plain.allows(options)
  for name in pairs(options) do
    if not OPTIONS[name] then
      return false
    end
  end
  return true
end

--- The options of a stored job, if it is plain and has the time limits of the others in its run.
---@param tail string that of its record
---@param others? Options
---@return Options|nil
function plain.options(tail, others)
  local options, trail = layout.NONE, nil
  if tail ~= '' then
    options, trail = cmsgpack.unpack(tail)
  end
  if trail or not plain.allows(options) then
    return nil
  end
  others = others or options
  return options.timeout_ms == others.timeout_ms and options.stall_timeout_ms == others.stall_timeout_ms and options
    or nil
end

return plain
