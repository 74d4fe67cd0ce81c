"""Next-edit suggestions in real VS Code with the real model, from a rename to the saved file."""

import os

import pytest

from tests.editors.vscode.driver import SERVER_EXECUTABLE, VSCodeDriver, write_server_script
from tests.support.waiting import wait_until

SOURCE = "def area(width, height):\n    check(height)\n    return width * height\n"
PARTLY_RENAMED_SOURCE = SOURCE.replace("area(width", "area(size")


@pytest.fixture(scope="module")
def editor(granite, vsix, tmp_path_factory):
    editor = VSCodeDriver(tmp_path_factory.mktemp("vscode"), {})
    shared_variables = " ".join(f"{name}={os.environ[name]}" for name in ("XDG_RUNTIME_DIR", "XDG_CACHE_HOME"))
    editor.configure(
        server_path=write_server_script(
            editor.root / "real", [str(SERVER_EXECUTABLE), "serve"], f"export {shared_variables}"
        )
    )
    with editor.launch(vsix):
        editor.wait_for_status(timeout_multiplier=3)
        yield editor


def rename_parameter(editor, name, source):
    path = editor.open_file(name, source)
    editor.press_keys("Control+Home", *["ArrowRight"] * 9, *["Delete"] * 5)
    editor.type_text("size")
    wait_until(lambda: editor.get_added_text() == "size")
    return path


def test_first_tab_jumps_to_next_edit_and_second_accepts(editor):
    path = rename_parameter(editor, "tab.py", SOURCE.replace("\n", "\r\n"))
    editor.page.screenshot(path=editor.root / "suggestion.png")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, PARTLY_RENAMED_SOURCE.replace("\n", "\r\n"))
    editor.press_keys("Tab")
    wait_until(lambda: not editor.get_added_text())
    editor.save_and_assert_content(path, SOURCE.replace("width", "size").replace("\n", "\r\n"))


def test_tab_in_indentation_indents_and_escape_dismisses_next_edit(editor):
    path = rename_parameter(editor, "margin.py", SOURCE.replace("check(height)", "check(height, 2)"))
    editor.press_keys("ArrowDown", "Home", "Tab")
    editor.save_and_assert_content(path, PARTLY_RENAMED_SOURCE.replace("check(height)", "    check(height, 2)"))
    editor.press_keys("Shift+Tab")
    wait_until(lambda: editor.get_added_text() == "size")
    editor.press_keys("Escape")
    wait_until(lambda: not editor.get_added_text())


def test_code_action_updates_whole_docstring(editor):
    source = 'def area(width):\n    """Doubles the `width`.\n\n    The `width` is in metres.\n    """\n    return 2\n'
    path = rename_parameter(editor, "action.py", source)
    editor.press_keys("ArrowDown", "Control+.")
    action = editor.page.locator(".action-widget .monaco-list-row", has_text="Update from my change")
    action.click(force=True)
    action.wait_for(state="hidden")
    wait_until(lambda: editor.get_added_text() == "sizesize")
    editor.press_keys("Tab", "Tab")
    wait_until(lambda: not editor.get_added_text())
    editor.save_and_assert_content(path, source.replace("width", "size"))
