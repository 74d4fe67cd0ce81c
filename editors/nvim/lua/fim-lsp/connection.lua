-- The JSON-RPC connection to one server process.
--
-- Uses vim.lsp.rpc directly. vim.lsp.Client gives all unnamed buffers the same URI, fires the user's LspAttach in
-- every buffer, and would disable the didChange debounce of the user's other servers.

local log = require('fim-lsp.log')
local status = require('fim-lsp.status')

local M = {}

local EXIT_TIMEOUT_MS = 3000
local CAPABILITIES = {
  general = { positionEncodings = { 'utf-8' } },
  textDocument = { inlineCompletion = { dynamicRegistration = false } },
  experimental = { fimLspStatus = true, fimLspFollowUps = true },
}

local notification_handlers = {
  ['fim-lsp/status'] = status.set,
  ['fim-lsp/followUp'] = function(params) require('fim-lsp.next_edit').handle_notification(params) end,
  ['window/logMessage'] = function(params) log.append(params.message) end,
  ['window/showMessage'] = function(params)
    local level = ({ vim.log.levels.ERROR, vim.log.levels.WARN })[params.type]
    log.notify((params.message:gsub('^fim%-lsp: ', '')), level)
  end,
}

---@type { rpc: vim.lsp.rpc.PublicClient, initialized: boolean? }?
local active_session

function M.is_open() return active_session ~= nil and active_session.initialized == true end

---@param cmd string[]
---@param settings table
---@param on_open fun()
---@param on_disconnect fun(reason: string) Not called after `close`.
function M.open(cmd, settings, on_open, on_disconnect)
  local session = {}
  local function handle_disconnect(reason)
    if active_session ~= session then return end
    M.close()
    on_disconnect(reason)
  end
  local is_spawned, rpc = pcall(vim.lsp.rpc.start, cmd, {
    notification = function(method, params)
      if active_session == session and notification_handlers[method] then notification_handlers[method](params) end
    end,
    on_error = function(_, rpc_error) log.append(vim.inspect(rpc_error)) end,
    on_exit = vim.schedule_wrap(function(code, signal)
      handle_disconnect(signal ~= 0 and 'signal ' .. signal or 'exit code ' .. code)
    end),
  }, { cwd = vim.uv.os_homedir() }) -- so that Python imports no module from the project
  if not (is_spawned and rpc) then return on_disconnect(tostring(rpc)) end

  session.rpc = rpc
  active_session = session
  rpc.request('initialize', {
    processId = vim.uv.os_getpid(),
    clientInfo = { name = 'Neovim', version = tostring(vim.version()) },
    -- Inside a git repository rootUri is null: the server then indexes the whole repository, not only the cwd.
    rootUri = vim.fs.root(vim.fn.getcwd(), '.git') and vim.NIL or vim.uri_from_fname(vim.fn.getcwd()),
    capabilities = CAPABILITIES,
    initializationOptions = settings,
  }, function(rpc_error)
    if rpc_error then return handle_disconnect(rpc_error.message) end
    if active_session ~= session then return end
    session.initialized = true
    rpc.notify('initialized', vim.empty_dict())
    on_open()
  end)
end

function M.close()
  if not active_session then return end
  local rpc = active_session.rpc
  active_session = nil
  rpc.request('shutdown', nil, function() rpc.notify('exit') end)
  vim.defer_fn(function()
    if not rpc.is_closing() then rpc.terminate() end
  end, EXIT_TIMEOUT_MS)
end

---@param method string
---@param params table
function M.notify(method, params)
  if active_session and active_session.initialized then active_session.rpc.notify(method, params) end
end

---@param method string
---@param params table
---@param on_result fun(result: any) `result` is nil if the request failed.
---@return fun() cancel
function M.request(method, params, on_result)
  local rpc = assert(active_session).rpc
  local is_pending = true
  local _, id = rpc.request(method, params, function(_, result)
    if not is_pending then return end
    is_pending = false
    on_result(result)
  end)
  return function()
    if is_pending and id then rpc.notify('$/cancelRequest', { id = id }) end
    is_pending = false
  end
end

return M
