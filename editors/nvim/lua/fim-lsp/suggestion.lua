-- An inline completion, and its remainder after the user has typed part of it. Rows, columns and offsets are 0-based.

local api = vim.api
local M = {}

---@class fim.CursorContext
---@field buf integer
---@field row integer
---@field column integer
---@field line string
---@field lines_below_count integer

--- A character after the cursor that the suggestion's text also contains, at byte `offset`.
---@alias fim.AutoClosedCharacter { character: string, offset: integer }

---@class fim.Suggestion
---@field cursor fim.CursorContext The cursor at the time of the request.
---@field line_prefix string The line before the item's range.
---@field text string
---@field auto_closed fim.AutoClosedCharacter[]
---@field line_suffix string The line after the item's range.

--- Accepting replaces the cursor's line from `start_column` to the last auto-closed character with `text`.
---@class fim.Remainder
---@field cursor fim.CursorContext
---@field start_column integer Left of the cursor only if the text changes the indentation.
---@field text string
---@field auto_closed fim.AutoClosedCharacter[]

local UTF8_CHARACTER_PATTERN = '[^\128-\191][\128-\191]*'
local OPENING_BRACKETS = { [')'] = '(', [']'] = '[', ['}'] = '{' }

---@return fim.CursorContext
function M.get_cursor_context()
  local row, column = unpack(api.nvim_win_get_cursor(0))
  return {
    buf = api.nvim_get_current_buf(),
    row = row - 1,
    column = column,
    line = api.nvim_get_current_line(),
    lines_below_count = api.nvim_buf_line_count(0) - row,
  }
end

---@param item lsp.InlineCompletionItem
---@param cursor fim.CursorContext
---@return fim.Suggestion
function M.from_item(item, cursor)
  local text = item.insertText --[[@as string]]
  local end_column = item.range['end'].character
  local replaced_at = vim.tbl_get(item, 'data', 'replacedAt') or {}
  local auto_closed = {}
  local offsets = vim.str_utf_pos(text)
  for character in cursor.line:sub(cursor.column + 1, end_column):gmatch(UTF8_CHARACTER_PATTERN) do
    local code_point = replaced_at[#auto_closed + 1] or #offsets
    table.insert(auto_closed, { character = character, offset = (offsets[code_point + 1] or #text + 1) - 1 })
  end
  local line_prefix = cursor.line:sub(1, item.range.start.character)
  return {
    cursor = cursor,
    line_prefix = line_prefix,
    text = text,
    auto_closed = auto_closed,
    line_suffix = cursor.line:sub(end_column + 1),
  }
end

--- Returns the first offset in `text`, from `start_offset`, at which `closing` closes an open bracket or quote.
---@return integer?
local function find_closing_offset(text, start_offset, closing)
  local depth = 0
  for offset = start_offset, #text - 1 do
    local character = text:sub(offset + 1, offset + 1)
    if character == closing and depth == 0 then return offset end
    if character == OPENING_BRACKETS[closing] then
      depth = depth + 1
    elseif character == closing then
      depth = depth - 1
    end
  end
end

--- Maps the characters in `between` (from the cursor to the line suffix) to offsets in `text`: first those that an
--- auto-pairs plugin added, then the suggestion's remaining auto-closed characters. Nil if they do not match.
---@return fim.AutoClosedCharacter[]?
local function match_auto_closed(suggestion, consumed_length, between, text)
  local remaining = {}
  local remaining_text = ''
  for _, closing in ipairs(suggestion.auto_closed) do
    if closing.offset >= consumed_length then
      table.insert(remaining, { character = closing.character, offset = closing.offset - consumed_length })
      remaining_text = remaining_text .. closing.character
    end
  end
  if not vim.endswith(between, remaining_text) then return nil end
  local added = {}
  local start_offset = 0
  for character in between:sub(1, #between - #remaining_text):gmatch('.') do
    local offset = character:find('[])}\'"`]') and find_closing_offset(text, start_offset, character)
    if not offset or (remaining[1] and offset >= remaining[1].offset) then return nil end
    table.insert(added, { character = character, offset = offset })
    start_offset = offset + 1
  end
  return vim.list_extend(added, remaining)
end

--- Reads the buffer on each call, because no autocommand fires between keys in the typeahead buffer.
---@param suggestion fim.Suggestion
---@return fim.Remainder? remainder Nil if the buffer has diverged from the suggestion, or all of it has been typed.
function M.get_remainder(suggestion)
  local origin = suggestion.cursor
  local cursor = M.get_cursor_context()
  local line_prefix, line_suffix = suggestion.line_prefix, suggestion.line_suffix
  if cursor.buf ~= origin.buf or cursor.row < origin.row then return nil end
  if cursor.lines_below_count ~= origin.lines_below_count then return nil end
  local before = table.concat(api.nvim_buf_get_text(0, origin.row, 0, cursor.row, cursor.column, {}), '\n')
  local after = cursor.line:sub(cursor.column + 1)
  if not (vim.startswith(before, line_prefix) and vim.endswith(after, line_suffix)) then return nil end

  local typed = before:sub(#line_prefix + 1)
  local between = after:sub(1, #after - #line_suffix)
  local start_column = cursor.column
  local consumed_length = #typed
  if not vim.startswith(suggestion.text, typed) then
    if before ~= origin.line:sub(1, origin.column) then return nil end
    start_column = #line_prefix
    consumed_length = 0
  end
  local text = suggestion.text:sub(consumed_length + 1)
  local auto_closed = match_auto_closed(suggestion, consumed_length, between, text)
  if not auto_closed or text == between then return nil end
  return { cursor = cursor, start_column = start_column, text = text, auto_closed = auto_closed }
end

return M
