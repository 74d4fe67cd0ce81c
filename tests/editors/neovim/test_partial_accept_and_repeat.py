"""Partial accepts, and repeating an accept with `.`."""

import pytest

from tests.editors.neovim.ground_truth import GROUND_TRUTH_TEXTS, type_and_wait_for_screen

# Stubs `connection.request`, so that each later request returns the text "x" at the cursor.
STUB_REQUEST_LUA = """
local connection = require('fim-lsp.connection')
_G.original_request = connection.request
connection.request = function(_, params, on_result)
  local item = { insertText = 'x', range = { start = params.position, ['end'] = params.position } }
  vim.schedule(function() on_result({ items = { item } }) end)
  return function() end
end
"""


@pytest.mark.parametrize("key", ["<M-Right>", "<M-Down>"], ids=["word", "line"])
@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("che", GROUND_TRUTH_TEXTS[4]),
        ("check(len(it))<Left><Left>", GROUND_TRUTH_TEXTS[4]),
        ("def ar", GROUND_TRUTH_TEXTS[7]),
    ],
)
def test_partial_accepts_produce_same_text_as_full_accept(editor, key, typed, expected):
    type_and_wait_for_screen(editor, "i" + typed, expected)
    editor.exec_lua(STUB_REQUEST_LUA)
    try:
        while "\n".join(editor.nvim.current.buffer[:]) != expected:
            editor.wait_for_screen(expected)
            editor.type_keys(key)
    finally:
        editor.exec_lua("require('fim-lsp.connection').request = original_request")
    assert editor.save_and_read() == expected + "\n"


@pytest.mark.parametrize("accept_keys", ["<Tab>", "<M-Right><M-Right><Tab>"])
def test_dot_repeats_a_change_with_the_accepted_text(editor, tmp_path, accept_keys):
    editor.open_file(tmp_path / "b.py", "old\nolder\n")
    type_and_wait_for_screen(editor, "ciwtot", "total = price * count\nolder")
    editor.type_keys(accept_keys + "<Esc>j.")
    assert editor.save_and_read() == "total = price * count\n" * 2


@pytest.mark.parametrize(
    ("name", "typed", "expected"),
    [
        ("b.py", "def ar", GROUND_TRUTH_TEXTS[7]),
        ("b.go", "func m", GROUND_TRUTH_TEXTS[8]),
        ("b.py", "show('🎉", GROUND_TRUTH_TEXTS[6]),
    ],
)
def test_dot_repeats_indentation_and_multibyte_text(editor, tmp_path, name, typed, expected):
    editor.open_file(tmp_path / name)
    editor.type_keys("i" + typed)
    editor.wait_until(editor.get_virtual_text)
    editor.type_keys("<Tab><Esc>:put! _<CR>:move 0<CR>:1<CR>.")
    assert editor.save_and_read() == f"{expected}\n" * 2


def test_dot_does_not_repeat_existing_closing_bracket(editor, tmp_path):
    editor.open_file(tmp_path / "b.py", "print(old)\nshow(old)\n")
    type_and_wait_for_screen(editor, "fociwfi", "print(first, second)\nshow(old)")
    editor.type_keys("<Tab><Esc>j$h.")
    assert editor.save_and_read() == "print(first, second)\nshow(first, second)\n"


def test_accept_is_not_wrapped_by_textwidth(editor):
    editor.run_command("setlocal textwidth=10 formatoptions=t")
    type_and_wait_for_screen(editor)
    editor.type_keys("<Tab>")
    assert editor.save_and_read() == "total = price * count\n"
    assert editor.nvim.current.buffer.options["formatoptions"] == "t"
