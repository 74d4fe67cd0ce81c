"""Tab performs the action in the next-edit label, in real VS Code with the default suggest list and ghost text."""

import json

import pytest
from playwright.sync_api import expect

from tests.editors.chain_server import CHAIN_SERVER_COMMAND, CIRCLE_SOURCE, SOURCE
from tests.editors.vscode.driver import VSCodeDriver, build_stub_vsix, write_server_script
from tests.support.waiting import wait_until

RENAMED_SOURCE = SOURCE.replace("width", "size")
# The suggest list shows these words while `size` is typed.
SIMILAR_WORDS = "size_limit = size_total = 1\n"
SNIPPETS = {"pair": {"prefix": "pair", "body": "pair(${1:a}, ${2:b})"}}


@pytest.fixture(scope="module")
def shared_editor(vsix, tmp_path_factory):
    editor = VSCodeDriver(tmp_path_factory.mktemp("vscode"), {})
    editor.configure(server_path=write_server_script(editor.root / "chain", CHAIN_SERVER_COMMAND))
    (editor.workspace / ".vscode" / "test.code-snippets").write_text(json.dumps(SNIPPETS))
    # This command has no default key.
    keybinding = {"key": "ctrl+alt+l", "command": "editor.action.inlineSuggest.acceptNextLine"}
    with editor.launch(vsix, build_stub_vsix(editor.root, "test", "keys", "", keybindings=[keybinding])):
        editor.wait_for_status()
        yield editor


@pytest.fixture
def editor(shared_editor, request):
    yield shared_editor
    shared_editor.page.screenshot(path=shared_editor.root / f"{request.node.name}.png")
    # Close the document, so that its next-edit suggestions do not appear in the next test.
    shared_editor.run_command("View: Revert and Close Editor")
    expect(shared_editor.page.locator('.monaco-editor.focused[data-uri$="/scratch.txt"]')).to_be_visible()


def rename_parameter(editor, name, source=SOURCE, label="Tab: next edit.*"):
    path = editor.open_file(name, source)
    editor.press_keys("Control+Home", *["ArrowRight"] * source.index("width"), *["Delete"] * len("width"))
    editor.type_text("size")
    editor.wait_for_label(label)
    return path


def test_label_shows_key_remaining_count_and_end_of_chain(editor):
    path = rename_parameter(editor, "count.py")
    for remaining_count in (3, 2, 1):
        editor.wait_for_label(rf"Tab: next edit, line \d \({remaining_count} left\)")
        editor.press_keys("Tab")
        editor.wait_for_label(rf"Tab: accept \({remaining_count} left\)")
        editor.press_keys("Tab")
    editor.wait_for_label("All edits done")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, RENAMED_SOURCE)
    editor.press_keys("Escape")
    editor.wait_for_label("")
    editor.press_keys("Control+End", "Tab")
    editor.save_and_assert_content(path, RENAMED_SOURCE + "    ")


@pytest.mark.parametrize("interval_ms", [0, 120])
def test_repeated_tabs_with_suggest_list_open_insert_no_whitespace(editor, interval_ms):
    path = rename_parameter(editor, f"steady{interval_ms}.py", SOURCE + SIMILAR_WORDS)
    expect(editor.suggest_list).to_contain_text("size_")
    editor.page.screenshot(path=editor.root / "list.png")
    for _ in range(12):
        editor.page.keyboard.press("Tab", delay=interval_ms)
    editor.wait_for_label("All edits done")
    editor.save_and_assert_content(path, RENAMED_SOURCE + SIMILAR_WORDS)


def test_suggest_list_takes_precedence_after_user_selection(editor):
    path = rename_parameter(editor, "selected.py", SOURCE + SIMILAR_WORDS)
    expect(editor.suggest_list).to_contain_text("size_limit")
    editor.press_keys("ArrowDown")
    editor.wait_for_label(r"Alt\+J: next edit.*")
    expect(editor.suggest_list).to_contain_text("size_total")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, SOURCE.replace("width", "size_total", 1) + SIMILAR_WORDS)


def test_ghost_text_takes_precedence_over_next_edit(editor):
    path = rename_parameter(editor, "ghost.py", "def volume(width):\n    return width\n", r"Alt\+J: next edit.*")
    editor.wait_for_ghost_text(", length")
    editor.press_keys("Escape")
    editor.wait_for_label("Tab: next edit.*")
    editor.press_keys("Tab", "Tab")
    editor.wait_for_label("All edits done")
    editor.save_and_assert_content(path, "def volume(size):\n    return size\n")


def test_snippet_takes_precedence_over_next_edit(editor):
    path = rename_parameter(editor, "snippet.py")
    editor.press_keys("Control+End")
    editor.run_command("Snippets: Insert Snippet")
    editor.select_quick_pick_item("pair")
    editor.type_text("1")
    editor.wait_for_label(r"Alt\+J: next edit.*")
    editor.press_keys("Tab")
    editor.type_text("2")
    editor.save_and_assert_content(path, SOURCE.replace("width", "size", 1) + "pair(1, 2)")


def test_tab_at_end_of_code_aligns_and_label_shows_alternate_key(editor):
    source = SOURCE.replace("    ", "\t")
    path = rename_parameter(editor, "align.py", source)
    editor.press_keys("Control+End")
    editor.type_text("int\tsize;")
    for tab_count in (1, 2):
        editor.wait_for_label(r"Alt\+J: next edit.*")
        editor.press_keys("Tab")
        editor.save_and_assert_content(path, source.replace("width", "size", 1) + "int\tsize;" + "\t" * tab_count)
    editor.wait_for_label(r"Alt\+J: next edit.*")
    editor.press_keys("Alt+j")
    editor.wait_for_label("Tab: accept.*")
    editor.press_keys(*["Tab"] * 5)
    editor.wait_for_label("All edits done")
    editor.save_and_assert_content(path, source.replace("width", "size") + "int\tsize;\t\t")


def test_label_is_visible_for_edit_beyond_viewport_width(editor):
    padding = "1 + " * 40
    source = f"def area(width, unit={padding}1):\n    return {padding}width + 1\n"
    path = rename_parameter(editor, "wide.py", source)
    for label in ("Tab: next edit, line 2 (1 left)", "Tab: accept (1 left)"):
        expect(editor.page.locator('[id="fim-lsp.fim-lsp.followUp"]')).to_have_text(label)
        editor.page.screenshot(path=editor.root / f"wide {label[5:9]}.png")
        editor.press_keys("Tab")
    editor.wait_for_label("All edits done")
    editor.save_and_assert_content(path, source.replace("width", "size"))


def test_tab_is_not_captured_while_label_is_outside_viewport(editor):
    source = SOURCE + "\n" * 60
    path = rename_parameter(editor, "scrolled.py", source)
    editor.press_keys(*["Control+ArrowDown"] * 10)
    expect(editor.page.locator('[id="fim-lsp.fim-lsp.followUp"]')).to_be_hidden()
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, source.replace("width", "size   ", 1))


def test_undo_in_new_line_triggers_no_next_edit(editor):
    # The pending rename's label shows that each search has finished. Its count would include any other suggestion.
    label = r"Alt\+J: next edit, line 2 \(3 left\)"
    path = rename_parameter(editor, "undo.py", SOURCE + CIRCLE_SOURCE)
    edited_source = SOURCE.replace("width", "size", 1) + CIRCLE_SOURCE + "def circle_length"
    editor.press_keys("Control+End")
    editor.type_text("def circle_length")
    editor.save_and_assert_content(path, edited_source)
    editor.type_text("(radius):")
    editor.save_and_assert_content(path, edited_source + "(radius):")
    editor.wait_for_label(label)
    while (saved := path.read_text()) != edited_source:
        editor.press_keys("Control+z", "Control+s")
        wait_until(lambda: path.read_text() not in ("", saved))
    editor.wait_for_label(label)


@pytest.mark.parametrize(
    ("unit", "typed", "expected"),
    [
        ("word", "print(", "print(len(plums))"),
        ("word", "check(len(", "check(len(items), 3) or fail()"),
        ("line", "print(", "print(len(plums))"),
        ("line", "def d", "def double(x):\n    return twice(x)"),
    ],
    ids=["nested_by_word", "past_closers_by_word", "nested_by_line", "block_by_line"],
)
def test_partial_accepts_produce_same_text_as_full_accept(editor, unit, typed, expected):
    path = editor.open_file(f"{unit}{len(typed)}.py")
    editor.type_text(typed)
    wait_until(editor.get_ghost_text)
    while ghost_text := editor.get_ghost_text():
        editor.press_keys("Control+ArrowRight" if unit == "word" else "Control+Alt+l")
        wait_until(lambda: editor.get_ghost_text() != ghost_text)
    editor.save_and_assert_content(path, expected)
