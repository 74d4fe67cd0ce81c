-- Requests inline completions, stores them, and accepts, dismisses or cycles the visible one.

local connection = require('fim-lsp.connection')
local documents = require('fim-lsp.documents')
local ghost_text = require('fim-lsp.ghost_text')
local insertion = require('fim-lsp.insertion')
local keymaps = require('fim-lsp.keymaps')
local log = require('fim-lsp.log')
local next_edit = require('fim-lsp.next_edit')
local status = require('fim-lsp.status')
local suggestion = require('fim-lsp.suggestion')

local api = vim.api
local M = {}

local TRIGGER_KIND_INVOKED = 1
local TRIGGER_KIND_AUTOMATIC = 2
-- For each kind of accept, the Vim regex that matches the accepted part of the text.
local ACCEPT_PATTERNS = {
  all = [[\_.*]],
  word = [[^\_s*\%(\k\+\|\%(\k\@!\_s\@!.\)\+\)\=]],
  line = '^\n*[^\n]*',
}

local candidates = {} ---@type fim.Suggestion[]
local selected ---@type fim.Suggestion?
local is_invoked = false
local is_partially_accepted = false
local last_request_cursor ---@type fim.CursorContext?
local cancel_request = function() end

--- Whether Insert mode is active outside a macro. Macros must be deterministic, so they get no suggestions.
local function is_interactive_insert()
  return api.nvim_get_mode().mode:sub(1, 1) == 'i' and vim.fn.reg_recording() == '' and vim.fn.reg_executing() == ''
end

---@return fim.Remainder?
local function get_visible_remainder()
  return selected and is_interactive_insert() and suggestion.get_remainder(selected) or nil
end

local function find_index(list, target)
  for index, value in ipairs(list) do
    if value == target then return index end
  end
end

local function render()
  candidates = is_interactive_insert() and vim.tbl_filter(suggestion.get_remainder, candidates) or {}
  if next_edit.is_in_chain() and not is_invoked then candidates = {} end
  local index = find_index(candidates, selected) or 1
  selected = candidates[index]
  if selected then
    local count_label = #candidates > 1 and ('%d/%d'):format(index, #candidates) or nil
    ghost_text.draw(assert(get_visible_remainder()), count_label)
    keymaps.set_active('completion', true)
  else
    ghost_text.clear()
    keymaps.set_active('completion', false)
  end
  next_edit.redraw()
end

---@param on_response fun(suggestions: fim.Suggestion[])
local function request_completions(trigger_kind, on_response)
  cancel_request()
  local params = is_interactive_insert() and documents.sync_and_get_position_params()
  if not params then return false end
  local cursor = suggestion.get_cursor_context()
  last_request_cursor = cursor
  params.context = { triggerKind = trigger_kind }
  cancel_request = connection.request('textDocument/inlineCompletion', params, function(result)
    local items = result and result.items or {}
    on_response(vim.tbl_map(function(item) return suggestion.from_item(item, cursor) end, items))
    render()
  end)
  return true
end

--- Renders the suggestion and requests a new one. Called after each edit or cursor move in Insert mode.
function M.update()
  render()
  -- One keystroke fires several events, and a dismissed suggestion must not be requested again.
  if vim.deep_equal(last_request_cursor, suggestion.get_cursor_context()) or next_edit.is_in_chain() then return end
  request_completions(TRIGGER_KIND_AUTOMATIC, function(suggestions)
    -- Keep an invoked or partially accepted suggestion: a replacement could leave its brackets unclosed.
    if (is_invoked or is_partially_accepted) and get_visible_remainder() then return end
    candidates = suggestions
    is_invoked = false
    is_partially_accepted = false
  end)
end

--- Clears the suggestions and cancels the request. The next `update` sends a new request.
function M.reset()
  cancel_request()
  candidates = {}
  last_request_cursor = nil
  render()
end

---@return boolean was_visible
function M.dismiss()
  local was_visible = M.is_visible()
  local params = was_visible and documents.sync_and_get_position_params()
  if params then connection.notify('fim-lsp/didDismiss', params) end
  M.reset()
  last_request_cursor = suggestion.get_cursor_context()
  return was_visible
end

---@return boolean
function M.is_visible() return get_visible_remainder() ~= nil end

--- Inserts `part` of the visible suggestion. Runs between the keys that `accept` feeds.
---@param part 'all'|'word'|'line'
function M.insert_part(part)
  local remainder = get_visible_remainder()
  if not remainder then return end
  -- The server detects accepts from edits, so this edit is sent in a separate didChange.
  documents.flush_changes(remainder.cursor.buf)
  insertion.insert_text(remainder, vim.fn.matchend(remainder.text, ACCEPT_PATTERNS[part]), function()
    documents.flush_changes(remainder.cursor.buf)
    is_partially_accepted = true
    render()
  end)
end

--- Feeds keys, so it also works in an <expr> mapping, where the buffer is locked. CTRL-G u also closes the popup menu.
local function accept(part)
  if not M.is_visible() then return false end
  local insert_keys = ("<Cmd>lua require('fim-lsp.completion').insert_part('%s')<CR>"):format(part)
  api.nvim_feedkeys(vim.keycode('<C-g>u' .. insert_keys .. '<C-g>u'), 'in', false)
  return true
end

function M.accept() return accept('all') end
function M.accept_word() return accept('word') end
function M.accept_line() return accept('line') end

---@param step? 1|-1 Select the suggestion at this offset from the visible one.
local function invoke(step)
  local visible_remainder = step and get_visible_remainder()
  return request_completions(TRIGGER_KIND_INVOKED, function(suggestions)
    if #suggestions == 0 then
      local current_status = status.get()
      return log.echo(current_status.state == 'ready' and 'No suggestion.' or current_status.message)
    end
    candidates = suggestions
    selected = nil
    is_invoked = true
    if not visible_remainder then return end
    local texts = vim.tbl_map(
      function(candidate) return (suggestion.get_remainder(candidate) or {}).text or '' end,
      candidates
    )
    local index = find_index(texts, visible_remainder.text) or (step == 1 and 0 or 1)
    selected = candidates[(index - 1 + step) % #candidates + 1]
  end)
end

function M.invoke() return invoke() end

local function cycle_candidates(step)
  render()
  if not (selected and is_invoked) then return invoke(step) end
  selected = candidates[(find_index(candidates, selected) - 1 + step) % #candidates + 1]
  render()
  return true
end

function M.next() return cycle_candidates(1) end
function M.previous() return cycle_candidates(-1) end

return M
