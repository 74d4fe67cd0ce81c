"""Generates docs/images/neovim.png with the real model: `python -m scripts.screenshot_neovim`.

Requires nvim and chromium on PATH.
"""

import html
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from scripts.neovim_screen_grid import ScreenGrid
from tests.editors.neovim.driver import REPOSITORY_ROOT, build_plugin_config, launch_neovim

SOURCE = """\
from dataclasses import dataclass

@dataclass
class Item:
    name: str
    price: float
    quantity: int

def total_price(items: list[Item]) -> float:
"""
KEYS = "Goreturn sum()<Left>"
APPEARANCE_LUA = """
vim.o.number, vim.o.termguicolors, vim.o.background = true, true, 'dark'
vim.o.statusline = " %t %m%=%{%v:lua.require'fim-lsp'.statusline()%}  %l:%c "
"""


def save_screenshot(screen, path):
    def render_cell(position, text, style):
        attributes = screen.styles[style]
        colors = [attributes.get("foreground", screen.colors[0]), attributes.get("background", screen.colors[1])]
        if attributes.get("reverse"):
            colors.reverse()
        css = "color:#{:06x};background:#{:06x};".format(*colors)
        if attributes.get("bold"):
            css += "font-weight:bold;"
        if position == screen.cursor:
            css += "box-shadow:inset 2px 0 white"
        return f'<span style="{css}">{html.escape(text)}</span>'

    rows = ("".join(render_cell((y, x), *cell) for x, cell in enumerate(row)) for y, row in enumerate(screen.cells))
    page_source = f"""
        <style>
          main {{ width: fit-content; padding: 10px; background: #{screen.colors[1]:06x}; font: 16px/21px monospace }}
          div {{ display: flex }}
          span {{ width: 10px; white-space: pre }}
        </style>
        <main>{"".join(f"<div>{row}</div>" for row in rows)}</main>
    """
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking", "--disable-component-update", "--disable-lcd-text"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments).new_page()
        page.set_content(page_source)
        page.locator("main").screenshot(path=path)


def main():
    config = build_plugin_config(cmd=[Path(sys.executable).with_name("fim-lsp"), "serve"]) + APPEARANCE_LUA
    with (
        tempfile.TemporaryDirectory() as directory,
        launch_neovim("nvim", Path(directory), config, size=(74, 13), cmdheight=1) as editor,
    ):
        editor.open_file(Path(directory, "cart.py"), SOURCE)
        editor.wait_for_state("ready")
        editor.type_keys(KEYS)
        ghost_text = editor.wait_until(editor.get_virtual_text)
        screen = ScreenGrid(editor.nvim)
        screen.process_redraws_until(lambda: ghost_text in screen.get_row_text(SOURCE.count("\n")))
    save_screenshot(screen, REPOSITORY_ROOT / "docs/images/neovim.png")


if __name__ == "__main__":
    main()
