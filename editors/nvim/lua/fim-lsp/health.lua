-- :checkhealth fim-lsp

local client = require('fim-lsp.client')
local config = require('fim-lsp.config')
local installer = require('fim-lsp.installer')
local status = require('fim-lsp.status')

local health = vim.health
local M = {}

-- Other plugins that render ghost text, keyed by a Lua module that they load.
local CONFLICTING_PLUGINS = { copilot = 'copilot.lua', _copilot = 'copilot.vim', ['supermaven-nvim'] = 'Supermaven' }

local function check_server()
  health.start('Server')
  local cmd = client.find_server_command()
  if not cmd then
    local advice = 'Run :FimLsp install'
    if not installer.find_python_command() then advice = 'Put Python or uv on PATH, then run :FimLsp install' end
    return health.error('No server found.', advice)
  end
  if vim.fn.executable(cmd[1]) == 0 then return health.error('Cannot run ' .. cmd[1], 'Check `cmd` in setup().') end
  health.ok('Command: ' .. table.concat(cmd, ' '))
  local state = status.get().state
  local report = ({ ready = health.ok, off = health.warn, error = health.error })[state] or health.info
  report('Status: ' .. status.format_details())
  if next(config.settings) then health.info('Settings: ' .. vim.json.encode(config.settings)) end
end

local function check_editor()
  health.start('Editor')
  for action, key in vim.spairs(config.keys) do
    if key then health.info(('%s: %s'):format(action, key)) end
  end
  for module, name in vim.spairs(CONFLICTING_PLUGINS) do
    if package.loaded[module] then health.warn(name .. ' draws ghost text too.', 'Turn one of the two off.') end
  end
end

function M.check()
  check_server()
  check_editor()
end

return M
