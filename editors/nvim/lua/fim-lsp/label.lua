-- Renders the label of a next-edit suggestion at the cursor, where it is always visible.

local api = vim.api
local M = {}

local NAMESPACE = api.nvim_create_namespace('fim-lsp-label')
local HIGHLIGHT = 'FimLspLabel'

local marked_buffer ---@type integer?
local float_window ---@type integer?
local float_layout ---@type table?

--- Returns the number of free screen cells after the cursor's line and its inline virtual text.
local function get_free_width()
  local row = vim.fn.line('.')
  if vim.fn.foldclosed(row) ~= -1 or vim.fn.winsaveview().leftcol > 0 then return 0 end
  local gutter_width = vim.fn.getwininfo(api.nvim_get_current_win())[1].textoff
  local used_width = gutter_width + vim.fn.strdisplaywidth(vim.fn.getline(row))
  for _, mark in ipairs(api.nvim_buf_get_extmarks(0, -1, { row - 1, 0 }, { row - 1, -1 }, { details = true })) do
    for _, chunk in ipairs(mark[4].virt_text_pos ~= 'eol' and mark[4].virt_text or {}) do
      used_width = used_width + api.nvim_strwidth(chunk[1])
    end
  end
  return api.nvim_win_get_width(0) - used_width - 1
end

local function get_float_layout(text)
  local window_width, cursor_row = api.nvim_win_get_width(0), vim.fn.winline() - 1
  local width = math.min(api.nvim_strwidth(text), window_width)
  return {
    text = text,
    config = {
      relative = 'win',
      win = api.nvim_get_current_win(),
      -- Above, because completion menus open below.
      row = cursor_row > 0 and cursor_row - 1 or 1,
      col = math.min(vim.fn.wincol() - 1, window_width - width),
      width = width,
      height = 1,
      style = 'minimal',
      border = 'none',
      focusable = false,
      noautocmd = true,
    },
  }
end

local function set_float(layout)
  local is_open = float_window ~= nil and api.nvim_win_is_valid(float_window)
  if is_open and vim.deep_equal(layout, float_layout) then return end
  -- Windows cannot be closed while the command-line window is open. The next redraw retries.
  if is_open and not pcall(api.nvim_win_close, float_window, true) then return end
  float_window = nil
  float_layout = layout
  if not layout then return end
  local buf = api.nvim_create_buf(false, true)
  vim.bo[buf].bufhidden = 'wipe'
  api.nvim_buf_set_lines(buf, 0, -1, true, { layout.text })
  float_window = api.nvim_open_win(buf, false, layout.config)
  vim.wo[float_window].winhighlight = 'NormalFloat:' .. HIGHLIGHT
end

--- Shows `text` after the cursor's line, or in a floating window if it would be hidden there. Nil removes the label.
---@param text string?
function M.set_text(text)
  if marked_buffer and api.nvim_buf_is_valid(marked_buffer) then
    api.nvim_buf_clear_namespace(marked_buffer, NAMESPACE, 0, -1)
  end
  marked_buffer = nil
  if not text then return set_float(nil) end
  text = ' ' .. text .. ' '
  if api.nvim_strwidth(text) > get_free_width() then return set_float(get_float_layout(text)) end
  set_float(nil)
  marked_buffer = api.nvim_get_current_buf()
  -- The lowest priority is drawn first, before diagnostics.
  local options = { virt_text = { { text, HIGHLIGHT } }, priority = 0 }
  api.nvim_buf_set_extmark(marked_buffer, NAMESPACE, vim.fn.line('.') - 1, 0, options)
end

return M
