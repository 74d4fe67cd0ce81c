-- Runs editors/install_server.py, which creates and upgrades the server's managed virtual environment.

local log = require('fim-lsp.log')
local status = require('fim-lsp.status')

local M = {}

local REPOSITORY_ROOT = vim.fn.fnamemodify(debug.getinfo(1, 'S').source:sub(2), ':p:h:h:h:h:h')
local DECLINED_EXIT_CODE = 2

local is_running = false

local function get_venv_directory() return vim.fs.joinpath(vim.fn.stdpath('data') --[[@as string]], 'fim-lsp') end

---@return string?
local function find_venv_executable(name)
  local relative_path = vim.fn.has('win32') == 1 and ('Scripts/%s.exe'):format(name) or 'bin/' .. name
  local path = vim.fs.joinpath(get_venv_directory(), relative_path)
  return vim.fn.executable(path) == 1 and path or nil
end

---@return string?
function M.find_server() return find_venv_executable('fim-lsp') end

function M.is_running() return is_running end

---@return string[]?
function M.find_python_command()
  for _, cmd in ipairs({
    { find_venv_executable('python') },
    { 'python3' },
    { 'python' },
    { 'py' },
    { 'uv', 'run', '--no-project', '--no-config', 'python' },
  }) do
    if cmd[1] and vim.fn.executable(cmd[1]) == 1 then return { vim.fn.exepath(cmd[1]), unpack(cmd, 2) } end
  end
end

---@param on_line fun(line: string)
local function create_line_reader(on_line)
  local partial_line = ''
  return function(_, chunk)
    local lines = vim.split(partial_line .. (chunk or '\n'), '[\r\n]')
    partial_line = table.remove(lines)
    for _, line in ipairs(lines) do
      if line:find('%S') then vim.schedule(function() on_line(line) end) end
    end
  end
end

--- Runs the installer, which exits immediately if the environment is up to date.
---@param on_done fun(outcome: 'installed'|'declined'|'failed', reason?: string)
function M.run(on_done)
  local cmd = M.find_python_command()
  if not cmd then return on_done('failed', 'Installing needs Python or uv on PATH.') end
  local script_path = vim.fs.joinpath(REPOSITORY_ROOT, 'editors/install_server.py')
  vim.list_extend(cmd, { script_path, get_venv_directory(), REPOSITORY_ROOT })

  local is_spawned, process, last_line, last_error
  local function on_line(line)
    if vim.startswith(line, '? ') then
      local _, choice = pcall(vim.fn.confirm, line:sub(3), '&Yes\n&No', 2) -- CTRL-C throws
      pcall(process.write, process, choice == 1 and 'y\n' or 'n\n')
      return
    end
    last_line = line
    log.append(line)
    log.echo(line)
    status.set({ state = 'installing', message = line })
  end
  local function on_error_line(line)
    last_error = line
    log.append(line)
  end
  local function on_exit(result)
    is_running = false
    if result.code == 0 and M.find_server() then return on_done('installed') end
    -- Python also exits with code 2 if it cannot open the script.
    if result.code == DECLINED_EXIT_CODE and not last_error then return on_done('declined') end
    on_done('failed', last_line or last_error or 'The installer stopped.')
  end

  is_spawned, process = pcall(vim.system, cmd, {
    cwd = vim.uv.os_homedir(),
    stdin = true,
    stdout = create_line_reader(on_line),
    stderr = create_line_reader(on_error_line),
  }, vim.schedule_wrap(on_exit))
  is_running = is_spawned
  if not is_spawned then on_done('failed', tostring(process)) end
end

return M
