-- Synchronizes buffers with the server (didOpen, didChange and didClose).

local connection = require('fim-lsp.connection')
local text = require('fim-lsp.text')

local api = vim.api
local M = {}

-- Sending a larger buffer would block the editor on BufEnter.
local MAX_BUFFER_BYTES = 10 * 1000 * 1000

---@class fim.Document
---@field uri string
---@field language string
---@field version integer
---@field lines string[] The server's copy of the text.
---@field unchanged? { above: integer, below: integer } Line counts before and after the unsent edits, if any.

local documents = {} ---@type table<integer, fim.Document>

---@param buf integer
function M.is_eligible(buf)
  return vim.bo[buf].buftype == ''
    and vim.bo[buf].modifiable
    and api.nvim_buf_get_offset(buf, api.nvim_buf_line_count(buf)) <= MAX_BUFFER_BYTES
end

---@param buf integer
function M.get_language_id(buf) return vim.bo[buf].filetype ~= '' and vim.bo[buf].filetype or 'plaintext' end

local function get_uri(buf)
  return api.nvim_buf_get_name(buf) == '' and 'untitled:' .. buf or vim.uri_from_bufnr(buf)
end

local function read_lines(buf, first, last)
  return vim.tbl_map(text.sanitize_line, api.nvim_buf_get_lines(buf, first, last, true))
end

local function close_document(buf)
  connection.notify('textDocument/didClose', { textDocument = { uri = documents[buf].uri } })
  documents[buf] = nil
end

--- Sends the edits since the last call as one didChange.
---@param buf integer
function M.flush_changes(buf)
  local document = documents[buf]
  if not (document and document.unchanged) then return end
  local lines = document.lines
  local above, below = document.unchanged.above, document.unchanged.below
  document.unchanged = nil
  local old_lines = vim.list_slice(lines, above + 1, #lines - below)
  local new_lines = read_lines(buf, above, api.nvim_buf_line_count(buf) - below)
  if #old_lines == #new_lines then
    for index, line in ipairs(new_lines) do
      lines[above + index] = line
    end
  else
    local updated_lines = vim.list_extend(vim.list_slice(lines, 1, above), new_lines)
    document.lines = vim.list_extend(updated_lines, lines, #lines - below + 1)
  end
  local change = text.compute_change(old_lines, new_lines, above)
  if not change then return end
  document.version = document.version + 1
  connection.notify('textDocument/didChange', {
    textDocument = { uri = document.uri, version = document.version },
    contentChanges = { change },
  })
end

local function open_document(buf)
  local document = {
    uri = get_uri(buf),
    language = M.get_language_id(buf),
    version = 0,
    lines = read_lines(buf, 0, -1),
  }
  documents[buf] = document
  local function on_invalidated()
    if documents[buf] == document then close_document(buf) end
  end
  api.nvim_buf_attach(buf, false, {
    on_lines = function(_, _, _, first, _, new_last)
      if documents[buf] ~= document then return true end
      local line_count = api.nvim_buf_line_count(buf)
      -- on_lines does not report the empty line that remains after all lines are deleted.
      local below = line_count == 1 and 0 or math.max(0, line_count - new_last)
      if not document.unchanged then vim.schedule(function() M.flush_changes(buf) end) end
      local unchanged = document.unchanged or { above = first, below = below }
      document.unchanged = { above = math.min(unchanged.above, first), below = math.min(unchanged.below, below) }
    end,
    on_reload = on_invalidated,
    on_detach = on_invalidated,
  })
  local item = {
    uri = document.uri,
    languageId = document.language,
    version = 0,
    text = text.join_lines(document.lines),
  }
  connection.notify('textDocument/didOpen', { textDocument = item })
end

--- Synchronizes the current buffer and returns the cursor position. Nil if disconnected or the buffer is ineligible.
---@return lsp.TextDocumentPositionParams?
function M.sync_and_get_position_params()
  local buf = api.nvim_get_current_buf()
  if not (connection.is_open() and M.is_eligible(buf)) then return nil end
  local existing = documents[buf]
  if existing and (existing.uri ~= get_uri(buf) or existing.language ~= M.get_language_id(buf)) then
    close_document(buf)
  end
  if not documents[buf] then open_document(buf) end
  M.flush_changes(buf)
  local row, column = unpack(api.nvim_win_get_cursor(0))
  return { textDocument = { uri = documents[buf].uri }, position = { line = row - 1, character = column } }
end

function M.send_cursor_position()
  local params = M.sync_and_get_position_params()
  if params then connection.notify('fim-lsp/didMoveCursor', params) end
end

--- Returns the buffer for `uri` if its text still matches `version`.
---@return integer?
function M.find_buffer_at_version(uri, version)
  for buf, document in pairs(documents) do
    if document.uri == uri and document.version == version and not document.unchanged then return buf end
  end
end

function M.clear() documents = {} end

return M
