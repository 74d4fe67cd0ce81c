-- Validates and stores the options of setup().

local log = require('fim-lsp.log')

---@alias fim.Action 'accept'|'accept_word'|'accept_line'|'dismiss'|'next'|'previous'|'invoke'|'follow'

---@class fim.Options
---@field cmd? string[] The server's command line, with `serve`.
---@field keys? table<fim.Action, string|false>|false
---@field settings? table<string, any> The server's settings.

local DEFAULT_KEYS = {
  accept = '<Tab>',
  accept_word = '<M-Right>',
  accept_line = '<M-Down>',
  dismiss = '<C-]>',
  next = '<M-]>',
  previous = '<M-[>',
  invoke = '<M-\\>',
  follow = '<M-CR>',
}

local M = {
  actions = vim.tbl_keys(DEFAULT_KEYS), ---@type fim.Action[]
  cmd = nil, ---@type string[]?
  keys = DEFAULT_KEYS, ---@type table<fim.Action, string|false>
  settings = {}, ---@type table<string, any>
}

local function is_nonempty_string(value) return type(value) == 'string' and value ~= '' end

---@return string?
local function validate_option(name, value)
  if name == 'cmd' then
    if type(value) == 'table' and value[1] and vim.iter(value):all(is_nonempty_string) then return nil end
    return "must be a list, such as { 'fim-lsp', 'serve' }"
  elseif name == 'settings' then
    if type(value) == 'table' and pcall(vim.json.encode, value) then return nil end
    return 'must be a table of plain values'
  elseif name ~= 'keys' then
    return 'is not one of cmd, keys and settings'
  elseif value ~= false and type(value) ~= 'table' then
    return 'must be a table or false'
  end
  for action, key in pairs(value or {}) do
    if not DEFAULT_KEYS[action] then return ('has no action `%s`'):format(action) end
    if key ~= false and not is_nonempty_string(key) then return ('needs a key or false for `%s`'):format(action) end
  end
end

--- Stores `options`. An invalid option is reported and ignored.
---@param options fim.Options
function M.set(options)
  local valid_options = {}
  for name, value in pairs(options) do
    local validation_error = validate_option(name, value)
    if validation_error then
      log.notify(('The option `%s` %s.'):format(name, validation_error), vim.log.levels.WARN)
    else
      valid_options[name] = vim.deepcopy(value)
    end
  end
  M.cmd = valid_options.cmd
  M.keys = valid_options.keys == false and {} or vim.tbl_extend('force', DEFAULT_KEYS, valid_options.keys or {})
  M.settings = valid_options.settings or {}
end

return M
