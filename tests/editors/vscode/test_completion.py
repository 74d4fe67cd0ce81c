"""Showing, accepting and disabling inline completions in VS Code."""

import json

import psutil
import pytest
from playwright.sync_api import expect

from tests.editors.vscode.fake_server import (
    assert_completion_works,
    assert_no_completion,
    read_server_pid,
    start_recorded_server,
)
from tests.support.waiting import wait_until


def test_dismissed_completion_is_not_shown_again(editor):
    path = editor.open_file("dismissed.py")
    editor.type_text("total =")
    editor.wait_for_ghost_text(" price * quantity")
    editor.press_keys("Escape")
    editor.type_text(" ")
    editor.save_and_assert_content(path, "total = ")
    editor.page.wait_for_timeout(500)
    assert not editor.get_ghost_text()
    editor.type_text("c")
    editor.wait_for_ghost_text("ost + tax")


def test_type_through_then_accept_a_word_then_all(editor):
    path = editor.open_file("through.py")
    editor.type_text("total = ")
    editor.wait_for_ghost_text("price * quantity")
    editor.save_and_assert_content(path, "total = ")
    editor.type_text("pr")
    editor.wait_for_ghost_text("ice * quantity")
    editor.press_keys("Control+ArrowRight")
    editor.wait_for_ghost_text(" * quantity")
    editor.save_and_assert_content(path, "total = price")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, "total = price * quantity")
    editor.wait_for_status(tooltip="scripted on cpu\nLast suggestion: ")


def test_mismatched_keystroke_replaces_or_clears_ghost_text(editor):
    path = editor.open_file("else.py")
    editor.type_text("total = ")
    editor.wait_for_ghost_text("price * quantity")
    editor.type_text("c")
    editor.wait_for_ghost_text("ost + tax")
    editor.type_text("9 ")
    editor.wait_for_ghost_text("")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, "total = c9  ")


def test_cycling_shows_alternative_completion(editor):
    path = editor.open_file("alternatives.py")
    editor.type_text("total = ")
    editor.wait_for_ghost_text("price * quantity")
    editor.press_keys("Alt+BracketRight")
    editor.wait_for_ghost_text("cost + tax")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, "total = cost + tax")


@pytest.mark.parametrize(
    ("typed", "closed"), [("print(", "print()"), ('print("', 'print("")')], ids=["bracket", "quote"]
)
def test_auto_closed_characters_are_not_duplicated(editor, typed, closed):
    path = editor.open_file(f"closed{len(typed)}.py", "name = 1\n")
    editor.type_text(typed)
    editor.save_and_assert_content(path, f"name = 1\n{closed}")
    wait_until(lambda: "hello" in editor.get_ghost_text())
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, 'name = 1\nprint("hello", name)')


def test_multiline_completion_preserves_crlf(editor):
    path = editor.open_file("crlf.py", "import os\r\n\r\n$0\r\n")
    editor.type_text("def d")
    editor.wait_for_ghost_text("ouble(x):\n    return 2 * x")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, "import os\r\n\r\ndef double(x):\r\n    return 2 * x\r\n")


def test_completion_after_emoji_and_cjk(editor):
    path = editor.open_file("wide.py", '# 🎉\nlabel = "😀漢字"$0\n')
    editor.type_text(" +")
    editor.wait_for_ghost_text(" suffix")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, '# 🎉\nlabel = "😀漢字" + suffix\n')


def test_ghost_text_takes_precedence_over_suggest_list(editor):
    # VS Code's suggest list would show `quantum` here.
    path = editor.open_file("list.py", "quantum = 1\n")
    editor.type_text("qua")
    editor.wait_for_ghost_text("ntity_in_stock = 12")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, "quantum = 1\nquantity_in_stock = 12")
    # Without ghost text, the suggest list opens as usual.
    editor.type_text("\nx = quantu")
    expect(editor.suggest_list).to_contain_text("quantum")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, "quantum = 1\nquantity_in_stock = 12\nx = quantum")


def test_completion_in_untitled_document(editor):
    editor.run_command("File: New Untitled Text File")
    expect(editor.page.locator('.monaco-editor.focused[data-uri^="untitled:"]')).to_be_visible()
    editor.activate_inline_completions()
    editor.type_text("total = ")
    editor.wait_for_ghost_text("price * quantity")
    editor.press_keys("Tab", "Control+s")
    path = editor.workspace / "named.txt"
    input_box = editor.page.locator(".quick-input-box input")
    expect(input_box).to_have_value(f"{editor.workspace}/total = price * quantity")
    input_box.fill(str(path))
    editor.press_keys("Enter")
    wait_until(lambda: path.exists() and path.read_bytes() == b"total = price * quantity")


def test_notebook_prompt_includes_adjacent_cells(editor, server_path):
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [{**cell, "source": [source]} for source in ("above = 1", "", "below = 3")]
    notebook = {"cells": cells, "metadata": {"language_info": {"name": "python"}}, "nbformat": 4, "nbformat_minor": 2}
    path = editor.open_in_editor("cells.ipynb", json.dumps(notebook))
    editor.page.locator('.code-cell-row[data-index="1"] .view-lines').click()
    editor.activate_inline_completions()
    editor.type_text("total = ")
    editor.wait_for_ghost_text("price * quantity")
    editor.press_keys("Tab", "Control+s")
    wait_until(lambda: "quantity" in (text := path.read_text()) and text.endswith("}\n"))
    saved = [cell["source"] for cell in json.loads(path.read_bytes())["cells"]]
    assert saved == [["above = 1"], ["total = price * quantity"], ["below = 3"]]
    prompts = server_path.with_name("fake_server.prompts").read_text().splitlines()
    assert any("above = 1" in prompt and "below = 3" in prompt for prompt in prompts)


def test_toggle_disables_and_enables_completions(editor):
    editor.select_menu_item("Turn off suggestions")
    editor.wait_for_status("fim-lsp: off")
    assert_no_completion(editor, "off.py")
    editor.run_command("fim-lsp: Toggle Suggestions")
    editor.wait_for_status()
    assert_completion_works(editor, "on.py")


def test_disabling_one_language_leaves_others_enabled(editor):
    editor.open_file("first.rb")
    editor.select_menu_item("Turn off for ruby")
    editor.wait_for_status("fim-lsp: off")
    assert_completion_works(editor, "other.py")
    editor.wait_for_status()
    editor.open_file("second.rb")
    editor.wait_for_status("fim-lsp: off")
    editor.select_menu_item("Turn on for ruby")
    editor.wait_for_status()
    assert_completion_works(editor, "third.rb")


def test_snooze_persists_across_server_restart(editor, server_path):
    editor.select_menu_item("Snooze")
    editor.select_quick_pick_item("60 minutes")
    editor.wait_for_status("fim-lsp: off")
    pid = read_server_pid(server_path)
    editor.select_menu_item("Restart the server")
    wait_until(lambda: read_server_pid(server_path) not in (0, pid) and not psutil.pid_exists(pid))
    editor.wait_for_status("fim-lsp: off")
    assert_no_completion(editor, "snoozed.py")
    editor.select_menu_item("End or change the snooze")
    editor.select_quick_pick_item("End the snooze")
    editor.wait_for_status()


def test_model_picker_writes_model_setting(editor):
    editor.select_menu_item("Pick a model")
    editor.select_quick_pick_item("A hub id")
    editor.page.get_by_placeholder("owner/name").fill("some/model")
    editor.press_keys("Enter")
    wait_until(lambda: '"fim-lsp.model": "some/model"' in editor.settings_file.read_text())


def test_idle_cursor_position_is_sent_to_server(editor):
    stdin_log = start_recorded_server(editor, "cursor")
    editor.open_file("cursor.py", "a = 1\nb = 22")
    editor.press_keys("ArrowLeft", "ArrowLeft")
    wait_until(lambda: 'cursor.py"},"position":{"line":1,"character":4}}' in stdin_log.read_text())


def test_copilot_notice_is_shown_once(editor):
    notice = editor.locate_notification("Copilot's inline suggestions are on too")
    expect(notice).to_have_count(0)
    editor.open_file("copilot.py")
    (editor.workspace / ".vscode" / "settings.json").write_text(json.dumps({"github.copilot.enable": {"*": True}}))
    expect(notice).to_be_visible()
    editor.run_command("Notifications: Clear All Notifications")
    assert_completion_works(editor, "copilot_again.py")
    expect(notice).to_have_count(0)
