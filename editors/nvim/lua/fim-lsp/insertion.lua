-- Inserts an accepted suggestion. The text is fed as keys, because `.` repeats only typed text.

local api = vim.api
local M = {}

local DELETE_INDENT = '0<C-d>'
local SKIP_CHARACTER = '<C-g>U<Right>'

local finish_callback ---@type function?

--- Returns key notation that types `text` literally, regardless of 'autoindent' and 'expandtab'.
local function escape_text(text)
  return (text:gsub('[%c<]', function(character)
    if character == '\n' then return '<NL>' .. DELETE_INDENT end
    return character == '<' and '<lt>' or ('<C-v>%03d'):format(character:byte())
  end))
end

--- Returns keys that type `text` and skip auto-closed characters, so that `.` neither duplicates nor deletes them.
---@param remainder fim.Remainder
---@param text string
local function build_keys(remainder, text)
  local keys = remainder.start_column < remainder.cursor.column and DELETE_INDENT or ''
  local offset = 0
  for _, closing in ipairs(remainder.auto_closed) do
    if closing.offset >= offset and vim.startswith(text:sub(closing.offset + 1), closing.character) then
      keys = keys .. escape_text(text:sub(offset + 1, closing.offset)) .. SKIP_CHARACTER
      offset = closing.offset + #closing.character
    end
  end
  return keys .. escape_text(text:sub(offset + 1))
end

--- Returns the lines that replace the cursor's line, and the cursor's column in the last of them.
---@param remainder fim.Remainder
---@param text string
local function get_expected_lines(remainder, text)
  local stop = remainder.cursor.column
  for _, closing in ipairs(remainder.auto_closed) do
    if closing.offset < #text or text == remainder.text then stop = stop + #closing.character end
  end
  local lines = vim.split(remainder.cursor.line:sub(1, remainder.start_column) .. text, '\n', { plain = true })
  local column = #lines[#lines]
  lines[#lines] = lines[#lines] .. remainder.cursor.line:sub(stop + 1)
  return lines, column
end

--- Inserts the first `length` bytes of the suggestion before the next key is read.
---@param remainder fim.Remainder
---@param length integer
---@param on_inserted fun()
function M.insert_text(remainder, length, on_inserted)
  local buf, row = remainder.cursor.buf, remainder.cursor.row
  local text = remainder.text:sub(1, length)
  local lines, column = get_expected_lines(remainder, text)

  -- Automatic formatting would wrap the text, continue comments and reflow the lines around it.
  local format_options = vim.bo[buf].formatoptions ---@type string?
  vim.bo[buf].formatoptions = ''
  local function restore_options()
    if format_options and api.nvim_buf_is_valid(buf) then vim.bo[buf].formatoptions = format_options end
    format_options = nil
  end
  -- An interrupt discards the keys, and the callback with them.
  vim.schedule(restore_options)

  function finish_callback()
    restore_options()
    -- 'indentkeys' and InsertCharPre can alter typed text.
    local stop_row = api.nvim_buf_line_count(buf) - remainder.cursor.lines_below_count
    if not vim.deep_equal(api.nvim_buf_get_lines(buf, row, stop_row, true), lines) then
      api.nvim_buf_set_text(buf, row, 0, stop_row - 1, #vim.fn.getline(stop_row), lines)
    end
    api.nvim_win_set_cursor(0, { row + #lines, column })
    on_inserted()
  end
  local finish_keys = "<Cmd>lua require('fim-lsp.insertion').finish_insertion()<CR>"
  api.nvim_feedkeys(vim.keycode(build_keys(remainder, text) .. finish_keys), 'in', false)
end

--- Runs after the keys that `insert_text` feeds.
function M.finish_insertion()
  local callback = finish_callback
  finish_callback = nil
  if callback then callback() end
end

return M
