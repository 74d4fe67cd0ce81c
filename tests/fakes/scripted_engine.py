"""A fake engine that generates scripted text. Run as a module, it serves the real language server on that engine."""

import asyncio
import itertools
import json
import re
import sys

from fim_lsp.completion.context import CompletionContext, Trigger
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.settings import Settings
from fim_lsp.engine.protocol import FinishEvent, FinishReason, ReadyStatus, RequestStats, TextDelta
from fim_lsp.lsp.server import serve
from fim_lsp.prompt.segment_order import render_prompt

SENTINELS = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
READY_STATUS = ReadyStatus(
    model="scripted",
    model_type="granitemoehybrid",
    vocabulary_size=100_352,
    special_tokens=SENTINELS,
    max_model_len=100_000,
    device="cpu",
    backend_name="none",
    thread_count=1,
)


class ScriptedEngine:
    """Answers each request with the next of `scripts`, and repeats the last one. With `forever`, a script loops.

    A script that starts with `!` has markup:
    - `|` separates tokens, instead of the default split into words and punctuation.
    - `?` starts the first token that is below `min_probability`.
    - A token `#` aborts the request.
    - A leading `^` omits the request's `forced_prefix` from the output.
    """

    def __init__(self, *scripts, delay_seconds=0.0, forever=False, on_request=lambda _: None):
        self._scripts = list(scripts)
        self._delay_seconds = delay_seconds
        self._forever = forever
        self._on_request = on_request
        # The result of `predict_next_characters`.
        self.next_characters = []
        self.requests = []
        self.sent_token_count = 0

    async def wait_until_ready(self):
        return READY_STATUS

    async def predict_next_characters(self, request):
        self.requests.append(request)
        self._on_request(request)
        return self.next_characters

    async def generate(self, request):
        self.requests.append(request)
        self._on_request(request)
        script = self._scripts.pop(0) if len(self._scripts) > 1 else self._scripts[0]
        has_markup = script.startswith("!")
        tokens = script[1:].split("|") if has_markup else re.findall(r" ?\w+|\s+|.", script)
        if has_markup and tokens[0].startswith("^"):
            assert request.prefix_mismatch_weight
            tokens[0] = tokens[0][1:]
        else:
            yield TextDelta(request.forced_prefix, 1.0)
        for token_index, token in enumerate(itertools.cycle(tokens) if self._forever else tokens):
            await asyncio.sleep(self._delay_seconds)
            if token_index == request.max_tokens:
                yield FinishEvent(FinishReason.LENGTH)
                return
            if has_markup and token == "#":
                yield FinishEvent(FinishReason.ABORT)
                return
            if has_markup and token.startswith("?"):
                token = token[1:]
                if request.min_probability:
                    yield FinishEvent(FinishReason.LOW_CONFIDENCE, token)
                    return
            self.sent_token_count += 1
            yield TextDelta(token, 1.0, stats=RequestStats(generated_token_count=token_index + 1))
        yield FinishEvent(FinishReason.STOP)

    async def close(self):
        pass


def get_completion(pipeline, prefix, suffix, trigger=Trigger.AUTOMATIC):
    return asyncio.run(pipeline.complete(CompletionContext(prefix, suffix, trigger))).completion


def apply_completion(pipeline, source, invoked=False):
    """Return `source` after accepting the completion at `$0`, or None if there is no completion."""
    prefix, suffix = source.split("$0")
    completion = get_completion(pipeline, prefix, suffix, Trigger.INVOKED if invoked else Trigger.AUTOMATIC)
    if completion is None:
        return None
    remaining_prefix = prefix[: len(prefix) - completion.replaced_prefix_length]
    remaining_suffix = suffix[completion.replaced_suffix_length :]
    return remaining_prefix + completion.text + remaining_suffix


def apply_scripted_completion(path, source, script, invoked=False, **settings):
    return apply_completion(CompletionPipeline(ScriptedEngine(script), Settings(**settings), path), source, invoked)


def build_server_command(*scripts, delay_seconds=0.0):
    return [sys.executable, "-m", "tests.fakes.scripted_engine", json.dumps([scripts, delay_seconds])]


def _print_prompt(request):
    """Tests read the prompts from the server's stderr, to which it redirects stdout."""
    print(json.dumps(render_prompt(request.prompt, request.forced_prefix)), flush=True)


def _start_engine(config, on_status):
    scripts, delay_seconds = json.loads(sys.argv[1])
    on_status(READY_STATUS)
    return ScriptedEngine(*scripts, delay_seconds=delay_seconds, on_request=_print_prompt)


if __name__ == "__main__":
    serve({"work_ahead": "never"}, _start_engine)
