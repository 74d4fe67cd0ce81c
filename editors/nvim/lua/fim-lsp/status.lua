-- The latest server status, as reported by the server or set by the plugin.

---@class fim.Status
---@field state 'stopped'|'missing'|'installing'|'starting'|'downloading'|'loading'|'ready'|'off'|'error'
---@field message string
---@field percent? number
---@field model? string
---@field device? string
---@field latencyMs? number

local log = require('fim-lsp.log')

local M = {}

local is_echoing_progress = false
local current = { state = 'stopped', message = 'The server starts with the first file.' } ---@type fim.Status

---@return fim.Status
function M.get() return vim.deepcopy(current) end

---@param status fim.Status
function M.set(status)
  local previous_state = current.state
  local previous_statusline = M.format_statusline()
  current = {}
  for name, value in pairs(status) do
    if value ~= vim.NIL then current[name] = value end
  end
  -- Echo download progress: the first start is slow, and the statusline is unlikely to be configured yet.
  if current.state == 'downloading' or (is_echoing_progress and current.state ~= 'error') then
    log.echo(current.message)
  end
  is_echoing_progress = current.state == 'downloading' or (is_echoing_progress and current.state == 'loading')
  vim.api.nvim_exec_autocmds('User', {
    pattern = 'FimLspStatus',
    modeline = false,
    data = { before = previous_state },
  })
  if previous_statusline ~= M.format_statusline() then vim.cmd('redrawstatus!') end
end

--- Returns the text for 'statusline', with the percent sign escaped.
---@return string
function M.format_statusline()
  if current.state == 'stopped' then return '' end
  if current.state == 'ready' then return 'fim' end
  return 'fim: ' .. current.state .. (current.percent and (' %d%%%%'):format(current.percent) or '')
end

---@return string
function M.format_details()
  local parts = { current.message }
  if current.model and not current.message:find(current.model, 1, true) then
    table.insert(parts, ('Model: %s on %s.'):format(current.model, current.device))
  end
  if current.latencyMs then table.insert(parts, ('Last suggestion: %d ms.'):format(current.latencyMs)) end
  return table.concat(parts, ' ')
end

return M
