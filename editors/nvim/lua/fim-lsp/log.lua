-- User notifications, and the log that `:FimLsp log` shows.

local M = {}

local MAX_LINE_COUNT = 1000
local lines = {} ---@type string[]

---@param message string
function M.append(message)
  for line in vim.gsplit(message, '\r?\n', { trimempty = true }) do
    table.insert(lines, os.date('%H:%M:%S ') .. line)
    if #lines > MAX_LINE_COUNT then table.remove(lines, 1) end
  end
end

--- Truncates `message` to one line. A longer message would cause a hit-enter prompt.
local function truncate_message(message)
  local text = message:gsub('%s+', ' ')
  if vim.fn.strdisplaywidth(text) <= vim.v.echospace then return text end
  return vim.fn.strcharpart(text, 0, math.max(vim.v.echospace, 40) - 3) .. '...'
end

--- Logs and shows `message`. With a `level` it is not truncated, because warnings and errors end with the fix.
---@param message string
---@param level? integer
function M.notify(message, level)
  M.append(message)
  message = 'fim-lsp: ' .. message
  vim.notify(level and message or truncate_message(message), level or vim.log.levels.INFO)
end

--- Shows a transient `message` without adding it to the message history.
---@param message string
function M.echo(message) vim.api.nvim_echo({ { truncate_message('fim-lsp: ' .. message) } }, false, {}) end

function M.open_buffer()
  local path = (vim.lsp.log.get_filename or vim.lsp.get_log_path)()
  vim.cmd('new')
  vim.bo.buftype = 'nofile'
  vim.bo.bufhidden = 'wipe'
  vim.bo.swapfile = false
  vim.bo.buflisted = false
  vim.api.nvim_buf_set_lines(0, 0, -1, true, vim.list_extend({ "The server's stderr is in " .. path, '' }, lines))
  vim.bo.modifiable = false
end

return M
