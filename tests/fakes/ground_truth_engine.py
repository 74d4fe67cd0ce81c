"""The real server with a fake engine that completes a fixed list of texts, whichever keystroke causes the request.

The first text that starts with the request's `forced_prefix` is the completion. The other matches are the alternatives.
"""

import asyncio
import json
import os
import sys
from os.path import commonprefix

from fim_lsp.engine.protocol import FinishEvent, FinishReason, Priority, TextDelta
from fim_lsp.lsp.server import serve
from fim_lsp.prompt.segment_order import render_prompt
from tests.fakes.scripted_engine import READY_STATUS


class GroundTruthEngine:
    def __init__(self, texts, delay_seconds=0.0):
        self._texts = texts
        self._delay_seconds = delay_seconds

    async def wait_until_ready(self):
        return READY_STATUS

    async def predict_next_characters(self, request):
        _log_prompt(request)
        return []

    async def generate(self, request):
        _log_prompt(request)
        await asyncio.sleep(self._delay_seconds)
        output = request.forced_prefix
        matches = [text for text in self._texts if text.startswith(output) and text != output and output.strip()]
        yield TextDelta(output, 1.0)
        if matches:
            completion, *alternatives = matches
            branches = sorted((len(commonprefix([completion, text])), text) for text in alternatives)
            for branch_offset, alternative in branches:
                yield TextDelta(completion[len(output) : branch_offset], 1.0)
                output = completion[:branch_offset]
                probability = 0.5 / matches.index(alternative)
                yield TextDelta("", 1.0, runner_up_text=alternative[branch_offset:], runner_up_probability=probability)
            yield TextDelta(completion[len(output) :], 1.0)
        yield FinishEvent(FinishReason.STOP)

    async def close(self):
        pass


def build_ground_truth_server_command(*texts, delay_seconds=0.0):
    """Return the server's command line. It needs the repository on PYTHONPATH.

    If the environment variable FAKE_PROMPT_LOG is a path, each prompt is appended to that file as a line of JSON.
    The prompts of prefetch requests are appended to FAKE_PREFETCH_LOG instead.
    """
    return [sys.executable, "-m", "tests.fakes.ground_truth_engine", json.dumps([texts, delay_seconds])]


def _log_prompt(request):
    log_path = os.environ.get("FAKE_PREFETCH_LOG" if request.priority is Priority.PREFETCH else "FAKE_PROMPT_LOG")
    if log_path:
        with open(log_path, "a", encoding="utf-8") as file:
            print(json.dumps(render_prompt(request.prompt, request.forced_prefix)), file=file)


def _start_engine(config, on_status):
    on_status(READY_STATUS)
    return GroundTruthEngine(*json.loads(sys.argv[1]))


if __name__ == "__main__":
    serve({}, _start_engine)
