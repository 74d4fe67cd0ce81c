"""A fake engine that rewrites the last line of a diff prompt with regular expressions, and next-edit test helpers.

Run as a module, this starts the real language server with that engine.
"""

import asyncio
import json
import os
import re
import sys

from fim_lsp.document.edit_history import EditHistory
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.engine.protocol import FinishEvent, FinishReason, Priority, TextDelta
from fim_lsp.lsp.server import serve
from fim_lsp.next_edit.pipeline import NextEditEngine
from fim_lsp.prompt.segment_order import render_prompt
from tests.fakes.scripted_engine import READY_STATUS

MIN_PROBABILITY = 0.45


class RewritingEngine:
    """`replacements` maps a pattern to its replacement. Completion requests get an empty output.

    Rewrite prompts are recorded in `prompts`, and in the JSON Lines file named by `$REWRITER_PROMPTS` if that is set.
    """

    def __init__(self, replacements, delay_seconds=0.0):
        self._replacements = replacements
        self._delay_seconds = delay_seconds
        self.prompts = []

    async def wait_until_ready(self):
        return READY_STATUS

    async def generate(self, request):
        if request.priority is Priority.NEXT_EDIT:
            self.prompts.append(render_prompt(request.prompt, ""))
            if log_path := os.environ.get("REWRITER_PROMPTS"):
                with open(log_path, "a", encoding="utf-8") as log_file:
                    print(json.dumps(self.prompts[-1]), file=log_file)
            await asyncio.sleep(self._delay_seconds)
            line = request.prompt[-1][1:]
            for pattern, replacement in self._replacements.items():
                line = re.sub(pattern, replacement, line)
            yield TextDelta("+" + line, 1.0)
        yield FinishEvent(FinishReason.STOP)

    async def predict_next_characters(self, request):
        return []

    async def close(self, *, keep_alive=False):
        pass


def build_history(old_text, new_text, path="a.py"):
    """Return a history with the one edit from `old_text` to `new_text`, and a snapshot of `new_text`."""
    snapshot = DocumentSnapshot.from_file(path, new_text)
    history = EditHistory()
    history.record_edit(path, old_text.split("\n"), snapshot.lines)
    return history, snapshot


def get_edit_suggestions(old_text, new_text, engine, path="a.py", seq2seq_engine=None):
    history, snapshot = build_history(old_text, new_text, path)
    return asyncio.run(NextEditEngine(engine, MIN_PROBABILITY, seq2seq_engine).suggest_edits(history, [snapshot]))


def apply_suggestions(text, suggestions):
    lines = text.split("\n")
    for suggestion in sorted(suggestions, key=lambda suggestion: -suggestion.rows.start):
        lines[suggestion.rows.start : suggestion.rows.stop] = suggestion.new_lines
    return "\n".join(lines)


def build_rewriting_server_command(replacements, delay_seconds=0.0):
    return [sys.executable, "-m", "tests.fakes.rewriting_engine", json.dumps([replacements, delay_seconds])]


def _start_engine(config, on_status):
    on_status(READY_STATUS)
    return RewritingEngine(*json.loads(sys.argv[1]))


if __name__ == "__main__":
    serve({}, _start_engine)
