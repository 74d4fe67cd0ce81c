-- The public functions. See :help fim-lsp.

local client = require('fim-lsp.client')
local completion = require('fim-lsp.completion')
local config = require('fim-lsp.config')
local next_edit = require('fim-lsp.next_edit')
local keymaps = require('fim-lsp.keymaps')
local status = require('fim-lsp.status')

local M = {
  accept = completion.accept,
  accept_word = completion.accept_word,
  accept_line = completion.accept_line,
  dismiss = completion.dismiss,
  next = completion.next,
  previous = completion.previous,
  invoke = completion.invoke,
  is_visible = completion.is_visible,
  follow = next_edit.jump_or_accept,
  dismiss_follow_up = next_edit.dismiss,
  status = status.get,
  statusline = status.format_statusline,
}

---@param options? fim.Options
function M.setup(options)
  local previous_cmd = config.cmd
  if options then config.set(options) end
  keymaps.create_keymaps(M, next_edit)
  require('fim-lsp.command').create_user_command()
  require('fim-lsp.events').create_autocommands()
  if client.has_started() and not vim.deep_equal(previous_cmd, config.cmd) then
    client.restart()
  elseif options then
    client.send_settings()
  end
end

return M
