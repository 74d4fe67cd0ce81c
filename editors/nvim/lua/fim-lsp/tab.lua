-- The other uses of Tab in Insert mode: completion menus, snippets, indentation and alignment.

local M = {}

local COMMENT_STARTS = { '//', '/*', '#', '-- ' }

local function get_loaded_module(name) return type(package.loaded[name]) == 'table' and package.loaded[name] or {} end

---@param key string
function M.is_tab(key) return vim.keycode(key) == '\t' end

function M.has_menu_selection()
  local cmp, blink = get_loaded_module('cmp'), get_loaded_module('blink.cmp')
  return (vim.fn.pumvisible() == 1 and vim.fn.complete_info({ 'selected' }).selected >= 0)
    or (cmp.get_selected_entry and cmp.visible() and cmp.get_selected_entry())
    or (blink.is_menu_visible and blink.is_menu_visible() and blink.get_selected_item())
end

function M.can_snippet_jump()
  local luasnip = get_loaded_module('luasnip')
  return vim.snippet.active({ direction = 1 }) or (luasnip.locally_jumpable and luasnip.locally_jumpable(1))
end

--- Whether Tab indents or aligns here: in the indentation, after a tab or two spaces, or where the line's code ends.
function M.is_at_whitespace_position()
  local line, column = vim.api.nvim_get_current_line(), vim.fn.col('.')
  local before, after = line:sub(1, column - 1), vim.trim(line:sub(column))
  if before:find('^%s*$') or before:find('\t$') or before:find('  $') or after == '' then return true end
  return vim.iter(COMMENT_STARTS):any(function(start) return vim.startswith(after, start) end)
end

return M
