-- The :FimLsp user command and its subcommands.

local client = require('fim-lsp.client')
local config = require('fim-lsp.config')
local documents = require('fim-lsp.documents')
local next_edit = require('fim-lsp.next_edit')
local log = require('fim-lsp.log')
local status = require('fim-lsp.status')

local M = {}

local DEFAULT_SNOOZE_MINUTES = 15
local MAX_SNOOZE_MINUTES = 7 * 24 * 60

--- Returns the negation of `setting`. If it is nil, the server's config file may set it, so the status decides.
---@param setting boolean?
local function get_toggled_value(setting)
  if setting == nil then return status.get().state == 'off' end
  return not setting
end

local subcommands = { install = client.install_server, restart = client.restart, log = log.open_buffer }

function subcommands.status() vim.notify('fim-lsp: ' .. status.format_details()) end

function subcommands.stats()
  local cmd = client.find_server_command()
  if not cmd then return log.notify('No server found. Run :FimLsp install') end
  local function on_exit(result) vim.notify(result.stdout .. result.stderr) end
  vim.system({ cmd[1], 'stats' }, { text = true }, vim.schedule_wrap(on_exit))
end

function subcommands.toggle()
  config.settings.enabled = get_toggled_value(config.settings.enabled)
  client.send_settings()
  log.notify(config.settings.enabled and 'Turned on.' or 'Turned off.')
end

function subcommands.language()
  local language = documents.get_language_id(vim.api.nvim_get_current_buf())
  local languages = type(config.settings.languages) == 'table' and config.settings.languages or {}
  languages[language] = get_toggled_value(vim.F.if_nil(languages[language], languages['*']))
  config.settings.languages = languages
  client.send_settings()
  log.notify(('Turned %s for %s.'):format(languages[language] and 'on' or 'off', language))
end

---@param argument? string
function subcommands.snooze(argument)
  local minutes = tonumber(argument or DEFAULT_SNOOZE_MINUTES)
  if not (minutes and minutes >= 0 and minutes <= MAX_SNOOZE_MINUTES) then
    return log.notify(('A snooze takes minutes, from 0 to %d.'):format(MAX_SNOOZE_MINUTES), vim.log.levels.WARN)
  end
  client.snooze(math.ceil(minutes * 60))
  log.notify(minutes == 0 and 'The snooze is over.' or ('Snoozed for %g min.'):format(minutes))
end

function subcommands.update(_, invocation)
  if invocation.range == 0 then return next_edit.request_update() end
  next_edit.request_update(invocation.line1, invocation.line2)
end

local function list_subcommands(prefix)
  local matches = vim.tbl_filter(function(name) return vim.startswith(name, prefix) end, vim.tbl_keys(subcommands))
  return vim.fn.sort(matches)
end

function M.create_user_command()
  vim.api.nvim_create_user_command('FimLsp', function(invocation)
    local subcommand = subcommands[invocation.fargs[1] or 'status']
    if subcommand then return subcommand(invocation.fargs[2], invocation) end
    log.notify('Use ' .. table.concat(list_subcommands(''), ', '), vim.log.levels.WARN)
  end, {
    nargs = '*',
    bar = true,
    range = true,
    desc = 'Control fim-lsp',
    complete = function(prefix, line) return line:find('FimLsp%s+%S+%s') and {} or list_subcommands(prefix) end,
  })
end

return M
