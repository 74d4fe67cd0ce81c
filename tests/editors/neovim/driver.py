"""Drives a real Neovim with an attached UI through its RPC API."""

import os
import shutil
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pynvim

from tests.support.waiting import wait_until

REPOSITORY_ROOT = Path(__file__).parents[3]
NVIM_EXECUTABLES = ["nvim", "nvim-0.10"]
TIMEOUT_SECONDS = 90

# Runs before the test's configuration. A large `cmdheight` prevents hit-enter prompts, which block RPC requests.
PRELUDE_LUA = """
vim.o.cmdheight = %d
vim.opt.shortmess:append('I')
_G.notifications = {}
local notify = vim.notify
vim.notify = function(message, ...) table.insert(notifications, message) return notify(message, ...) end
"""
GET_VIRTUAL_TEXT_LUA = """
local parts = {}
for _, mark in ipairs(vim.api.nvim_buf_get_extmarks(0, -1, 0, -1, { details = true })) do
  for _, chunk in ipairs(mark[4].virt_text or {}) do table.insert(parts, chunk[1]) end
  if mark[4].virt_lines then table.insert(parts, '\\n') end
end
return table.concat(parts)
"""
GET_SCREEN_TEXT_LUA = """
local rows = {}
for row = 1, vim.fn.winheight(0) do
  local cells = {}
  for column = 1, vim.o.columns do cells[column] = vim.fn.screenstring(row, column) end
  rows[row] = table.concat(cells):gsub('^~', ''):gsub(' +$', '')
end
return (table.concat(rows, '\\n'):gsub('\\n+$', ''))
"""


def to_lua(value):
    """Returns `value` as a Lua literal."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"[ {to_lua(key)} ] = {to_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(map(to_lua, value)) + "}"
    return f"[==[{value}]==]" if isinstance(value, str | Path) else str(value).lower()


def build_plugin_config(**options):
    """Returns an init.lua that loads the plugin like a plugin manager, and calls setup() if there are `options`."""
    config = f"vim.opt.runtimepath:prepend({to_lua(REPOSITORY_ROOT)})\n"
    if options:
        config += f"require('fim-lsp').setup({to_lua(options)})\n"
    return config


@contextmanager
def launch_neovim(executable, directory, config, *, path=None, size=(100, 30), cmdheight=8):
    """Yields a NeovimDriver. `path` replaces PATH, and Neovim's XDG directories are created in `directory`."""
    assert shutil.which(executable), f"{executable} is not on PATH. `make test` installs it."
    (directory / "init.lua").write_text(PRELUDE_LUA % cmdheight + config)
    environment = {f"XDG_{kind}_HOME": directory / kind.lower() for kind in ("CONFIG", "DATA", "STATE")}
    environment |= {"PYTHONPATH": REPOSITORY_ROOT, "PATH": path or os.environ["PATH"]}
    argv = ["env", *(f"{name}={value}" for name, value in environment.items()), shutil.which(executable)]
    nvim = pynvim.attach("child", argv=[*argv, "--embed", "-n", "-i", "NONE", "-u", str(directory / "init.lua")])
    process = psutil.Process(nvim.call("getpid"))
    try:
        nvim.ui_attach(*size, rgb=True, ext_linegrid=True)
        editor = NeovimDriver(nvim, process)
        editor.wait_until(lambda: nvim.vvars["vim_did_enter"])
        yield editor
    finally:
        with suppress(psutil.NoSuchProcess):
            for spawned_process in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    spawned_process.kill()
        wait_until(lambda: not process.is_running())
        nvim.close()


class NeovimDriver:
    def __init__(self, nvim, process):
        self.nvim = nvim
        self.process = process
        self.exec_lua = nvim.exec_lua
        self.run_command = nvim.command

    def wait_until(self, condition):
        try:
            return wait_until(condition, TIMEOUT_SECONDS)
        except AssertionError:
            details = f"Screen:\n{self.get_screen_text()}\nMessages:\n{self.get_messages()}"
            raise AssertionError(f"Timed out after {TIMEOUT_SECONDS} s. {details}") from None

    def open_file(self, file, content=""):
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.type_keys("<C-\\><C-n>")
        self.run_command(f"silent edit! {file}")

    def type_keys(self, keys):
        """Sends `keys` at once. Neovim processes input before RPC requests, so a later request sees their effect."""
        self.nvim.input(keys)

    def get_virtual_text(self):
        return self.exec_lua(GET_VIRTUAL_TEXT_LUA)

    def get_screen_text(self):
        return self.exec_lua(GET_SCREEN_TEXT_LUA)

    def wait_for_screen(self, screen):
        """Waits until there is virtual text and the window's content equals `screen`."""
        self.wait_until(lambda: self.get_virtual_text() and self.get_screen_text() == screen)

    def save_and_read(self):
        self.type_keys("<Esc>")
        self.run_command("silent write")
        return Path(self.nvim.current.buffer.name).read_bytes().decode(errors="surrogateescape")

    def get_state(self):
        return self.exec_lua("return require('fim-lsp').status().state")

    def wait_for_state(self, state):
        self.wait_until(lambda: self.get_state() == state)

    def get_notifications(self):
        return self.exec_lua("return notifications")

    def get_messages(self):
        return self.nvim.call("execute", "messages").strip()

    def get_server_processes(self):
        return [child for child in self.process.children() if child.status() != psutil.STATUS_ZOMBIE]

    @contextmanager
    def suspend_server(self):
        """Suspends the server process, so that the test observes only the plugin's behaviour."""
        (server,) = self.get_server_processes()
        server.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            server.send_signal(signal.SIGCONT)
