-- Reads the kinds of error that have come with new versions in the last hour.
local new_errors = require('books.new_errors')

---@param call Call
---@return NewError[]
return function(call)
  return new_errors.list(call)
end
