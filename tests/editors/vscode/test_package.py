"""The extension's manifest, lock file and package contents."""

import json
import runpy
import zipfile

from fim_lsp import __version__
from tests.editors.vscode.driver import EXTENSION_DIRECTORY


def test_manifest_matches_settings_schema_and_version():
    script = runpy.run_path(EXTENSION_DIRECTORY / "write_settings.py")
    text = (EXTENSION_DIRECTORY / "package.json").read_text("utf-8")
    assert text == script["render_manifest"](), "run editors/vscode/write_settings.py"
    assert json.loads(text)["version"] == __version__


def test_lock_file_has_no_registry_urls():
    assert '"resolved"' not in (EXTENSION_DIRECTORY / "package-lock.json").read_text("utf-8")


def test_vsix_contains_server_wheel_and_installer(vsix):
    names = {name.removeprefix("extension/") for name in zipfile.ZipFile(vsix).namelist()}
    assert {
        f"dist/fim_lsp-{__version__}-py3-none-any.whl",
        "dist/install_server.py",
        "dist/constraints.txt",
        "LICENSE.txt",
    } <= names
