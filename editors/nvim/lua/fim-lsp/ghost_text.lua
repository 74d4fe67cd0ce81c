-- Renders a suggestion as virtual text, so that the line appears as it will after an accept.

local api = vim.api
local M = {}

local NAMESPACE = api.nvim_create_namespace('fim-lsp')
local SUGGESTION_HIGHLIGHT = 'FimLspSuggestion'
local COUNT_HIGHLIGHT = 'FimLspCount'

local marked_buffer ---@type integer?

function M.define_highlights()
  for name, base_group in pairs({ [SUGGESTION_HIGHLIGHT] = 'Comment', [COUNT_HIGHLIGHT] = 'NonText' }) do
    -- The default colorscheme defines no `ctermfg` for these groups.
    local attributes = api.nvim_get_hl(0, { name = base_group, link = false })
    api.nvim_set_hl(0, name, vim.tbl_extend('keep', attributes, { ctermfg = 'DarkGray', default = true }))
  end
end

--- Returns the width in screen cells. Unlike strdisplaywidth(), ignores 'linebreak' and 'showbreak'.
local function get_display_width(text) return api.nvim_strwidth(text) end

--- Replaces tabs with spaces, because virtual text ignores tab stops.
---@param text string
---@param line_prefix string The text before `text` on its line, with tabs expanded.
local function expand_tabs(text, line_prefix)
  local expanded = line_prefix
  for segment, tab in text:gmatch('([^\t]*)(\t?)') do
    expanded = expanded .. segment
    if tab ~= '' then expanded = expanded .. (' '):rep(vim.fn.strdisplaywidth(tab, get_display_width(expanded))) end
  end
  return expanded:sub(#line_prefix + 1)
end

--- Scrolls `row_count` virtual lines below the cursor into view. Neovim does not scroll for virtual lines.
local function scroll_into_view(row_count)
  local hidden_row_count = vim.fn.winline() + row_count - vim.fn.winheight(0)
  if hidden_row_count > 0 then
    vim.fn.winrestview({ topline = math.min(vim.fn.line('w0') + hidden_row_count, vim.fn.line('.')) })
  end
end

function M.clear()
  if marked_buffer and api.nvim_buf_is_valid(marked_buffer) then
    api.nvim_buf_clear_namespace(marked_buffer, NAMESPACE, 0, -1)
  end
  marked_buffer = nil
end

---@param remainder fim.Remainder
---@param label? string The index among the alternatives, such as "2/3".
function M.draw(remainder, label)
  M.clear()
  local cursor = remainder.cursor
  marked_buffer = cursor.buf
  local function set_extmark(column, options)
    api.nvim_buf_set_extmark(cursor.buf, NAMESPACE, cursor.row, column, options)
  end

  local lines = vim.split(remainder.text, '\n', { plain = true })
  local first_line = table.remove(lines, 1)
  local column = remainder.start_column
  local offset = 0
  local rendered_prefix = expand_tabs(cursor.line:sub(1, column), '')
  local function append_rendered(text)
    text = expand_tabs(text, rendered_prefix)
    rendered_prefix = rendered_prefix .. text
    return text
  end
  local function draw_inline(text)
    if text == '' then return end
    -- Not hl_mode 'combine', which would spread MatchParen over the text.
    set_extmark(column, { virt_text = { { append_rendered(text), SUGGESTION_HIGHLIGHT } }, virt_text_pos = 'inline' })
  end

  -- Auto-closed characters keep their position, and the ghost text is rendered around them.
  local auto_closed_end = cursor.column
  for _, closing in ipairs(remainder.auto_closed) do
    auto_closed_end = auto_closed_end + #closing.character
    if remainder.start_column == cursor.column and closing.offset < #first_line then
      draw_inline(first_line:sub(offset + 1, closing.offset))
      append_rendered(closing.character)
      column = auto_closed_end
      offset = closing.offset + #closing.character
    end
  end

  local line_suffix = cursor.line:sub(auto_closed_end + 1)
  local count_chunk = { label and ' ' .. label or '', COUNT_HIGHLIGHT }
  if column == auto_closed_end and (#lines == 0 or line_suffix == '') then
    draw_inline(first_line:sub(offset + 1))
    if label and #lines == 0 then
      set_extmark(0, { virt_text = { { label, COUNT_HIGHLIGHT } }, hl_mode = 'combine' })
    end
  else
    -- The existing text moves left or down after an accept, so cover it with an overlay.
    local covered_width = get_display_width(expand_tabs(cursor.line:sub(column + 1), rendered_prefix))
    local new_text = append_rendered(first_line:sub(offset + 1))
    local moved_text = append_rendered(#lines == 0 and line_suffix or '')
    local padding = (' '):rep(covered_width - get_display_width(new_text .. moved_text))
    local chunks = {
      { new_text, SUGGESTION_HIGHLIGHT },
      { moved_text, 'Normal' },
      #lines == 0 and count_chunk or { '' },
      { padding },
    }
    set_extmark(column, { virt_text = chunks, virt_text_pos = 'overlay' })
  end

  local virtual_lines = {}
  for index, line in ipairs(lines) do
    virtual_lines[index] = { { expand_tabs(line, ''), SUGGESTION_HIGHLIGHT } }
  end
  if #virtual_lines > 0 then
    local last_line = virtual_lines[#virtual_lines]
    vim.list_extend(last_line, { { expand_tabs(line_suffix, last_line[1][1]), 'Normal' }, count_chunk })
    set_extmark(0, { virt_lines = virtual_lines })
    scroll_into_view(#virtual_lines)
  end
end

return M
