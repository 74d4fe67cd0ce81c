"""The plugin's keymaps and their interaction with user mappings, menus, snippets and macros."""

import pytest

from tests.editors.neovim.ground_truth import type_and_wait_for_screen


@pytest.mark.parametrize("key", ["<Esc>", "<C-c>"])
def test_leaving_insert_mode_clears_ghost_text_and_keymaps(editor, key):
    type_and_wait_for_screen(editor)
    editor.type_keys(key)
    editor.wait_until(lambda: not editor.get_virtual_text())
    assert editor.nvim.current.buffer.api.get_keymap("i") == []
    type_and_wait_for_screen(editor, "A")


@pytest.mark.parametrize("user_mapping", ["inoremap <buffer> <Tab> mine", "inoremap <buffer> <expr> <Tab> 'mi' . 'ne'"])
def test_user_tab_mapping_is_restored(editor, user_mapping):
    editor.run_command(user_mapping)
    type_and_wait_for_screen(editor)
    editor.type_keys("x<Tab>")
    type_and_wait_for_screen(editor, "<CR>total", "totalxmine\ntotal = price * count")
    editor.type_keys("<Tab><Tab>")
    assert editor.save_and_read() == "totalxmine\ntotal = price * countmine\n"


def test_plug_mappings_and_lua_functions_accept_completion(editor):
    editor.run_command("imap <buffer> <Tab> <Plug>(fim-lsp-accept)\nimap <buffer> <C-l> <Plug>(fim-lsp-accept-word)")
    editor.run_command("""inoremap <buffer> <expr> <C-j> v:lua.require'fim-lsp'.accept() ? '' : '?'""")
    type_and_wait_for_screen(editor)
    editor.type_keys("<C-l>")
    assert editor.nvim.current.line == "total ="
    editor.type_keys("<C-j><C-j><Tab>")
    assert editor.save_and_read() == "total = price * count?  \n"


def test_menu_with_selection_takes_precedence_for_tab(editor):
    editor.run_command("inoremap <buffer> <expr> <Tab> pumvisible() ? '<C-n>' : '<Tab>'")
    editor.type_keys("it<Cmd>call complete(1, ['total', 'tomato'])<CR>")
    editor.wait_until(editor.get_virtual_text)
    editor.type_keys("<Tab>")
    assert editor.save_and_read() == "tomato\n"


def test_ghost_text_takes_precedence_over_menu_without_selection(editor):
    editor.run_command("set completeopt=menuone,noselect")
    editor.type_keys("itot<Cmd>call complete(1, ['totally', 'totem'])<CR>a")
    editor.wait_until(lambda: editor.get_virtual_text() and editor.nvim.call("pumvisible"))
    editor.type_keys("<Tab>")
    assert not editor.nvim.call("pumvisible")
    assert editor.save_and_read() == "total = price * count\n"


def test_tab_still_jumps_in_a_snippet(editor):
    if not editor.nvim.call("has", "nvim-0.11"):  # 0.11 has this mapping by default
        editor.run_command("inoremap <buffer> <Tab> <Cmd>lua vim.snippet.jump(1)<CR>")
    editor.type_keys('i<Cmd>lua vim.snippet.expand("$1\\nend $2.")<CR>')
    type_and_wait_for_screen(editor, "total", "total = price * count\nend .")
    editor.type_keys("<M-Right><Tab>here")
    assert editor.save_and_read() == "total =\nend here.\n"
    editor.exec_lua("vim.snippet.stop()")


def test_macros_get_no_suggestions(editor):
    editor.exec_lua("""
        local connection = require('fim-lsp.connection')
        _G.real_request, _G.was_requested = connection.request, false
        connection.request = function(...) was_requested = true return real_request(...) end
    """)
    for keys in ["qq", "o", "total", "<Tab>", "<Esc>", "q", "@q"]:
        editor.type_keys(keys)
        assert not editor.get_virtual_text()
    assert not editor.exec_lua("require('fim-lsp.connection').request = real_request return was_requested")
    assert editor.save_and_read() == "\ntotal   \ntotal   \n"
