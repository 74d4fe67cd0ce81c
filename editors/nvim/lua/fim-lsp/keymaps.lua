-- The <Plug> mappings, and the temporary mappings that exist only while a completion or a next edit is visible.

local config = require('fim-lsp.config')
local tab = require('fim-lsp.tab')

local api = vim.api
local M = {}

local actions ---@type table<fim.Action|'is_visible', fun(): boolean>
local next_edit ---@type table
local invoke_key ---@type string?

---@class fim.TemporaryKeymap
---@field mode 'i'|'n'
---@field key string
---@field callback function Distinguishes this mapping from one that has replaced it.
---@field shadowed table The maparg() result for the mapping that this one shadows.

local temporary_keymaps = {} ---@type fim.TemporaryKeymap[]
local mapped_buffer ---@type integer?
local active = { completion = false, next_edit = false }

local function get_plug_name(action) return ('<Plug>(fim-lsp-%s)'):format((action:gsub('_', '-'))) end
local function format_description(action) return 'fim-lsp: ' .. action:gsub('_', ' ') end
local function get_mapping(key, mode) return vim.fn.maparg(key, mode or 'i', false, true) end
local function feed_key(key, mode) api.nvim_feedkeys(vim.keycode(key), 'i' .. mode, false) end

--- Returns the configured key for `action`, or else a key that the user has mapped to its <Plug> mapping.
---@return string?
local function find_key(action, mode)
  if config.keys[action] then return config.keys[action] end
  for _, map in ipairs(vim.list_extend(api.nvim_buf_get_keymap(0, mode), api.nvim_get_keymap(mode))) do
    if map.rhs == get_plug_name(action) then return map.lhs end
  end
end

--- Whether a menu or a snippet has priority for `key` in Insert mode.
local function is_reserved(key)
  if not tab.is_tab(key) then return false end
  local keymap = vim.iter(temporary_keymaps):find(function(entry) return entry.mode == 'i' and entry.key == key end)
  local user_map = keymap and keymap.shadowed or get_mapping(key)
  -- Tab jumps in a snippet only if it is mapped.
  return tab.has_menu_selection() or (next(user_map) ~= nil and tab.can_snippet_jump())
end

--- Whether the `accept` key acts on the next edit. The single source of truth for the label and the mapping.
local function is_accept_key_for_next_edit(mode)
  local key = config.keys.accept
  if not key or mode == 'n' then return key and true or false end
  if tab.is_tab(key) and tab.has_menu_selection() then return false end
  if actions.is_visible() then return false end
  if next_edit.is_in_chain() then return true end
  return not (is_reserved(key) or (tab.is_tab(key) and tab.is_at_whitespace_position()))
end

--- Returns the display name of the key that currently acts on the next edit.
---@param mode 'i'|'n'
---@return string?
function M.get_next_edit_key_name(mode)
  local key = is_accept_key_for_next_edit(mode) and config.keys.accept or find_key('follow', mode)
  return key and (key:gsub('^<([^<>]+)>$', '%1'):gsub('^[MA]%-', 'Alt-'):gsub('^C%-', 'Ctrl-'):gsub('CR$', 'Enter'))
end

local function remove_temporary_keymaps()
  if mapped_buffer and api.nvim_buf_is_valid(mapped_buffer) then
    api.nvim_buf_call(mapped_buffer, function()
      for index = #temporary_keymaps, 1, -1 do
        local keymap = temporary_keymaps[index]
        if get_mapping(keymap.key, keymap.mode).callback == keymap.callback then
          vim.keymap.del(keymap.mode, keymap.key, { buffer = true })
          if keymap.shadowed.buffer == 1 then vim.fn.mapset(keymap.mode, false, keymap.shadowed) end
        end
      end
    end)
  end
  temporary_keymaps = {}
  mapped_buffer = nil
end

---@return boolean is_handled
local function run_action(keymap, action)
  if action == 'follow' or (action == 'accept' and is_accept_key_for_next_edit(keymap.mode)) then
    return next_edit.jump_or_accept()
  end
  if keymap.mode == 'i' and is_reserved(keymap.key) then return false end
  if actions.is_visible() then return actions[action]() or true end
  if action ~= 'dismiss' then return false end
  local was_in_chain = next_edit.is_in_chain()
  return next_edit.dismiss() or was_in_chain
end

local function add_temporary_keymap(mode, key, action)
  local keymap = { mode = mode, key = key, shadowed = get_mapping(key, mode) }
  -- Not an <expr> mapping: Neovim evaluates those before earlier keys in the typeahead buffer are inserted.
  function keymap.callback()
    if run_action(keymap, action) then return end
    -- If another plugin has saved this mapping as its fallback, feeding the key with remapping would recurse.
    local is_fallback = not vim.list_contains(temporary_keymaps, keymap)
      or get_mapping(key, mode).callback ~= keymap.callback
    remove_temporary_keymaps()
    feed_key(key, is_fallback and 'n' or 'm')
  end
  vim.keymap.set(mode, key, keymap.callback, { buffer = true, nowait = true, desc = format_description(action) })
  table.insert(temporary_keymaps, keymap)
end

---@param feature 'completion'|'next_edit'
---@param is_active boolean
function M.set_active(feature, is_active)
  if active[feature] == is_active and mapped_buffer == api.nvim_get_current_buf() then return end
  active[feature] = is_active
  remove_temporary_keymaps()
  if not (active.completion or active.next_edit) then return end
  mapped_buffer = api.nvim_get_current_buf()
  for action, key in pairs(config.keys) do
    local is_for_next_edit = active.next_edit and (action == 'accept' or action == 'dismiss' or action == 'follow')
    local is_for_completion = active.completion and action ~= 'invoke' and action ~= 'follow'
    if key and (is_for_next_edit or is_for_completion) then add_temporary_keymap('i', key, action) end
    -- In Normal mode CTRL-] follows a tag.
    if key and is_for_next_edit then add_temporary_keymap('n', action == 'dismiss' and '<Esc>' or key, action) end
  end
end

---@param functions table<fim.Action|'is_visible', fun(): boolean>
---@param next_edit_module table Injected, because that module requires this one.
function M.create_keymaps(functions, next_edit_module)
  actions = functions
  next_edit = next_edit_module
  vim.keymap.set('n', get_plug_name('follow'), next_edit.jump_or_accept, { desc = format_description('follow') })
  remove_temporary_keymaps()
  for _, action in ipairs(config.actions) do
    vim.keymap.set('i', get_plug_name(action), function()
      -- If the user has mapped Tab to this action, Tab must still indent when the action does nothing.
      if not actions[action]() and get_mapping('<Tab>').rhs == get_plug_name(action) then feed_key('<Tab>', 'n') end
    end, { desc = format_description(action) })
  end

  -- The `invoke` mapping is permanent, so it is created only if its key is unmapped.
  if invoke_key and get_mapping(invoke_key).rhs == get_plug_name('invoke') then
    vim.keymap.del('i', invoke_key)
  end
  invoke_key = nil
  if config.keys.invoke and not next(get_mapping(config.keys.invoke)) then
    invoke_key = config.keys.invoke
    vim.keymap.set('i', invoke_key, get_plug_name('invoke'), { desc = format_description('invoke') })
  end
end

return M
