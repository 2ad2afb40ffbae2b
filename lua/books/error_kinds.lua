-- When two errors are of one kind: they have the same task, code and type, and their messages differ only in ids,
-- numbers and addresses.
local error_kinds = {}

--- How much of a line is read, and how much of its pattern counts.
local READ_BYTES, PATTERN_BYTES = 400, 120
local QUOTES_OUTPUT, MAX_OUTPUT_BYTES = { exit_status = true, crashed = true, start_failed = true }, 600
local WORD = [=[[^%s"'`,;()%[%]{}<>=#]+]=]

---@alias JobError {code: string, type?: string, message: string}

--- A star in place of a word that is likely to differ from job to job. Its punctuation stays.
---@param word string
---@return string|nil
local function mask(word)
  local varies = word:find('[%d@/]')
    or #word >= 8 and (word:find('^%x+%p?$') or word:find('%.%a+%.%a') or word:find('_%a*%l%u'))
  return varies and '*' .. word:sub(-1):match('[.:!?]?') or nil
end

--- What is left of UTF-8 text after a cut at its end.
---@param text string
---@param bytes integer
---@return string
local function cut(text, bytes)
  return #text > bytes and text:sub(1, bytes + 1):gsub('[^\128-\191][\128-\191]*$', '') or text
end

--- The line of a message that says what went wrong. Where a process's last output follows the cause of its end, that
--- is the last line which speaks of an error, or else the last of all.
---@param failure JobError
---@return string
local function telling_line(failure)
  local cause, output = (QUOTES_OUTPUT[failure.code] and failure.message or ''):match('^([^:\n]*: )(.*)$')
  local last, telling
  for line in (output or ''):sub(-MAX_OUTPUT_BYTES):match('^[\128-\191]*(.*)$'):gmatch('[^\r\n]+') do
    local lower = line:find('^[%w%p]') and line:lower()
    last = line:find('%S') and line or last
    telling = lower and (lower:find('error') or lower:find('exception') or lower:find('panic')) and line or telling
  end
  return last and cause .. (telling or last):gsub('^%s+', '') or failure.message
end

--- The message without its type, and with a star for each id, number or address, or for a list of them.
---@param failure JobError
---@return string
function error_kinds.pattern(failure)
  local line, own = cut(telling_line(failure), READ_BYTES):match('^%s*([^\r\n]*)'), failure.type
  if own and line:sub(1, #own) == own then
    line = line:sub(#own + 1):match('^:?%s*(.*)$')
  end
  return cut(line:gsub(WORD, mask):gsub('%*[*,=%s]*%*', '*'), PATTERN_BYTES)
end

--- The ids of an error's kind, and of the broader kind that leaves its message out. They are the same in every cell.
---@param task string
---@param failure JobError
---@return string narrow
---@return string broad
function error_kinds.ids(task, failure)
  local broad = task .. '/' .. failure.code .. '/' .. (failure.type or '')
  return redis.sha1hex(broad .. '\n' .. error_kinds.pattern(failure)):sub(1, 16), redis.sha1hex(broad):sub(1, 16)
end

return error_kinds
