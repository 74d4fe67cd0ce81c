"""The names that users put in their editor's configuration."""

import json
import os
import re
import subprocess

import pytest

from tests.compatibility.harness import REPOSITORY, TIMEOUT_SECONDS
from tests.compatibility.public_settings import SETTING_DEFAULTS

VSCODE_DIRECTORY = REPOSITORY / "editors" / "vscode"
VSCODE_PALETTE_COMMANDS = "menu toggle snooze toggleLanguage follow pickModel restart install showStatistics showLog"
VSCODE_KEYBINDING_COMMANDS = "dismiss dismissFollowUp forwardCommand"
VSCODE_CONTEXT_KEYS = {"fim-lsp.hasFollowUp", "fim-lsp.tabFollowsUp", "fim-lsp.isSuggestListInUse"}
# The key, the command, its argument, and a context key of the `when` clause.
VSCODE_KEYBINDINGS = {
    ("escape", "fim-lsp.dismiss", None, "inlineSuggestionVisible"),
    ("ctrl+right", "editor.action.inlineSuggest.acceptNextWord", None, "inlineSuggestionVisible"),
    ("tab", "fim-lsp.follow", "tab", "fim-lsp.tabFollowsUp"),
    ("tab", "fim-lsp.follow", "acceptSelectedSuggestion", "fim-lsp.tabFollowsUp"),
    ("alt+j", "fim-lsp.follow", None, "fim-lsp.hasFollowUp"),
    ("escape", "fim-lsp.dismissFollowUp", None, "fim-lsp.hasFollowUp"),
    ("down", "fim-lsp.forwardCommand", "selectNextSuggestion", "fim-lsp.tabFollowsUp"),
    ("up", "fim-lsp.forwardCommand", "selectPrevSuggestion", "fim-lsp.tabFollowsUp"),
    ("ctrl+space", "fim-lsp.forwardCommand", "editor.action.triggerSuggest", "fim-lsp.tabFollowsUp"),
    ("escape", "fim-lsp.forwardCommand", "hideSuggestWidget", "fim-lsp.isSuggestListInUse"),
    ("escape", "fim-lsp.forwardCommand", "leaveSnippet", "fim-lsp.hasFollowUp"),
}

NEOVIM_ACTIONS = {"accept", "accept_word", "accept_line", "dismiss", "next", "previous", "invoke", "follow"}
NEOVIM_FUNCTIONS = NEOVIM_ACTIONS | {"setup", "is_visible", "dismiss_follow_up", "status", "statusline"}
NEOVIM_SUBCOMMANDS = {"install", "language", "log", "restart", "snooze", "stats", "status", "toggle", "update"}
NEOVIM_HIGHLIGHTS = {"FimLspAdded", "FimLspCount", "FimLspLabel", "FimLspRemoved", "FimLspSuggestion"}
NEOVIM_PROBE = """
local plugin = require('fim-lsp')
local function list_keys(mode)
  return vim.tbl_map(function(map) return map.lhs end, vim.api.nvim_get_keymap(mode))
end
local report = {
  functions = vim.tbl_filter(function(name) return vim.is_callable(plugin[name]) end, vim.tbl_keys(plugin)),
  subcommands = vim.fn.getcompletion('FimLsp ', 'cmdline'),
  highlights = vim.fn.getcompletion('FimLsp', 'highlight'),
  insert_keys = list_keys('i'),
  normal_keys = list_keys('n'),
  default_invoke_map = vim.fn.maparg('<M-Bslash>', 'i'),
  status = plugin.status(),
  loaded = vim.g.loaded_fim_lsp,
  has_health_check = vim.is_callable(require('fim-lsp.health').check),
  notifications = {},
}
vim.notify = function(message) table.insert(report.notifications, message) end
plugin.setup(vim.json.decode(vim.env.SETUP_OPTIONS))
report.custom_invoke_map = vim.fn.maparg('<F5>', 'i')
plugin.setup({ keys = false })
plugin.setup({ no_such_option = true })
vim.wait(5000, function() return #report.notifications > 0 end)
io.stdout:write(vim.json.encode(report))
"""


@pytest.fixture(scope="module")
def vscode_manifest():
    return json.loads((VSCODE_DIRECTORY / "package.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def neovim_report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("neovim")
    (directory / "probe.lua").write_text(NEOVIM_PROBE)
    keys = dict.fromkeys(NEOVIM_ACTIONS, False) | {"invoke": "<F5>"}
    options = {"cmd": ["fim-lsp", "serve"], "keys": keys, "settings": {"max_tokens": 8}}
    load_plugin = ["--cmd", "set runtimepath^=editors/nvim", "--cmd", "runtime plugin/fim-lsp.lua"]
    result = subprocess.run(
        ["nvim", "--clean", "--headless", *load_plugin, "-l", directory / "probe.lua"],
        cwd=REPOSITORY,
        env=os.environ | {"SETUP_OPTIONS": json.dumps(options), "XDG_STATE_HOME": str(directory)},
        capture_output=True,
        encoding="utf-8",
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_vscode_commands(vscode_manifest):
    declared = {entry["command"] for entry in vscode_manifest["contributes"]["commands"]}
    assert {f"fim-lsp.{name}" for name in VSCODE_PALETTE_COMMANDS.split()} <= declared


def test_vscode_settings_and_defaults(vscode_manifest):
    properties = vscode_manifest["contributes"]["configuration"]["properties"]
    expected = SETTING_DEFAULTS | {"server_path": ""}
    assert {name: properties[f"fim-lsp.{name}"]["default"] for name in expected} == expected


def test_vscode_keybindings(vscode_manifest):
    declared = {
        (entry["key"], entry["command"], entry.get("args"), condition)
        for entry in vscode_manifest["contributes"]["keybindings"]
        for condition in entry["when"].split(" && ")
    }
    assert VSCODE_KEYBINDINGS - declared == set()


def test_vscode_source_has_the_context_keys_and_command_names():
    source = "\n".join(path.read_text("utf-8") for path in (VSCODE_DIRECTORY / "src").rglob("*.ts"))
    assert VSCODE_CONTEXT_KEYS - set(re.findall(r'"(fim-lsp\.\w+)"', source)) == set()
    for name in f"{VSCODE_PALETTE_COMMANDS} {VSCODE_KEYBINDING_COMMANDS}".split():
        # A command is registered under its full id, or under the key of its handler in an object literal.
        assert re.search(rf'^\s+{name}[:,]|^\s+"fim-lsp\.{name}":|registerCommand\("fim-lsp\.{name}"', source, re.M), (
            name
        )


def test_neovim_functions_commands_and_highlights(neovim_report):
    assert NEOVIM_FUNCTIONS - set(neovim_report["functions"]) == set()
    assert NEOVIM_SUBCOMMANDS - set(neovim_report["subcommands"]) == set()
    assert NEOVIM_HIGHLIGHTS - set(neovim_report["highlights"]) == set()
    assert neovim_report["status"]["state"] == "stopped"
    assert neovim_report["status"]["message"]
    assert neovim_report["loaded"]
    assert neovim_report["has_health_check"]


def test_neovim_plug_maps(neovim_report):
    expected = {f"<Plug>(fim-lsp-{action.replace('_', '-')})" for action in NEOVIM_ACTIONS}
    assert expected <= set(neovim_report["insert_keys"])
    assert "<Plug>(fim-lsp-follow)" in neovim_report["normal_keys"]
    assert neovim_report["default_invoke_map"] == "<Plug>(fim-lsp-invoke)"


def test_neovim_setup_options(neovim_report):
    assert neovim_report["custom_invoke_map"] == "<Plug>(fim-lsp-invoke)"
    # Warnings arrive in order, and the unknown option was passed last.
    assert "no_such_option" in neovim_report["notifications"][0]
