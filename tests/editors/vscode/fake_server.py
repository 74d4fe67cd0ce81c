"""The real server with a fake engine that completes GROUND_TRUTH_TEXTS, and assertions on its completions."""

import shutil

import psutil

from tests.editors.vscode.driver import (
    write_script,
    write_server_script,
)
from tests.fakes.ground_truth_engine import build_ground_truth_server_command
from tests.support.waiting import wait_until

GROUND_TRUTH_TEXTS = [
    "total = price * quantity",
    "total = cost + tax",
    'print("hello", name)',
    "def double(x):\n    return 2 * x",
    'label = "😀漢字" + suffix',
    "quantity_in_stock = 12",
]


def write_fake_server(path):
    """Writes a server script at `path` that records its PID in `path`.pid and its prompts in `path`.prompts."""
    preamble = 'echo $$ > "$0.pid"; echo "Process $$." >&2; export FAKE_PROMPT_LOG="$0.prompts"'
    return write_server_script(path, build_ground_truth_server_command(*GROUND_TRUTH_TEXTS), preamble)


def read_server_pid(path):
    pid_file = path.with_name(f"{path.name}.pid")
    return int(pid_file.read_text() or 0) if pid_file.exists() else 0


def wait_for_server(editor, path, previous_pid=0):
    def get_new_pid():
        pid = read_server_pid(path)
        return pid if pid not in (0, previous_pid) and psutil.pid_exists(pid) else None

    pid = wait_until(get_new_pid)
    # The status bar could still show the previous server's status, so check the log first.
    wait_until(lambda: "Ready:" in editor.read_log().partition(f"Process {pid}.")[2])
    editor.wait_for_status()
    return pid


def start_recorded_server(editor, name, **settings):
    """Starts a fake server and returns the path of a file that records its stdin."""
    stdin_log = editor.root / f"{name}.received"
    server_path = write_fake_server(editor.root / f"{name}.fake_server")
    recorder = write_script(editor.root / name, f"{shutil.which('tee')} {stdin_log} | {server_path}")
    editor.configure(server_path=recorder, **settings)
    wait_until(lambda: stdin_log.exists() and '"initialized"' in stdin_log.read_text())
    return stdin_log


def assert_completion_works(editor, name):
    path = editor.open_file(name)
    editor.type_text("total = ")
    editor.wait_for_ghost_text("price * quantity")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, "total = price * quantity")


def assert_no_completion(editor, name):
    path = editor.open_file(name)
    editor.type_text("total = ")
    editor.activate_inline_completions()
    editor.save_and_assert_content(path, "total = ")
    editor.press_keys("Tab")
    editor.save_and_assert_content(path, "total =     ")
