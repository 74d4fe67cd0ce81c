-- Finds and starts the server, and restarts it after a crash.

local config = require('fim-lsp.config')
local connection = require('fim-lsp.connection')
local documents = require('fim-lsp.documents')
local installer = require('fim-lsp.installer')
local log = require('fim-lsp.log')
local status = require('fim-lsp.status')

local M = {}

local MAX_CRASH_COUNT = 4
local CRASH_WINDOW_SECONDS = 180
local RESTART_DELAY_MS = 250
local SERVER_NOT_FOUND_MESSAGE = 'No server found. Run :FimLsp install'

local has_started = false
local crash_times = {} ---@type integer[]
local snooze_end_time = 0
local restart_timer = assert(vim.uv.new_timer())

---@return string[]? cmd
---@return boolean? is_managed Whether the executable is in the virtual environment that the plugin manages.
function M.find_server_command()
  if config.cmd then
    -- The server's cwd is the home directory, so a relative path must be made absolute here.
    local executable = vim.fs.normalize(config.cmd[1])
    local path = vim.fn.exepath(executable)
    return { path ~= '' and vim.fn.fnamemodify(path, ':p') or executable, unpack(config.cmd, 2) }
  end
  if vim.fn.executable('fim-lsp') == 1 then return { vim.fn.exepath('fim-lsp'), 'serve' } end
  local managed_executable = installer.find_server()
  if managed_executable then return { managed_executable, 'serve' }, true end
end

local function get_settings()
  return next(config.settings) and vim.deepcopy(config.settings) or vim.empty_dict()
end

function M.send_settings()
  connection.notify('workspace/didChangeConfiguration', { settings = { ['fim-lsp'] = get_settings() } })
end

---@param seconds integer
function M.snooze(seconds)
  snooze_end_time = os.time() + seconds
  connection.notify('fim-lsp/snooze', { seconds = seconds })
end

--- Disables a `fim_lsp` client from vim.lsp.config, which would load a second model and render a second suggestion.
function M.disable_builtin_client()
  if connection.is_open() and vim.lsp.enable and vim.lsp.get_clients({ name = 'fim_lsp' })[1] then
    log.append('Turned off the `fim_lsp` configuration, which the plugin replaces.')
    vim.lsp.enable('fim_lsp', false)
  end
end

local function report_error(message)
  status.set({ state = 'error', message = message })
  log.notify(message, vim.log.levels.ERROR)
end

function M.stop()
  restart_timer:stop()
  connection.close()
  documents.clear()
end

---@param cmd string[]
local function launch(cmd)
  M.stop()
  if vim.fn.executable(cmd[1]) == 0 then return report_error(('Cannot run %s. Check `cmd`.'):format(cmd[1])) end
  log.append('Starting ' .. table.concat(cmd, ' '))
  status.set({ state = 'starting', message = 'The server is starting.' })
  local initial_settings = get_settings()

  local function on_open()
    if not vim.deep_equal(initial_settings, get_settings()) then M.send_settings() end
    if snooze_end_time > os.time() then M.snooze(snooze_end_time - os.time()) end
    M.disable_builtin_client()
    documents.send_cursor_position()
  end
  local function on_disconnect(reason)
    log.append(('The server stopped (%s).'):format(reason))
    crash_times = vim.tbl_filter(function(time) return os.time() - time < CRASH_WINDOW_SECONDS end, crash_times)
    table.insert(crash_times, os.time())
    if #crash_times >= MAX_CRASH_COUNT then return report_error('The server keeps stopping. See :FimLsp log') end
    status.set({ state = 'starting', message = 'The server stopped, and is starting again.' })
    restart_timer:start(RESTART_DELAY_MS * #crash_times, 0, vim.schedule_wrap(function() launch(cmd) end))
  end
  connection.open(cmd, initial_settings, on_open, on_disconnect)
end

--- Creates or upgrades the managed virtual environment, then starts the server that has the highest precedence.
function M.install_server()
  if installer.is_running() then return log.notify('The installer is running already.') end
  has_started = true
  M.stop() -- Windows cannot replace a running executable
  status.set({ state = 'starting', message = "Checking the server's environment." })
  installer.run(function(outcome, reason)
    local cmd, is_managed = M.find_server_command()
    if cmd then
      -- An upgrade fails without a network, but the installed version still works.
      if reason then log.notify(reason, vim.log.levels.WARN) end
      if outcome == 'installed' and not is_managed then
        log.notify(('Installed, but %s comes first.'):format(cmd[1]))
      end
      launch(cmd)
    elseif reason then
      report_error(reason)
    else
      status.set({ state = 'missing', message = SERVER_NOT_FOUND_MESSAGE })
    end
  end)
end

function M.restart()
  has_started = true
  crash_times = {}
  if installer.is_running() then return end -- the installer starts the server when it exits
  local cmd, is_managed = M.find_server_command()
  if is_managed then return M.install_server() end
  if cmd then return launch(cmd) end
  M.stop()
  status.set({ state = 'missing', message = SERVER_NOT_FOUND_MESSAGE })
  log.notify(SERVER_NOT_FOUND_MESSAGE)
end

function M.has_started() return has_started end

return M
