"""Writes the server's settings into package.json. Run it after changing fim_lsp/config/settings.py."""

import json
from pathlib import Path
from typing import Any

from fim_lsp.config.settings import get_settings_schema

MANIFEST_PATH = Path(__file__).with_name("package.json")
# The only settings that a workspace may set: none selects an executable, starts a download or affects memory use.
WORKSPACE_SETTINGS = {"enabled", "languages", "comments", "blocks", "min_probability", "follow_ups"}
SERVER_PATH_SCHEMA = {
    "type": "string",
    "default": "",
    "description": "The fim-lsp program. Empty: the one on PATH or in ~/.local/bin, or else the extension's own.",
}


def render_manifest() -> str:
    manifest = json.loads(MANIFEST_PATH.read_text("utf-8"))
    settings = {**get_settings_schema(), "server_path": SERVER_PATH_SCHEMA}
    manifest["contributes"]["configuration"]["properties"] = {
        f"fim-lsp.{name}": _build_property(name, schema, order) for order, (name, schema) in enumerate(settings.items())
    }
    return json.dumps(manifest, indent=2) + "\n"


def _build_property(name: str, schema: dict[str, Any], order: int) -> dict[str, Any]:
    # msgspec emits no "type" for an enum, and the settings editor renders no control without one.
    scope = "window" if name in WORKSPACE_SETTINGS else "machine"
    return {"type": "string", **schema, "scope": scope, "order": order}


if __name__ == "__main__":
    MANIFEST_PATH.write_text(render_manifest(), "utf-8")
