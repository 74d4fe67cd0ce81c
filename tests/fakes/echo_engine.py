"""Runs the real server and daemon with a fake model, whose output identifies the prompt that it was generated for."""

import re
import sys
from pathlib import Path
from zlib import crc32

from fim_lsp.engine.protocol import FinishEvent, FinishReason, GenerationRequest, TextDelta
from fim_lsp.prompt.segment_order import render_prompt
from tests.fakes.scripted_engine import READY_STATUS

ROOT = str(Path(__file__).parents[2])


def _build_command(function_name):
    """Return the command line that calls `function_name` of this module in a new process."""
    code = f"import sys; sys.path.insert(0, {ROOT!r}); from tests.fakes import echo_engine"
    return (sys.executable, "-c", f"{code}; echo_engine.{function_name}()")


ECHO_SERVER_COMMAND = _build_command("run_server")


def get_expected_echo(document_id, line_prefix):
    return f"{document_id}x{crc32(line_prefix.encode())}"


class EchoEngine:
    ready = READY_STATUS

    def generate(self, client, request):
        yield None
        if isinstance(request, GenerationRequest):
            # The document's own id is the last match, since its first line follows any retrieved context.
            document_ids = re.findall(r"(?m)(owner\ddoc\d+) = ", render_prompt(request.prompt, ""))
            document_id = document_ids[-1] if document_ids else ""
            yield TextDelta(request.forced_prefix, 1.0)
            yield None
            yield TextDelta(get_expected_echo(document_id, request.forced_prefix), 1.0)
        yield FinishEvent(FinishReason.STOP)

    def interrupt(self):
        pass

    def release_client(self, client):
        pass


def run_server():
    from fim_lsp.engine.daemon import launch
    from fim_lsp.lsp import server

    launch.DAEMON_COMMAND = _build_command("daemon")
    server.serve({})


def daemon():
    from fim_lsp.engine.core import model_loader
    from fim_lsp.engine.daemon import server

    model_loader.load_model = lambda config, on_progress: EchoEngine()
    server.main()
