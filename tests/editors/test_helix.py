"""Real Helix in a pseudo-terminal, with the configuration from the docs and the real model."""

import os
import re
import sys
from pathlib import Path

import pexpect

from tests.support.waiting import wait_until

DOCS_PATH = Path(__file__).parents[2] / "docs/other-editors.md"


def test_helix_shows_and_accepts_completion(granite, config_file, tmp_path):
    (tmp_path / "helix").mkdir()
    (tmp_path / "helix/languages.toml").write_text(re.search(r"```toml\n(.*?)```", DOCS_PATH.read_text(), re.DOTALL)[1])
    file = tmp_path / "a.py"
    file.write_bytes("user_name = 'Ada'\r\nprint('🎉你好', )\r\n".encode())
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": search_path, "TERM": "xterm"}
    with pexpect.spawn(
        "hx", ["--log", str(tmp_path / "log"), f"{file}:2:14"], env=environment, cwd=tmp_path, timeout=3
    ) as helix:
        helix.expect("NOR", timeout=60)
        helix.send("ius")

        def is_menu_visible():
            helix.send("\x18")  # Ctrl-X repeats the request, in case the server had not started
            return helix.expect([r"user_name[^\r\n]{0,80}text", pexpect.TIMEOUT]) == 0

        wait_until(is_menu_visible)
        helix.send("\t\r")
        helix.send("\x1b")
        helix.expect("NOR", timeout=60)
        helix.send(":wq\r")
        helix.expect(pexpect.EOF, timeout=60)
    assert file.read_bytes().decode() == "user_name = 'Ada'\r\nprint('🎉你好', user_name)\r\n"
