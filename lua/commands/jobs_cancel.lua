-- Cancels several jobs. Those that have ended, or are gone or going to another cell, are passed over.
-- With `dismiss` it only takes those that have failed out of their groups.
-- It answers how many of them, from the first, it has dealt with.
local Call = require('state.call')
local attempts = require('lifecycle.attempts')
local batches = require('state.batches')
local failures = require('lifecycle.failures')
local jobs = require('state.jobs')

---@param call Call
---@param request {ids: string[], dismiss: boolean}
---@return integer
return function(call, request)
  local act = request.dismiss and failures.dismiss or attempts.cancel
  for i, id in ipairs(request.ids) do
    local job = jobs.get(call, id)
    if job and not batches.is_frozen(call, job) then
      act(call, job)
    end
    if Call.is_spent(call) then
      return i
    end
  end
  return #request.ids
end
