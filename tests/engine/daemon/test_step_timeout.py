"""A daemon whose process responds while its model is stuck in a forward pass."""

import asyncio
import sys
from pathlib import Path

import pytest

from fim_lsp.common.errors import UserError
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config.settings import Settings
from fim_lsp.engine.daemon import launch, watchdog
from fim_lsp.engine.daemon.client import DaemonClient
from fim_lsp.engine.protocol import GenerationRequest

REPOSITORY_ROOT = str(Path(__file__).parents[3])
STUCK_DAEMON_SCRIPT = f"""
import sys, threading
sys.path.insert(0, {REPOSITORY_ROOT!r})
from fim_lsp.engine.core import model_loader
from fim_lsp.engine.daemon import server
from tests.fakes.echo_engine import EchoEngine

class StuckEngine(EchoEngine):
    def generate(self, client_id, request):
        yield threading.Event().wait()

model_loader.load_model = lambda config, on_progress: StuckEngine()
server.STEP_TIMEOUT_SECONDS = 0.1
server.HEARTBEAT_INTERVAL_SECONDS = 0.1
server.main()
"""


def test_daemon_that_is_stuck_in_a_step_is_killed_and_an_idle_one_is_kept(own_engines, monkeypatch):
    monkeypatch.setattr(launch, "DAEMON_COMMAND", (sys.executable, "-c", STUCK_DAEMON_SCRIPT))
    monkeypatch.setattr(watchdog, "HANG_TIMEOUT_SECONDS", 2)

    async def run_scenario():
        statuses = []
        client = DaemonClient(build_engine_config(Settings()), statuses.append)
        ready_status = await client.wait_until_ready()
        await asyncio.sleep(3)
        assert statuses[-1] == ready_status
        with pytest.raises(UserError, match="did not respond for 2 s"):
            await anext(client.generate(GenerationRequest(("x",))))

    asyncio.run(run_scenario())
