-- The plugin's autocommands.

local client = require('fim-lsp.client')
local completion = require('fim-lsp.completion')
local documents = require('fim-lsp.documents')
local next_edit = require('fim-lsp.next_edit')
local ghost_text = require('fim-lsp.ghost_text')
local status = require('fim-lsp.status')

local api = vim.api
local M = {}

local CURSOR_DEBOUNCE_MS = 100
local debounce_timer = assert(vim.uv.new_timer())

-- Scheduled, so that a scratch buffer's 'buftype' is set and the user's configuration has run.
local on_buffer_enter = vim.schedule_wrap(function()
  if vim.v.exiting ~= vim.NIL or not documents.is_eligible(api.nvim_get_current_buf()) then return end
  if not client.has_started() then client.restart() end
  documents.send_cursor_position()
  completion.update()
end)

local on_cursor_idle = vim.schedule_wrap(function()
  if api.nvim_get_mode().mode == 'n' then documents.send_cursor_position() end
end)

local function on_status_change(event)
  local was_ready = event.data.before == 'ready'
  local is_ready = status.get().state == 'ready'
  if was_ready ~= is_ready then completion.reset() end
  if is_ready and not was_ready then completion.update() end
end

function M.create_autocommands()
  local group = api.nvim_create_augroup('fim-lsp', {})
  local function add_autocommand(events, callback, pattern)
    api.nvim_create_autocmd(events, { group = group, pattern = pattern, callback = callback })
  end

  add_autocommand({ 'VimEnter', 'BufEnter', 'BufFilePost', 'FileType', 'FocusGained' }, on_buffer_enter)
  add_autocommand('CursorMoved', function() debounce_timer:start(CURSOR_DEBOUNCE_MS, 0, on_cursor_idle) end)
  -- InsertEnter fires before the mode and the cursor are set.
  add_autocommand('InsertEnter', vim.schedule_wrap(completion.update))
  add_autocommand({ 'TextChangedI', 'TextChangedP', 'CursorMovedI' }, completion.update)
  -- Not InsertLeave, which CTRL-C skips.
  add_autocommand('ModeChanged', completion.reset, 'i*:[^i]*')
  add_autocommand('BufLeave', completion.reset)
  add_autocommand(
    { 'TextChanged', 'TextChangedI', 'CursorMoved', 'CursorMovedI', 'BufEnter', 'WinScrolled' },
    next_edit.redraw
  )
  -- Snippets and other plugins' menus capture Tab without firing a common event.
  add_autocommand('SafeState', next_edit.redraw)
  -- These fire before their state is set, or while windows are locked.
  add_autocommand({ 'ModeChanged', 'CompleteChanged', 'CompleteDone' }, vim.schedule_wrap(next_edit.redraw))
  add_autocommand('User', on_status_change, 'FimLspStatus')
  add_autocommand('LspAttach', vim.schedule_wrap(client.disable_builtin_client))
  add_autocommand('ColorScheme', ghost_text.define_highlights)
  add_autocommand('ColorScheme', next_edit.define_highlights)
  add_autocommand('VimLeavePre', client.stop)

  ghost_text.define_highlights()
  next_edit.define_highlights()
  if vim.v.vim_did_enter == 1 then on_buffer_enter() end
end

return M
