-- Converts buffer lines to LSP text and changes. Columns are byte offsets in both (position encoding utf-8).

local M = {}

-- By lead byte. These bounds exclude overlong encodings, surrogates and code points above U+10FFFF.
local MIN_SECOND_BYTE = { [0xE0] = 0xA0, [0xF0] = 0x90 }
local MAX_SECOND_BYTE = { [0xED] = 0x9F, [0xF4] = 0x8F }

--- Returns the length of the multibyte UTF-8 sequence that starts with `lead_byte`, or 0 if it cannot start one.
local function get_sequence_length(lead_byte)
  if lead_byte > 0xF4 or lead_byte < 0xC2 then return 0 end
  if lead_byte >= 0xF0 then return 4 end
  return lead_byte >= 0xE0 and 3 or 2
end

--- Keeps the valid UTF-8 character at the start of `bytes`, if any, and replaces each other byte with '?'.
local function sanitize_sequence(bytes)
  local lead_byte, second_byte = bytes:byte(1, 2)
  local length = get_sequence_length(lead_byte)
  local min_byte = MIN_SECOND_BYTE[lead_byte] or 0x80
  local max_byte = MAX_SECOND_BYTE[lead_byte] or 0xBF
  if length == 0 or #bytes < length or second_byte < min_byte or second_byte > max_byte then length = 0 end
  return bytes:sub(1, length) .. ('?'):rep(#bytes - length)
end

--- Returns valid UTF-8 of the same byte length as `line`, without NUL, CR or LF.
---@param line string
---@return string
function M.sanitize_line(line)
  if not line:find('[%z\r\n\128-\255]') then return line end
  return (line:gsub('[%z\r\n]', ' '):gsub('[\128-\255][\128-\191]*', sanitize_sequence))
end

---@param lines string[]
function M.join_lines(lines) return #lines == 0 and '' or table.concat(lines, '\n') .. '\n' end

local function is_continuation_byte(text, offset)
  local byte = text:byte(offset + 1)
  return byte ~= nil and byte >= 0x80 and byte < 0xC0
end

local function offset_to_position(text, offset, first_row)
  local lines = vim.split(text:sub(1, offset), '\n', { plain = true })
  return { line = first_row + #lines - 1, character = #lines[#lines] }
end

--- Returns the minimal edit from `old_lines` to `new_lines`, so that the server can detect typed and accepted text.
---@param old_lines string[]
---@param new_lines string[]
---@param first_row integer
---@return lsp.TextDocumentContentChangeEvent?
function M.compute_change(old_lines, new_lines, first_row)
  local old_text, new_text = M.join_lines(old_lines), M.join_lines(new_lines)
  if old_text == new_text then return nil end
  local min_length = math.min(#old_text, #new_text)
  local prefix_length = 0
  local suffix_length = 0
  -- The final newline belongs to the common suffix, so that Enter at the end of a line edits that line, not the next.
  while prefix_length < min_length - 1 and old_text:byte(prefix_length + 1) == new_text:byte(prefix_length + 1) do
    prefix_length = prefix_length + 1
  end
  while is_continuation_byte(old_text, prefix_length) do
    prefix_length = prefix_length - 1
  end
  while
    suffix_length < min_length - prefix_length
    and old_text:byte(#old_text - suffix_length) == new_text:byte(#new_text - suffix_length)
  do
    suffix_length = suffix_length + 1
  end
  while is_continuation_byte(old_text, #old_text - suffix_length) do
    suffix_length = suffix_length - 1
  end
  return {
    range = {
      start = offset_to_position(old_text, prefix_length, first_row),
      ['end'] = offset_to_position(old_text, #old_text - suffix_length, first_row),
    },
    text = new_text:sub(prefix_length + 1, #new_text - suffix_length),
  }
end

return M
