"""Showing, typing through and accepting inline completions in Neovim."""

import time

import pytest

from tests.editors.neovim.ground_truth import GROUND_TRUTH_TEXTS, type_and_wait_for_screen

AUTO_PAIRS = "inoremap <buffer> ( ()<Left>\ninoremap <buffer> ' ''<Left>"


def test_tab_accepts_visible_completion(editor):
    type_and_wait_for_screen(editor)
    assert editor.nvim.current.line == "total"
    editor.type_keys("<Tab>")
    assert not editor.get_virtual_text()
    editor.type_keys("!")
    assert editor.save_and_read() == "total = price * count!\n"


def test_ghost_text_persists_while_typed_through(editor):
    type_and_wait_for_screen(editor)
    with editor.suspend_server():
        for key in [*" = pr", "<BS>", *"ri"]:
            editor.type_keys(key)
            editor.wait_for_screen("total = price * count")
        editor.type_keys("<Tab>")
        assert editor.save_and_read() == "total = price * count\n"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (" = p<Tab>", "total = price * count"),
        (" = price * count<Tab>", "total = price * count   "),
        ("s<Tab>", "totals  "),
        ("<Tab><Tab>", "total = price * count   "),
        ("<M-Right><M-Right> *<Tab>", "total = price * count"),
        ("<Home><Tab>", "    total"),
        ("<CR><Tab>x", "total\n    x"),
        ("<Esc>A<Tab>", "total   "),
    ],
)
def test_typeahead_neither_duplicates_nor_loses_text(editor, keys, expected):
    type_and_wait_for_screen(editor)
    editor.type_keys(keys)
    assert editor.save_and_read() == expected + "\n"


def test_mismatched_keystroke_clears_ghost_text(editor):
    type_and_wait_for_screen(editor)
    with editor.suspend_server():
        editor.type_keys("x")
        editor.wait_until(lambda: not editor.get_virtual_text())
    assert editor.save_and_read() == "totalx\n"


def test_accept_word_inserts_one_word_at_a_time(editor):
    type_and_wait_for_screen(editor)
    for line in ["total =", "total = price"]:
        editor.type_keys("<M-Right>")
        assert editor.nvim.current.line == line
        editor.wait_for_screen("total = price * count")
    assert editor.save_and_read() == "total = price\n"


def test_each_accept_is_one_undo_step(editor):
    type_and_wait_for_screen(editor)
    editor.type_keys("<M-Right><Tab> + 1<Esc>")
    for line in ["total = price * count", "total =", "total", ""]:
        editor.type_keys("u")
        assert editor.nvim.current.line == line
    editor.type_keys("3<C-r>")
    assert editor.save_and_read() == "total = price * count\n"


@pytest.mark.parametrize(
    ("typed", "line"),
    [
        ("print(fi", "print(first, second)"),
        ("greet('he", "greet('hello world')"),
        ("check(len(it", "check(len(items), 3) or fail()"),
    ],
)
def test_auto_closed_characters_are_not_duplicated(editor, typed, line):
    editor.run_command(AUTO_PAIRS)
    type_and_wait_for_screen(editor, "i" + typed, line)
    editor.type_keys("<Tab>")
    assert editor.save_and_read() == line + "\n"


def test_accept_word_consumes_auto_closed_character_only_on_reaching_it(editor):
    editor.run_command(AUTO_PAIRS)
    type_and_wait_for_screen(editor, "icheck(len(it", "check(len(items), 3) or fail()")
    with editor.suspend_server():
        for line in ["check(len(items))", "check(len(items),)", "check(len(items), 3)", "check(len(items), 3)"]:
            editor.type_keys("<M-Right>")
            assert editor.nvim.current.line == line
            editor.wait_for_screen("check(len(items), 3) or fail()")
        editor.type_keys("<M-Right>")
        assert editor.save_and_read() == "check(len(items), 3) or\n"


def test_typing_through_auto_paired_bracket_keeps_completion(editor):
    editor.run_command(AUTO_PAIRS)
    type_and_wait_for_screen(editor, "iche", "check(len(items), 3) or fail()")
    with editor.suspend_server():
        type_and_wait_for_screen(editor, "ck(len(", "check(len(items), 3) or fail()")
        editor.type_keys("i<Tab>")
        assert editor.save_and_read() == "check(len(items), 3) or fail()\n"


def test_completion_with_emoji_and_cjk_in_crlf_file(editor, tmp_path):
    editor.open_file(tmp_path / "crlf.py", "name = 'é'\r\n")
    type_and_wait_for_screen(editor, "oshow('🎉你好', )<Left>", "name = 'é'\nshow('🎉你好', '世界é', name)")
    editor.type_keys("<M-Right><M-Right><Tab>")
    assert editor.save_and_read() == "name = 'é'\r\nshow('🎉你好', '世界é', name)\r\n"


def test_completion_preserves_invalid_utf8_bytes(editor, tmp_path):
    editor.run_command("set fileencodings=utf-8")
    editor.open_file(tmp_path / "odd.py", b"# \r \x00 \xe9 \xed\xa0\x80\n")
    editor.run_command("edit ++enc=utf-8 ++bad=keep | set noreadonly fileencodings&")
    editor.type_keys("ototal")
    editor.wait_until(editor.get_virtual_text)
    editor.type_keys("<Tab>")
    assert (
        editor.save_and_read().encode(errors="surrogateescape")
        == b"# \r \x00 \xe9 \xed\xa0\x80\ntotal = price * count\n"
    )


def test_accept_line_then_accept_all_in_crlf_file(editor, tmp_path):
    editor.open_file(tmp_path / "crlf.py", "pi = 3\r\n")
    type_and_wait_for_screen(editor, "odef ar", f"pi = 3\n{GROUND_TRUTH_TEXTS[7]}")
    editor.type_keys("<M-Down><M-Down>")
    assert editor.nvim.current.buffer[1:] == ["def area(r):", "    square = r * r"]
    editor.wait_for_screen(f"pi = 3\n{GROUND_TRUTH_TEXTS[7]}")
    editor.type_keys("<Tab>")
    assert editor.save_and_read() == f"pi = 3\n{GROUND_TRUTH_TEXTS[7]}\n".replace("\n", "\r\n")
    editor.type_keys("u")
    assert editor.save_and_read() == "pi = 3\r\ndef area(r):\r\n    square = r * r\r\n"


def test_multiline_completion_at_window_bottom_is_scrolled_into_view(editor, tmp_path):
    editor.open_file(tmp_path / "long.py", "pi = 3\n" * 100)
    editor.type_keys("Gzbodef ar<M-Bslash>")
    editor.wait_until(lambda: editor.get_screen_text().endswith(GROUND_TRUTH_TEXTS[7]))


def test_tabs_are_drawn_at_the_buffers_tab_stops(editor, tmp_path):
    editor.open_file(tmp_path / "a.go")
    editor.run_command("setlocal tabstop=3")
    type_and_wait_for_screen(editor, "ifunc m", GROUND_TRUTH_TEXTS[8].expandtabs(3))
    editor.type_keys("<Tab>")
    assert editor.save_and_read() == GROUND_TRUTH_TEXTS[8] + "\n"


@pytest.mark.parametrize(
    ("line", "start", "stop", "text", "replaced_at", "expected"),
    [
        ("        $0", 0, 0, "    else:", [], "    else:"),
        ("\t$0", 0, 0, "\t\tdeeper\tx", [], "\t\tdeeper\tx"),
        ("    $0) + 1", 0, 1, "  a)", [3], "  a) + 1"),
        ("f($0) + 1", 2, 1, "\n\ta,\n)", [5], "f(\n\ta,\n) + 1"),
        ("f([$0]) + 1", 3, 2, "é],\n  2)", [1, 7], "f([é],\n  2) + 1"),
        ("a$0", 1, 0, "\t= 1", [], "a\t= 1"),
    ],
)
def test_ghost_text_rendering_matches_accepted_text(editor, tmp_path, line, start, stop, text, replaced_at, expected):
    """Uses stubbed items that are valid in the protocol but hard to obtain from the engine."""
    column = line.index("$0")
    editor.open_file(tmp_path / "a.txt", line.replace("$0", "") + "\n")
    item_range = {"start": {"line": 0, "character": start}, "end": {"line": 0, "character": column + stop}}
    stub_next_request_lua = """
        local connection, item = require('fim-lsp.connection'), ...
        local request = connection.request
        connection.request = function(_, _, on_result)
          connection.request = request
          vim.schedule(function() on_result({ items = { item } }) end)
          return function() end
        end
    """
    editor.exec_lua(
        stub_next_request_lua, {"insertText": text, "range": item_range, "data": {"replacedAt": replaced_at}}
    )
    type_and_wait_for_screen(editor, "A" + "<Left>" * (len(line) - column - 2), expected.expandtabs())
    editor.type_keys("<Tab>")
    assert editor.save_and_read() == expected + "\n"


def test_cycling_fetches_the_alternatives_and_wraps_around(editor):
    type_and_wait_for_screen(editor)
    editor.type_keys("<M-]>")
    editor.wait_until(lambda: editor.get_screen_text().endswith("2/3"))
    second = editor.get_screen_text().removesuffix("2/3").strip()
    assert second in GROUND_TRUTH_TEXTS[1:3]
    type_and_wait_for_screen(editor, "<M-]><M-]>", "total = price * count 1/3")
    type_and_wait_for_screen(editor, "<M-[><M-[>", f"{second} 2/3")
    editor.type_keys("<Tab>")
    assert editor.save_and_read() == second + "\n"


def test_dismissed_completion_is_not_shown_again_on_same_line(editor):
    type_and_wait_for_screen(editor)
    editor.type_keys("<C-]>")
    assert not editor.get_virtual_text()
    editor.type_keys(" ")
    time.sleep(0.3)
    editor.type_keys("<Tab>")
    type_and_wait_for_screen(editor, "<CR>total", "total\ntotal = price * count")
    assert editor.save_and_read() == "total   \ntotal\n"
