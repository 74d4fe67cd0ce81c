"""Fixtures that run the built extension in real VS Code. The tests of a module share one window."""

import pytest

from tests.editors.vscode.driver import (
    VSCodeDriver,
    build_stub_vsix,
    build_vsix,
)
from tests.editors.vscode.fake_server import wait_for_server, write_fake_server

COPILOT_SETTINGS = {"properties": {"github.copilot.enable": {"type": "object", "default": {"*": False}}}}


@pytest.fixture(scope="session")
def vsix():
    return build_vsix()


@pytest.fixture(scope="module")
def shared_editor(vsix, tmp_path_factory):
    # Extension unification would disable the Copilot stub.
    editor = VSCodeDriver(tmp_path_factory.mktemp("vscode"), {"chat.extensionUnification.enabled": False})
    editor.configure(server_path=write_fake_server(editor.root / "fake_server"))
    copilot = build_stub_vsix(editor.root, "GitHub", "copilot", "", configuration=COPILOT_SETTINGS)
    with editor.launch(vsix, copilot):
        yield editor


@pytest.fixture
def server_path(shared_editor):
    return shared_editor.root / "fake_server"


@pytest.fixture
def editor(shared_editor, server_path, request):
    wait_for_server(shared_editor, server_path)
    settings = shared_editor.settings_file.read_text()
    yield shared_editor
    shared_editor.page.screenshot(path=shared_editor.root / f"{request.node.name}.png")
    print(shared_editor.read_log()[-3000:])
    shared_editor.press_keys("Escape", "Escape")
    if shared_editor.page.locator(".notification-toast").count():
        shared_editor.run_command("Notifications: Clear All Notifications")
    (shared_editor.workspace / ".vscode" / "settings.json").unlink(missing_ok=True)
    if shared_editor.settings_file.read_text() != settings:
        shared_editor.settings_file.write_text(settings)
