-- A chain of next-edit suggestions, each rendered as an inline diff. One key press jumps to it, and the next accepts.

local connection = require('fim-lsp.connection')
local documents = require('fim-lsp.documents')
local keymaps = require('fim-lsp.keymaps')
local label = require('fim-lsp.label')

local api = vim.api
local M = {}

local NAMESPACE = api.nvim_create_namespace('fim-lsp-follow-up')

---@class fim.EditSuggestion
---@field uri string
---@field version integer
---@field edits lsp.TextEdit[]
---@field remaining_count integer Includes this suggestion.

--- Exists from the first jump until the user moves the cursor or edits. The `accept` key inserts no text meanwhile.
---@class fim.Chain
---@field cursor_state integer[] The cursor after the last jump or accept.
---@field phase 'at_edit'|'waiting'|'before_edit'|'done'|'withdrawn'
---@field queued_press_count integer Key presses received in the phase `waiting`, before the server's reply.

local suggestion ---@type fim.EditSuggestion?
local chain ---@type fim.Chain?
local diff_buffer ---@type integer?
local is_drawn = false

local PHASE_LABELS = { waiting = 'Waiting for the next edit', done = 'All edits done', withdrawn = 'No more edits' }

--- Returns the suggestion's buffer, or nil if it has changed since the suggestion was computed.
---@return integer?
local function get_target_buffer()
  return suggestion and documents.find_buffer_at_version(suggestion.uri, suggestion.version)
end

local function get_cursor_state()
  return { api.nvim_get_current_buf(), vim.b.changedtick, unpack(api.nvim_win_get_cursor(0)) }
end

local function set_phase(phase)
  chain = { cursor_state = get_cursor_state(), phase = phase, queued_press_count = 0 }
end

--- Queries the editor on each call, because no autocommand fires between keys in the typeahead buffer.
function M.is_in_chain() return chain ~= nil and vim.deep_equal(chain.cursor_state, get_cursor_state()) end

local function get_phase() return M.is_in_chain() and assert(chain).phase or nil end

--- Returns the mode if suggestions are shown and capture keys in it. Nil in a macro, which must be deterministic.
---@return 'i'|'n'|nil
local function get_active_mode()
  if vim.fn.reg_recording() ~= '' or vim.fn.reg_executing() ~= '' then return nil end
  if not documents.is_eligible(api.nvim_get_current_buf()) then return nil end
  local mode = api.nvim_get_mode().mode
  return mode == 'n' and 'n' or mode:match('^i')
end

function M.is_visible() return get_target_buffer() ~= nil and get_active_mode() ~= nil end

local function split_lines(edit) return vim.split(edit.newText, '\r?\n') end

local function draw_diff(buf)
  diff_buffer = buf
  for _, edit in ipairs(assert(suggestion).edits) do
    local start, stop = edit.range.start, edit.range['end']
    local removed = { end_row = stop.line, end_col = stop.character, hl_group = 'FimLspRemoved', strict = false }
    api.nvim_buf_set_extmark(buf, NAMESPACE, start.line, start.character, removed)
    local chunks = vim.tbl_map(
      function(line) return { { (line:gsub('\t', (' '):rep(vim.bo[buf].tabstop))), 'FimLspAdded' } } end,
      split_lines(edit)
    )
    local first = table.remove(chunks, 1)
    local added = { virt_text = first, virt_text_pos = 'inline', virt_lines = chunks, strict = false }
    api.nvim_buf_set_extmark(buf, NAMESPACE, stop.line, stop.character, added)
  end
end

---@return string?
local function format_label(mode)
  local buf, phase = get_target_buffer(), get_phase()
  if not (suggestion and buf) then return PHASE_LABELS[phase] end
  local action = 'accept'
  if phase ~= 'at_edit' then
    local file_prefix = ''
    if buf ~= api.nvim_get_current_buf() then
      file_prefix = vim.fn.fnamemodify(api.nvim_buf_get_name(buf), ':t') .. ' '
    end
    action = ('next edit, %sline %d'):format(file_prefix, suggestion.edits[1].range.start.line + 1)
  end
  local key_name = keymaps.get_next_edit_key_name(mode)
  return ('%s%s (%d left)'):format(key_name and key_name .. ': ' or '', action, suggestion.remaining_count)
end

--- Call after any event that can change the label's text or position.
function M.redraw()
  if not (suggestion or chain or is_drawn) then return end
  if diff_buffer and api.nvim_buf_is_valid(diff_buffer) then
    api.nvim_buf_clear_namespace(diff_buffer, NAMESPACE, 0, -1)
  end
  diff_buffer = nil
  local buf, mode = get_target_buffer(), get_active_mode()
  if not M.is_in_chain() then chain = nil end
  if buf and mode then draw_diff(buf) end
  local text = mode and format_label(mode)
  label.set_text(text)
  is_drawn = text ~= nil
  -- The mappings stay active in other modes, because no redraw runs between keys in the typeahead buffer.
  keymaps.set_active('next_edit', (buf or chain) ~= nil and documents.is_eligible(api.nvim_get_current_buf()))
end

local function apply_suggestion(buf)
  local edits = assert(suggestion).edits
  -- Assigning 'undolevels' closes the undo block, also in Insert mode.
  vim.go.undolevels = vim.go.undolevels
  for index = #edits, 1, -1 do
    local start, stop = edits[index].range.start, edits[index].range['end']
    local lines = split_lines(edits[index])
    -- The server's text ends with a newline, for which the buffer has no line.
    if stop.line == api.nvim_buf_line_count(buf) then
      api.nvim_buf_set_lines(buf, start.line, -1, true, {})
    else
      api.nvim_buf_set_text(buf, start.line, start.character, stop.line, stop.character, lines)
      api.nvim_win_set_cursor(0, { start.line + #lines, (#lines == 1 and start.character or 0) + #lines[#lines] })
    end
  end
  vim.go.undolevels = vim.go.undolevels
  documents.flush_changes(buf)
end

--- Neovim scrolls horizontally only for the cursor, which could leave the new text outside the window.
local function reveal_new_text(edit)
  if vim.wo.wrap then return end
  local overflow = vim.fn.wincol() + api.nvim_strwidth(split_lines(edit)[1]) - api.nvim_win_get_width(0)
  if overflow > 0 then vim.fn.winrestview({ leftcol = vim.fn.winsaveview().leftcol + overflow + 1 }) end
end

local function jump_to_suggestion(buf)
  local edit = assert(suggestion).edits[1]
  local stop = edit.range.start.line == edit.range['end'].line and edit.range['end'] or edit.range.start
  vim.cmd([[call setpos("''", getpos('.'))]])
  if buf ~= api.nvim_get_current_buf() and vim.fn.win_gotoid(vim.fn.bufwinid(buf)) == 0 then
    vim.cmd('hide buffer ' .. buf)
  end
  api.nvim_win_set_cursor(0, { stop.line + 1, stop.character })
  if vim.fn.foldclosed('.') ~= -1 then vim.cmd('foldopen!') end
  reveal_new_text(edit)
end

--- Jumps to the suggestion, or accepts it if the cursor has not moved since the jump.
---@return boolean is_handled Also true for a press that is queued, or ignored after the last suggestion.
function M.jump_or_accept()
  local buf, phase = get_target_buffer(), get_phase()
  if not (get_active_mode() and (buf or phase)) then return false end
  if buf and phase == 'at_edit' then
    apply_suggestion(buf)
    set_phase('waiting')
  elseif buf then
    jump_to_suggestion(buf)
    set_phase('at_edit')
  elseif chain and phase == 'waiting' then
    chain.queued_press_count = chain.queued_press_count + 1
  end
  M.redraw()
  return true
end

---@param params { edit: lsp.TextDocumentEdit?, remaining: integer?, done: boolean? }
function M.handle_notification(params)
  local change = params.edit ~= vim.NIL and params.edit or nil
  suggestion = change
    and {
      uri = change.textDocument.uri,
      version = change.textDocument.version,
      edits = change.edits,
      remaining_count = params.remaining or 1,
    }
  if chain and M.is_in_chain() then
    local press_count = chain.queued_press_count
    if suggestion then
      set_phase('before_edit')
    else
      set_phase(params.done and 'done' or 'withdrawn')
    end
    for _ = 1, press_count do
      M.jump_or_accept()
    end
  end
  M.redraw()
end

--- Skips the suggestion. After the last one, ends the chain and releases the `accept` key.
---@return boolean was_visible
function M.dismiss()
  local was_visible = M.is_visible()
  if was_visible then connection.notify('fim-lsp/didDismissFollowUp', vim.empty_dict()) end
  if was_visible and M.is_in_chain() and assert(suggestion).remaining_count > 1 then
    set_phase('waiting')
  else
    chain = nil
  end
  suggestion = nil
  M.redraw()
  return was_visible
end

--- Requests an update of lines `first` to `last`, or by default of the docstring or comment at the cursor.
---@param first? integer 1-based.
---@param last? integer
function M.request_update(first, last)
  local position_params = documents.sync_and_get_position_params()
  if not position_params then return end
  local start = first and { line = first - 1, character = 0 } or position_params.position
  local range = { start = start, ['end'] = last and { line = last, character = 0 } or start }
  local params = { command = 'fim-lsp.updateFromChange', arguments = { position_params.textDocument.uri, range } }
  connection.request('workspace/executeCommand', params, function() end)
end

function M.define_highlights()
  local removed = api.nvim_get_hl(0, { name = 'DiffDelete', link = false })
  api.nvim_set_hl(0, 'FimLspRemoved', vim.tbl_extend('force', removed, { strikethrough = true, default = true }))
  api.nvim_set_hl(0, 'FimLspLabel', { link = 'Pmenu', default = true })
  api.nvim_set_hl(0, 'FimLspAdded', { link = 'DiffAdd', default = true })
end

return M
