"""Tab performs the action in the next-edit label, in real Neovim with default options."""

from pathlib import Path

import pytest

from tests.editors.chain_server import CHAIN_SERVER_COMMAND, CIRCLE_SOURCE, SOURCE
from tests.editors.neovim.driver import NVIM_EXECUTABLES, build_plugin_config, launch_neovim

RENAME_KEYS = "gg0fwcwsize"
RENAMED_SOURCE = SOURCE.replace("width", "size")


@pytest.fixture(scope="module", params=NVIM_EXECUTABLES)
def shared_editor(request, tmp_path_factory):
    config = build_plugin_config(cmd=CHAIN_SERVER_COMMAND)
    with launch_neovim(request.param, tmp_path_factory.mktemp("nvim"), config, size=(70, 24)) as editor:
        editor.wait_for_state("ready")
        yield editor


def wait_for_label(editor, text):
    editor.wait_until(lambda: text in editor.get_screen_text())


def has_jump_label(editor, remaining_count):
    screen = editor.get_screen_text()
    return "Tab: next edit" in screen and f"({remaining_count} left)" in screen


def open_source(editor, source):
    editor.open_file(Path(editor.nvim.current.buffer.name), source)
    editor.wait_until(
        lambda: editor.exec_lua("return require('fim-lsp.documents').sync_and_get_position_params() ~= nil")
    )


def rename_parameter(editor, source=SOURCE, keys=RENAME_KEYS, label="Tab: next edit"):
    open_source(editor, source)
    editor.type_keys(keys)
    wait_for_label(editor, label)


def accept_chain(editor):
    editor.type_keys("<Tab>" * 10)
    wait_for_label(editor, "All edits done")


@pytest.mark.parametrize("mode_keys", ["", "<Esc>"], ids=["insert", "normal"])
def test_label_shows_key_remaining_count_and_end_of_chain(editor, mode_keys):
    rename_parameter(editor, keys=RENAME_KEYS + mode_keys)
    for remaining_count in (3, 2, 1):
        editor.wait_until(lambda count=remaining_count: has_jump_label(editor, count))
        editor.type_keys("<Tab>")
        wait_for_label(editor, f"Tab: accept ({remaining_count} left)")
        editor.type_keys("<Tab>")
    wait_for_label(editor, "All edits done")
    assert editor.save_and_read() == RENAMED_SOURCE


def test_repeated_tabs_apply_chain_and_insert_no_whitespace(editor):
    rename_parameter(editor)
    with editor.suspend_server():
        editor.type_keys("<Tab>" * 12)
        wait_for_label(editor, "Waiting for the next edit")
    wait_for_label(editor, "All edits done")
    editor.type_keys("<Tab>" * 3)
    assert editor.save_and_read() == RENAMED_SOURCE


def test_dismiss_key_releases_tab_after_last_accept(editor):
    rename_parameter(editor, "def area(width):\n    return width\n")
    editor.type_keys("<Tab><Tab>")
    wait_for_label(editor, "All edits done")
    editor.type_keys("<C-]><Tab>")
    assert editor.save_and_read() == "def area(size):\n    return size \n"


def test_tab_at_end_of_code_aligns_and_label_shows_alternate_key(editor):
    rename_parameter(editor, SOURCE + "limit = 1\n", RENAME_KEYS + "<Esc>GA;", "Alt-Enter: next edit")
    editor.run_command("setlocal noexpandtab softtabstop=0")
    editor.type_keys("<Tab>")
    wait_for_label(editor, "Alt-Enter: next edit")
    editor.type_keys("<Tab># note")
    wait_for_label(editor, "Alt-Enter: next edit")
    editor.type_keys("<M-CR>" + "<Tab>" * 5)
    wait_for_label(editor, "All edits done")
    assert editor.save_and_read() == RENAMED_SOURCE + "limit = 1;\t\t# note\n"


def test_ghost_text_takes_precedence_over_next_edit(editor):
    rename_parameter(editor, "def volume(width):\n    return width\n", label="Alt-Enter: next edit")
    wait_for_label(editor, "size, length")
    editor.type_keys("<C-]>")
    wait_for_label(editor, "Tab: next edit")
    editor.type_keys("<Tab><Tab>")
    assert editor.save_and_read() == "def volume(size):\n    return size\n"


def test_selected_menu_entry_takes_precedence_over_next_edit(editor):
    editor.run_command("inoremap <buffer> <expr> <Tab> pumvisible() ? '<C-n>' : '<Tab>'")
    rename_parameter(editor)
    editor.type_keys("<Cmd>call complete(col('.') - 4, ['size', 'sizes'])<CR>")
    wait_for_label(editor, "Alt-Enter: next edit")
    editor.type_keys("<Tab>")
    assert editor.save_and_read() == SOURCE.replace("width", "sizes", 1)


def test_label_and_edit_beyond_window_width_are_visible(editor):
    padding = "1 + " * 30
    source = f"def area(width, unit={padding}1):\n    return {padding}width\n"
    editor.run_command("setlocal nowrap")
    rename_parameter(editor, source, label="Tab: next edit, line 2 (1 left)")
    editor.type_keys("<Tab>")
    wait_for_label(editor, "Tab: accept (1 left)")
    wait_for_label(editor, "widthsize")
    editor.type_keys("<Tab>")
    assert editor.save_and_read() == source.replace("width", "size")


def test_label_is_on_screen_over_a_closed_fold(editor):
    rename_parameter(editor, keys=RENAME_KEYS + "<Esc>zfG")
    assert "first" not in editor.get_screen_text()
    editor.type_keys("<Tab>")
    wait_for_label(editor, "widthsize")


def test_tab_is_not_captured_while_recording_macro(editor):
    rename_parameter(editor, keys=RENAME_KEYS + "<Esc>")
    editor.type_keys("qq")
    editor.wait_until(lambda: "left)" not in editor.get_screen_text())
    editor.type_keys("i<Tab><Esc>q")
    assert editor.save_and_read().startswith("def area(siz    e, height):\n    first = width\n")


def test_rename_after_undoing_whole_chain_is_suggested_again(editor):
    rename_parameter(editor, keys=RENAME_KEYS + "<Esc>")
    accept_chain(editor)
    editor.type_keys("uuuu")
    assert editor.save_and_read() == SOURCE
    editor.type_keys(RENAME_KEYS + "<Esc>")
    wait_for_label(editor, "(3 left)")
    accept_chain(editor)
    assert editor.save_and_read() == RENAMED_SOURCE


def test_two_renamed_parameters_make_one_chain(editor):
    rename_parameter(editor, keys=RENAME_KEYS + "<Esc>fhcwdepth<Esc>")
    accept_chain(editor)
    assert editor.save_and_read() == RENAMED_SOURCE.replace("height", "depth")


def test_undo_in_new_line_triggers_no_next_edit(editor):
    # The pending rename's label shows that each search has finished. Its count would include any other suggestion.
    rename_parameter(editor, SOURCE + CIRCLE_SOURCE, RENAME_KEYS + "<Esc>")
    for keys in ("Gidef circle_length<C-g>u(radius):<Esc>", "u"):
        editor.type_keys(keys)
        wait_for_label(editor, "Tab: next edit, line 2 (3 left)")
    accept_chain(editor)
    assert editor.save_and_read() == RENAMED_SOURCE + CIRCLE_SOURCE.removesuffix("\n") + "def circle_length\n"
