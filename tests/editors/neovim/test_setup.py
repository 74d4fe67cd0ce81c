"""Installing the Neovim plugin, and finding, installing and starting the server."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.editors.neovim.driver import NVIM_EXECUTABLES, REPOSITORY_ROOT, build_plugin_config, launch_neovim, to_lua
from tests.fakes.ground_truth_engine import build_ground_truth_server_command
from tests.support.waiting import wait_until

LINE = "total = price * count"
FAKE_SERVER_COMMAND = build_ground_truth_server_command(LINE)
# Creates an environment that contains the fake server. Fails if a file named `offline` is in its directory.
FAKE_UV_SCRIPT = """#!{python}
import os, pathlib, sys

if pathlib.Path(__file__).with_name("offline").exists():
    sys.exit("error: no network")
if sys.argv[1] == "venv":
    os.makedirs("bin")
    os.symlink(sys.executable, "bin/python")
elif "fim-lsp" in sys.argv:
    pathlib.Path("bin/fim-lsp").write_text({server!r})
    os.chmod("bin/fim-lsp", 0o755)
"""

parametrize_nvim_version = pytest.mark.parametrize("executable", NVIM_EXECUTABLES)


@pytest.fixture
def bin_directory(tmp_path):
    """Returns a directory to use as PATH, containing only Python and a fake uv."""
    directory = tmp_path / "tools"
    directory.mkdir()
    (directory / "python3").symlink_to(sys.executable)
    (directory / "uv").write_text(
        FAKE_UV_SCRIPT.format(python=sys.executable, server=f"#!/bin/sh\nexec {shlex.join(FAKE_SERVER_COMMAND)}\n")
    )
    (directory / "uv").chmod(0o755)
    return directory


def assert_completion_works(editor, directory, key="<Tab>"):
    editor.open_file(directory / "a.py")
    editor.type_keys("itotal")
    editor.wait_for_screen(LINE)
    editor.type_keys(key)
    assert editor.save_and_read() == LINE + "\n"


def run_install_command(editor, answer):
    editor.type_keys(":FimLsp install<CR>")
    editor.wait_until(lambda: editor.nvim.api.get_mode()["mode"] == "r?")
    editor.type_keys(answer)


@parametrize_nvim_version
def test_real_server_on_path_works_without_setup(executable, granite, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with launch_neovim(executable, tmp_path, build_plugin_config(), path=path) as editor:
        editor.open_file(tmp_path / "a.py", "import math\n\ndef diagonal(w, h):\n")
        editor.type_keys("Goreturn math.hypot()<Left>")
        expected = "import math\n\ndef diagonal(w, h):\n    return math.hypot(w, h)"
        editor.wait_for_screen(expected)
        editor.type_keys("w<Tab>")
        assert editor.save_and_read() == expected + "\n"


@parametrize_nvim_version
def test_install_needs_confirmation_and_upgrade_does_not(executable, tmp_path, bin_directory):
    with launch_neovim(executable, tmp_path, build_plugin_config(), path=bin_directory) as editor:
        editor.wait_for_state("missing")
        editor.open_file(tmp_path / "b.py")
        assert editor.get_notifications() == ["fim-lsp: No server found. Run :FimLsp install"]
        run_install_command(editor, "n")
        editor.wait_for_state("missing")
        assert not (tmp_path / "data/nvim/fim-lsp").exists()
        run_install_command(editor, "y")
        assert_completion_works(editor, tmp_path)

    stamp_file = tmp_path / "data/nvim/fim-lsp/installed"
    stamp_file.write_text("an older version")
    (bin_directory / "offline").touch()
    with launch_neovim(executable, tmp_path, build_plugin_config(), path=bin_directory) as editor:
        assert_completion_works(editor, tmp_path)
        assert "no network" in editor.get_notifications()[0]
        (bin_directory / "offline").unlink()
        editor.run_command("FimLsp restart")
        editor.wait_for_state("ready")
        assert stamp_file.read_text() != "an older version"


@parametrize_nvim_version
def test_failed_install_reports_cause(executable, tmp_path, bin_directory):
    (bin_directory / "offline").touch()
    with launch_neovim(executable, tmp_path, build_plugin_config(), path=bin_directory) as editor:
        editor.wait_for_state("missing")
        run_install_command(editor, "y")
        editor.wait_for_state("error")
        assert editor.get_notifications()[-1] == "fim-lsp: The install failed: error: no network"
        for tool in ("python3", "uv"):
            (bin_directory / tool).unlink()
        editor.type_keys(":FimLsp install<CR>")
        assert "needs Python or uv" in editor.get_notifications()[-1]


def test_vim_pack_installs_plugin_from_git_url(tmp_path):
    repository = tmp_path / "fim-lsp"
    for directory in ("lua", "plugin", "editors/nvim"):
        shutil.copytree(REPOSITORY_ROOT / directory, repository / directory)
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add the plugin"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    options = {"cmd": FAKE_SERVER_COMMAND, "keys": {"accept": "<C-l>"}}
    config = f"vim.pack.add({to_lua([repository.as_uri()])}, {{ confirm = false }})\n"
    config += f"require('fim-lsp').setup({to_lua(options)})"
    with launch_neovim("nvim", tmp_path, config) as editor:
        assert_completion_works(editor, tmp_path, "<C-l>")
        editor.run_command("help fim-lsp")
        assert editor.nvim.current.buffer.name.startswith(str(tmp_path / "data"))


@parametrize_nvim_version
def test_help_has_current_tags_and_no_dead_links(executable, tmp_path, bin_directory):
    doc_directory = shutil.copytree(REPOSITORY_ROOT / "editors/nvim/doc", tmp_path / "doc")
    with launch_neovim(executable, tmp_path, build_plugin_config(), path=bin_directory) as editor:
        editor.run_command(f"helptags {doc_directory}")
        assert (doc_directory / "tags").read_text() == (REPOSITORY_ROOT / "editors/nvim/doc/tags").read_text()
        editor.run_command("help fim-lsp")
        assert editor.nvim.current.buffer.name.endswith("fim-lsp.txt")
        tags = {tag["name"] for tag in editor.nvim.call("taglist", ".")}
        assert set((doc_directory / "fim-lsp.txt").read_text().split("|")[1::2]) <= tags
        commands = editor.nvim.call("getcompletion", "FimLsp ", "cmdline")
        assert {f":FimLsp-{command}" for command in commands} == {tag for tag in tags if tag.startswith(":FimLsp-")}


@parametrize_nvim_version
def test_restarts_stop_after_repeated_crashes(executable, tmp_path):
    start_log = tmp_path / "starts"
    with launch_neovim(
        executable, tmp_path, build_plugin_config(cmd=["sh", "-c", f"pwd >> {start_log}; exit 3"])
    ) as editor:
        editor.wait_for_state("error")
        assert editor.get_notifications() == ["fim-lsp: The server keeps stopping. See :FimLsp log"]
        assert start_log.read_text().splitlines() == [str(Path.home().resolve())] * 4


@parametrize_nvim_version
def test_invalid_options_are_reported_and_later_setup_applies(executable, tmp_path):
    with launch_neovim(
        executable, tmp_path, build_plugin_config(cmd=["no-such-server"], keys={"acept": "<C-l>"})
    ) as editor:
        editor.wait_for_state("error")
        assert editor.get_notifications() == [
            "fim-lsp: The option `keys` has no action `acept`.",
            "fim-lsp: Cannot run no-such-server. Check `cmd`.",
        ]
        editor.exec_lua("require('fim-lsp').setup(...)", {"cmd": FAKE_SERVER_COMMAND, "settings": {"enabled": False}})
        editor.wait_for_state("off")
        editor.run_command("FimLsp toggle")
        assert_completion_works(editor, tmp_path)


@parametrize_nvim_version
def test_plugin_coexists_with_another_language_server(executable, tmp_path):
    start_other_server_lua = """
        local cmd = ...
        vim.lsp.start({ name = 'other', cmd = cmd })
        vim.wait(60000, function() return vim.lsp.get_clients()[1] ~= nil end)
    """
    request_from_other_server_lua = """
        local params = { textDocument = { uri = vim.uri_from_bufnr(0) }, context = { triggerKind = 2 } }
        params.position = { line = 0, character = #vim.api.nvim_get_current_line() }
        local _, answer = next(vim.lsp.buf_request_sync(0, 'textDocument/inlineCompletion', params, 60000))
        return answer.result.items[1].insertText
    """
    with launch_neovim(executable, tmp_path, build_plugin_config(cmd=FAKE_SERVER_COMMAND)) as editor:
        editor.open_file(tmp_path / "a.py")
        editor.exec_lua(start_other_server_lua, build_ground_truth_server_command(LINE + " + tax"))
        editor.type_keys("itotal")
        editor.wait_for_screen(LINE)
        editor.type_keys("<Tab>")
        assert editor.exec_lua(request_from_other_server_lua) == " + tax"
        assert editor.save_and_read() == LINE + "\n"


@parametrize_nvim_version
def test_quitting_stops_server_and_records_accept(executable, tmp_path):
    with launch_neovim(executable, tmp_path, build_plugin_config(cmd=FAKE_SERVER_COMMAND)) as editor:
        assert_completion_works(editor, tmp_path)
        (server,) = editor.get_server_processes()
        editor.nvim.command("qall", async_=True)
        wait_until(lambda: has_exited(server))
    environment = {**os.environ, "XDG_DATA_HOME": str(tmp_path / "data")}
    report = subprocess.check_output([sys.executable, "-m", "fim_lsp", "stats"], env=environment, text=True)
    assert str(len(LINE) - len("total")) in report.split()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@parametrize_nvim_version
def test_cterm_highlight_download_progress_and_stats_command(executable, tmp_path):
    with launch_neovim(
        executable, tmp_path, build_plugin_config(cmd=[str(Path(sys.executable).with_name("fim-lsp")), "serve"])
    ) as editor:
        assert editor.nvim.api.get_hl(0, {"name": "FimLspSuggestion"})["ctermfg"]
        echoed_messages = editor.nvim.exec_lua(
            """
            local echoed = {}
            require('fim-lsp.log').echo = function(message) table.insert(echoed, message) end
            for number, state in ipairs({ 'loading', 'downloading', 'loading', 'ready', 'loading', 'ready' }) do
              require('fim-lsp.status').set({ state = state, message = state .. number })
            end
            return echoed
            """
        )
        assert echoed_messages == ["downloading2", "loading3", "ready4"]
        editor.type_keys(":FimLsp stats<CR>")
        editor.wait_until(lambda: "No suggestions since" in str(editor.get_notifications()) + editor.get_messages())
