"""Neovim 0.12's built-in inline completion, with the documented configuration and the real model."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.editors.neovim.driver import REPOSITORY_ROOT, build_plugin_config, launch_neovim
from tests.fakes.ground_truth_engine import build_ground_truth_server_command

DOCUMENTED_CONFIG = re.search(
    r"```lua\n(vim\.lsp\.config.*?)```", (REPOSITORY_ROOT / "docs/neovim.md").read_text(), re.DOTALL
)[1]
SEARCH_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(scope="module")
def editor(granite, tmp_path_factory):
    with launch_neovim("nvim", tmp_path_factory.mktemp("nvim"), DOCUMENTED_CONFIG, path=SEARCH_PATH) as editor:
        yield editor


def open_and_wait_for_completion(editor, file, content, keys):
    editor.open_file(file, content)
    # Neovim creates its completion autocommands asynchronously after the client attaches.
    editor.wait_until(
        lambda: editor.exec_lua("return #vim.api.nvim_get_autocmds({ event = 'CursorMovedI', buffer = 0 }) > 0")
    )
    editor.type_keys(keys)
    editor.wait_until(editor.get_virtual_text)


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        (
            "import math\n\ndef diagonal(w, h):\n",
            "Goreturn math.hypot()<Left>",
            "import math\n\ndef diagonal(w, h):\n    return math.hypot(w, h)\n",
        ),
        (
            "user_name = 'Ada'\r\n",
            "Goprint('🎉你好', us)<Left>",
            "user_name = 'Ada'\r\nprint('🎉你好', user_name)\r\n",
        ),
    ],
)
def test_builtin_client_shows_and_accepts_completion(editor, tmp_path, content, keys, expected):
    open_and_wait_for_completion(editor, tmp_path / "a.py", content, keys)
    editor.type_keys("<Tab>")
    editor.wait_until(lambda: not editor.get_virtual_text())
    assert editor.save_and_read() == expected


def test_tab_immediately_after_keystroke_does_not_insert_stale_completion(editor, tmp_path):
    open_and_wait_for_completion(editor, tmp_path / "race.py", "threshold = 3\n", "Goprint(thr)<Left>")
    editor.type_keys("e<Tab>")
    editor.wait_until(lambda: not editor.get_virtual_text())
    assert editor.save_and_read() == "threshold = 3\nprint(thre)\n"


def test_plugin_disables_builtin_client(tmp_path):
    command = build_ground_truth_server_command("total = price * count")
    with launch_neovim(
        "nvim", tmp_path, build_plugin_config(cmd=command) + DOCUMENTED_CONFIG, path=SEARCH_PATH
    ) as editor:
        editor.exec_lua("vim.lsp.config('fim_lsp', { cmd = ... })", command)
        editor.open_file(tmp_path / "a.py")
        editor.wait_for_state("ready")
        editor.wait_until(
            lambda: (
                not editor.exec_lua("return vim.lsp.is_enabled('fim_lsp')") and len(editor.get_server_processes()) == 1
            )
        )
        editor.type_keys("itotal")
        editor.wait_for_screen("total = price * count")
        editor.type_keys("<Tab>")
        assert editor.save_and_read() == "total = price * count\n"
