"""Next-edit suggestions in real Neovim, from a rename to the saved file."""

import os
import sys
from pathlib import Path

import pytest

from tests.editors.neovim.driver import NVIM_EXECUTABLES, build_plugin_config, launch_neovim
from tests.fakes.rewriting_engine import build_rewriting_server_command

SOURCE = "def area(width, height):\n    check(height)\n    return width * height\n"
RENAME_KEYS = "gg0fwcwsize"
IS_NEXT_EDIT_VISIBLE_LUA = "return require('fim-lsp.next_edit').is_visible()"


@pytest.mark.parametrize("executable", NVIM_EXECUTABLES)
def test_real_model_suggests_next_edit_after_rename(executable, granite, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with launch_neovim(executable, tmp_path, build_plugin_config(), path=path) as editor:
        editor.open_file(tmp_path / "a.py", SOURCE.replace("\n", "\r\n"))
        editor.wait_for_state("ready")
        editor.type_keys(RENAME_KEYS + "<Esc>")
        label = "  Tab: next edit, line 3 (1 left)"
        editor.wait_for_screen(f"def area(size, height):{label}\n    check(height)\n    return widthsize * height")
        editor.type_keys("<Tab>")
        assert editor.nvim.call("line", ".") == 3 and "width" in editor.nvim.current.line
        editor.type_keys("<Tab>")
        assert editor.save_and_read() == SOURCE.replace("width", "size").replace("\n", "\r\n")


@pytest.fixture
def rewriting_editor(tmp_path_factory):
    config = build_plugin_config(cmd=build_rewriting_server_command({"width": "size"}))
    with launch_neovim("nvim", tmp_path_factory.mktemp("nvim"), config, size=(60, 20)) as editor:
        yield editor


@pytest.fixture
def rename_parameter(rewriting_editor, tmp_path):
    def rename(source=SOURCE, extra_keys=""):
        rewriting_editor.open_file(tmp_path / "a.py", source)
        rewriting_editor.wait_for_state("ready")
        rewriting_editor.wait_until(
            lambda: rewriting_editor.exec_lua(
                "return require('fim-lsp.documents').sync_and_get_position_params() ~= nil"
            )
        )
        rewriting_editor.type_keys(RENAME_KEYS + extra_keys)
        rewriting_editor.wait_until(lambda: rewriting_editor.exec_lua(IS_NEXT_EDIT_VISIBLE_LUA))
        return rewriting_editor

    return rename


def test_next_edit_accepted_in_insert_mode_is_separate_undo_step(rename_parameter):
    editor = rename_parameter(SOURCE.replace("return ", "return 'é🎉' * "))
    editor.type_keys("<Tab><Tab> + 0")
    assert editor.save_and_read().endswith("return 'é🎉' * size + 0 * height\n")
    editor.type_keys("uu")
    assert editor.save_and_read() == SOURCE.replace("area(width", "area(size").replace("return ", "return 'é🎉' * ")


def test_tab_in_indentation_indents_despite_next_edit(rename_parameter):
    editor = rename_parameter(extra_keys="<Down><Home>")
    editor.type_keys("<Tab>")
    assert editor.save_and_read().endswith("\n        check(height)\n    return width * height\n")


def test_tab_jumps_again_after_cursor_moves_away(rename_parameter):
    editor = rename_parameter(extra_keys="<Esc>")
    for keys, row in (("<Tab>", 3), ("k", 2), ("j", 3), ("<Tab>", 3)):
        editor.type_keys(keys)
        editor.wait_until(lambda row=row: editor.nvim.call("line", ".") == row)
    assert "width" in editor.nvim.current.line


def test_tab_immediately_after_edit_does_not_accept_stale_next_edit(rename_parameter):
    editor = rename_parameter()
    editor.type_keys("<Tab>x<Tab>")
    assert "return widthx " in editor.save_and_read()


def test_offscreen_next_edit_has_label_and_dismissal_removes_keymaps(rename_parameter):
    editor = rename_parameter(SOURCE.replace("    return", "\n" * 40 + "    return"), extra_keys="<Esc>")
    editor.wait_until(lambda: "Tab: next edit, line 43 (1 left)" in editor.get_screen_text())
    editor.type_keys("<Esc>")
    editor.wait_until(lambda: not editor.get_virtual_text())
    assert editor.nvim.call("maparg", "<Tab>", "n") == ""


def test_update_command_suggests_one_edit_for_whole_docstring(rename_parameter):
    editor = rename_parameter(
        'def area(width):\n    """A `width`.\n\n    The `width` again.\n    """\n', extra_keys="<Esc>j$"
    )
    editor.run_command("FimLsp update")
    editor.wait_until(lambda: editor.get_screen_text().count("widthsize") == 2)
    editor.type_keys("<Tab><Tab>")
    assert "width" not in editor.save_and_read()
