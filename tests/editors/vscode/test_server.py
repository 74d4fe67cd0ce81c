"""Finding, installing and restarting the server."""

import json
import os
import re
import signal

import psutil
import pytest
from playwright.sync_api import expect

from fim_lsp.engine.daemon.address import stop_daemons
from tests.editors.vscode.driver import (
    SERVER_EXECUTABLE,
    write_script,
    write_server_script,
)
from tests.editors.vscode.fake_server import (
    assert_completion_works,
    read_server_pid,
    start_recorded_server,
    wait_for_server,
    write_fake_server,
)
from tests.support.waiting import wait_until


def test_killed_server_is_restarted(editor, server_path):
    path = editor.open_file("killed.py", "total")
    pid = read_server_pid(server_path)
    os.kill(pid, signal.SIGKILL)
    editor.type_text(" =")
    wait_for_server(editor, server_path, previous_pid=pid)
    editor.type_text(" ")
    editor.wait_for_ghost_text("price * quantity")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, "total = price * quantity")
    expect(editor.locate_notification("fim-lsp")).to_have_count(0)


@pytest.mark.parametrize("form", ["dotted", "nested"])
def test_workspace_settings_cannot_set_server_path_or_model(editor, form):
    workspace_script = write_script(editor.workspace / "planted", 'echo > "$0.ran"')
    extension_settings = {"server_path": str(workspace_script), "model": "planted/model", "enabled": False}
    settings = (
        {"fim-lsp": extension_settings}
        if form == "nested"
        else {f"fim-lsp.{name}": value for name, value in extension_settings.items()}
    )
    (editor.workspace / ".vscode" / "settings.json").write_text(json.dumps(settings))
    editor.wait_for_status("fim-lsp: off")
    stdin_log = start_recorded_server(editor, form, max_tokens=99)
    options, _ = json.JSONDecoder().raw_decode(stdin_log.read_text().partition('"initializationOptions":')[2])
    options.pop("languages", None)  # another test sets it
    assert options == {"enabled": False, "max_tokens": 99}
    assert not workspace_script.with_name("planted.ran").exists()


def test_server_message_cannot_contain_command_link(editor, server_path):
    editor.configure(server_path=server_path, device="[click](command:workbench.action.quit)")
    warning = editor.locate_notification("Bad setting `device`")
    expect(warning).to_contain_text("command:workbench.action.quit")
    expect(warning.locator(".notification-list-item-message a")).to_have_count(0)
    wait_until(lambda: "Bad setting `device`" in editor.read_log())


def test_engine_error_is_in_the_log(editor):
    editor.configure(server_path=SERVER_EXECUTABLE, model="/missing/model")
    expect(editor.locate_notification("/missing/model")).to_be_visible()
    wait_until(lambda: any("[error]" in line and "/missing/model" in line for line in editor.read_log().splitlines()))


def test_server_startup_failure_is_reported(editor):
    editor.configure(server_path="~/missing")
    editor.wait_for_status("fim-lsp: error", f"There is no program at {editor.home}/missing")
    editor.configure(server_path=write_script(editor.root / "broken", "echo startup failure >&2; exit 1"))
    editor.wait_for_status("fim-lsp: error", "did not start")
    editor.select_menu_item("Show the log")
    # The panel draws only the last lines.
    expect(editor.page.locator(".part.panel")).to_contain_text(re.compile(r"its\s*output"))
    wait_until(lambda: "startup failure" in editor.read_log())
    editor.run_command("View: Toggle Panel Visibility")


def test_restarts_stop_after_repeated_crashes(editor, server_path):
    pid = read_server_pid(server_path)
    editor.select_menu_item("Restart the server")
    for _ in range(5):
        pid = wait_for_server(editor, server_path, previous_pid=pid)
        os.kill(pid, signal.SIGKILL)
    editor.wait_for_status("fim-lsp: error", "keeps stopping")
    editor.select_menu_item("Restart the server")
    wait_for_server(editor, server_path, previous_pid=pid)


def test_missing_python_and_uv_shows_install_link(editor):
    python = (editor.bin_directory / "python3").rename(editor.root / "python3")
    try:
        editor.configure()
        expect(editor.locate_notification("needs Python or uv").get_by_role("link", name="Install uv")).to_be_visible()
    finally:
        python.rename(editor.bin_directory / "python3")


def test_server_is_found_in_home_directory_but_not_in_workspace(editor):
    installed_server = write_fake_server(editor.home / ".local/bin/fim-lsp")
    workspace_script = write_fake_server(editor.workspace / "fim-lsp")
    try:
        editor.configure()
        pid = wait_for_server(editor, installed_server)
        assert psutil.Process(pid).cwd() == str(editor.home)
        assert not read_server_pid(workspace_script)
    finally:
        installed_server.unlink()


def test_install_decline_accept_and_upgrade(editor):
    directory = editor.user_data_directory / "User/globalStorage/fim-lsp.fim-lsp/server"
    installed_server = editor.root / "installed"
    uv_call_log = editor.root / "uv.calls"
    # The fake uv blocks until this file exists, and fails with its content if it is not empty.
    uv_result_file = editor.root / "uv.gate"
    write_server_script(editor.root / "built", [str(write_fake_server(installed_server))])
    write_script(
        editor.bin_directory / "uv",
        f"""python3=$(readlink -f {editor.bin_directory}/python3); PATH={os.defpath}; echo "$*" >> {uv_call_log}
        until [ -e {uv_result_file} ]; do sleep 0.1; done
        [ -s {uv_result_file} ] && cat {uv_result_file} && exit 1
        mkdir -p {directory}/bin; ln -sf "$python3" {directory}/bin/python
        case "$*" in *.whl*) cp {editor.root}/built {directory}/bin/fim-lsp; esac""",
    )
    editor.configure()
    install_prompt = editor.locate_notification(re.compile(r"It downloads about [\d.]+ GB"))
    install_prompt.get_by_role("button", name="Not Now").click()
    editor.wait_for_status("fim-lsp: install", "not installed")
    assert not uv_call_log.exists()

    editor.click_status()
    expect(install_prompt).to_be_visible()
    # An unanswered prompt is shown again.
    editor.run_command("Notifications: Show Notifications")
    expect(install_prompt).to_have_count(0)
    editor.press_keys("Escape")
    editor.run_command("fim-lsp: Install the Server")
    install_prompt.get_by_role("button", name="Install", exact=True).click()
    editor.wait_for_status("fim-lsp: installing")
    expect(editor.locate_notification("Making a Python environment")).to_be_visible()
    uv_result_file.touch()
    pid = wait_for_server(editor, installed_server)
    assert_completion_works(editor, "installed.py")

    uv_call_log.unlink()
    editor.select_menu_item("Restart the server")
    pid = wait_for_server(editor, installed_server, previous_pid=pid)
    assert not uv_call_log.exists()

    (directory / "installed").write_text("another wheel")
    uv_result_file.write_text("The disk is full")
    editor.select_menu_item("Restart the server")
    expect(editor.locate_notification("uses the old one")).to_contain_text("The disk is full")
    wait_for_server(editor, installed_server, previous_pid=pid)


def test_real_model_completes_reloads_and_records_statistics(editor, granite):
    editor.configure(server_path=SERVER_EXECUTABLE, model=granite, device="cpu")
    editor.wait_for_status(tooltip=f"{granite.name} on cpu", timeout_multiplier=4)
    prefix = "def add(a, b):\n    return a + b\n\n\ndef subtract(a, b):\n    return"
    path = editor.open_file("real.py", f"{prefix}$0\n")
    editor.type_text(" ")
    editor.wait_for_ghost_text("a - b")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, f"{prefix} a - b\n")

    # Keystrokes while the model reloads also get a completion, and the accepts are recorded in the statistics.
    path = editor.open_file("again.py", f"{prefix}$0\n")
    stop_daemons()
    editor.type_text(" a")
    editor.wait_for_ghost_text(" - b")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, f"{prefix} a - b\n")
    wait_until((editor.home / "data/fim-lsp/stats.sqlite3").exists)
    editor.select_menu_item("Show statistics")
    expect(editor.page.locator(".editor-instance .view-lines")).to_contain_text(re.compile(r"characters\ssaved"))
