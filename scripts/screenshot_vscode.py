"""Generates docs/images/vscode.png with the real model: `python -m scripts.screenshot_vscode`."""

import tempfile
from pathlib import Path

from fim_lsp.engine.backends.registry import SMALL_MODEL
from fim_lsp.models.model_files import resolve_model_directory
from tests.editors.vscode.driver import REPOSITORY_ROOT, SERVER_EXECUTABLE, VSCodeDriver, build_vsix
from tests.support.waiting import wait_until

OUTPUT_PATH = REPOSITORY_ROOT / "docs" / "images" / "vscode.png"
SOURCE = """\
from dataclasses import dataclass

@dataclass
class Item:
    price: float
    quantity: int

def total(items: list[Item]) -> float:
    return sum$0
"""
APPEARANCE_SETTINGS = {
    "breadcrumbs.enabled": False,
    "editor.cursorBlinking": "solid",
    "editor.fontSize": 15,
    "editor.occurrencesHighlight": "off",
    "editor.scrollBeyondLastLine": False,
    "window.commandCenter": False,
    "window.customTitleBarVisibility": "never",
    "window.menuBarVisibility": "hidden",
    "workbench.activityBar.location": "hidden",
    "workbench.colorTheme": "Dark Modern",
    "workbench.layoutControl.enabled": False,
}


def main():
    model_directory = resolve_model_directory(SMALL_MODEL, lambda _: None, include_weights=True)
    with tempfile.TemporaryDirectory() as directory:
        editor = VSCodeDriver(Path(directory), APPEARANCE_SETTINGS)
        editor.configure(server_path=SERVER_EXECUTABLE, model=model_directory, device="cpu")
        with editor.launch(build_vsix()):
            editor.run_command("View: Toggle Primary Side Bar Visibility")
            editor.open_file("cart.py", SOURCE)
            editor.run_command("View: Close Other Editors in Group")
            editor.page.set_viewport_size({"width": 760, "height": 300})
            editor.page.mouse.move(700, 200)
            editor.wait_for_status(timeout_multiplier=4)
            editor.type_text("(")
            print(wait_until(editor.get_ghost_text))
            OUTPUT_PATH.parent.mkdir(exist_ok=True)
            editor.page.screenshot(path=OUTPUT_PATH)


if __name__ == "__main__":
    main()
