"""Document synchronization, server restarts and status reporting in Neovim."""

import random

import pytest
from lsprotocol.converters import get_converter
from lsprotocol.types import Range

from fim_lsp.document.text_document import TextDocument
from tests.editors.neovim.ground_truth import type_and_wait_for_screen


def test_unnamed_buffers_are_separate_documents(editor, tmp_path):
    editor.run_command("enew")
    type_and_wait_for_screen(editor)
    editor.type_keys("<Esc>:hide enew<CR>")
    type_and_wait_for_screen(editor, "iprint(", "print(first, second)")
    type_and_wait_for_screen(editor, "<Esc><C-^>A ")
    editor.type_keys("<Tab><Esc>")
    editor.run_command(f"silent write {tmp_path / 'named'}")
    assert editor.save_and_read() == "total = price * count\n"


def test_document_is_reopened_after_name_or_filetype_change(editor, tmp_path):
    editor.run_command(f"silent file {tmp_path / '.env'}")
    editor.wait_for_state("off")
    editor.run_command(f"silent file {tmp_path / 'b.py'} | setlocal filetype=tcl")
    editor.wait_for_state("ready")
    editor.run_command("FimLsp language")
    editor.wait_for_state("off")
    editor.run_command("setlocal filetype=python")
    type_and_wait_for_screen(editor)


@pytest.mark.parametrize("buftype", ["prompt", "nofile"])
def test_special_buffers_get_no_completions(editor, buftype):
    editor.run_command(f"enew | setlocal buftype={buftype}")
    editor.type_keys("itotal")
    assert editor.exec_lua("return require('fim-lsp').invoke()") is False


@pytest.mark.parametrize(
    ("disable_command", "enable_command"), [("toggle", "toggle"), ("language", "language"), ("snooze", "snooze 0")]
)
def test_disabling_and_enabling_in_insert_mode_updates_ghost_text(editor, disable_command, enable_command):
    type_and_wait_for_screen(editor)
    editor.run_command(f"FimLsp {disable_command}")
    editor.wait_for_state("off")
    assert not editor.get_virtual_text()
    assert editor.exec_lua("return require('fim-lsp').statusline()") == "fim: off"
    editor.run_command(f"FimLsp {enable_command}")
    editor.wait_for_screen("total = price * count")


@pytest.mark.parametrize("filetype", ["", "cs"])
def test_language_toggle_handles_filetypes_that_differ_from_language_id(editor, filetype):
    editor.run_command(f"setlocal filetype={filetype} | FimLsp language")
    editor.wait_for_state("off")
    editor.run_command("FimLsp language")
    type_and_wait_for_screen(editor)


def test_killed_server_is_restarted(editor):
    type_and_wait_for_screen(editor)
    editor.get_server_processes()[0].kill()
    editor.wait_until(lambda: editor.get_state() != "ready" or not editor.get_virtual_text())
    type_and_wait_for_screen(editor, "<CR>print(", "total\nprint(first, second)")
    editor.type_keys("<Tab>")
    assert editor.save_and_read() == "total\nprint(first, second)\n"


def test_server_document_matches_buffer_after_random_edits(editor, tmp_path):
    editor.exec_lua("""
        local connection = require('fim-lsp.connection')
        _G.real_notify, _G.sent = connection.notify, {}
        connection.notify = function(method, params) table.insert(sent, params) real_notify(method, params) end
    """)
    editor.open_file(tmp_path / "fuzz.txt", "one é\n\ntwo 你好\nthree 🎉\n" * 3)
    edits = ["dd", "ggdG", "u", "u", "<C-r>", "J", "yyp", "yyP", "x", "Oè<Esc>", "o你们<CR>b<Esc>", "i<BS><Esc>", "G"]
    edits += ["gg", "j", "w", "vjd", ">j", ":silent %s/e/\\r/e<CR>", ":silent! move 0<CR>", ":silent edit!<CR>", "ré"]
    rng = random.Random(0)
    converter = get_converter()
    document = None
    for _ in range(300):
        editor.type_keys("".join(rng.choices(edits, k=rng.randint(1, 4))))
        editor.exec_lua("require('fim-lsp.documents').sync_and_get_position_params()")
        for params in editor.exec_lua("local all = sent sent = {} return all"):
            if "text" in params["textDocument"]:
                document = TextDocument(params["textDocument"]["text"], "utf-8")
            for change in params.get("contentChanges", []):
                document.apply_edit(converter.structure(change["range"], Range), change["text"])
        assert document.text == "\n".join(editor.nvim.current.buffer[:]) + "\n"
    editor.exec_lua("require('fim-lsp.connection').notify = real_notify")


def test_status_health_and_log_report_ready_state(editor):
    editor.run_command("FimLsp status")
    assert "Ready" in editor.get_notifications()[-1]
    editor.run_command("silent checkhealth fim-lsp")
    editor.wait_until(lambda: "accept: <Tab>" in "\n".join(editor.nvim.current.buffer[:]))
    report = "\n".join(editor.nvim.current.buffer[:])
    assert "OK Status: Ready" in report
    assert "ERROR" not in report
    editor.run_command("FimLsp log")
    assert any("Ready: " in line for line in editor.nvim.current.buffer[:])


def test_statusline_escapes_percent_sign(editor):
    statusline = editor.exec_lua("""
        local status = require('fim-lsp.status')
        local before = status.get()
        status.set({ state = 'downloading', message = '', percent = 42, model = vim.NIL })
        local line = vim.api.nvim_eval_statusline("%{%v:lua.require'fim-lsp'.statusline()%}", {}).str
        status.set(before)
        return line
    """)
    assert statusline == "fim: downloading 42%"
