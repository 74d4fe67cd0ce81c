"""`fim-lsp demo`: the model completes masked spans in the sample files of demo_samples/."""

import asyncio
import re
import sys
import time
from argparse import Namespace
from dataclasses import dataclass
from importlib.resources import files

from fim_lsp.cli.terminal import load_strict_settings, open_engine
from fim_lsp.completion.context import CompletionContext, Trigger
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.completion.postprocess.replace_range import InlineCompletion
from fim_lsp.config.settings import Settings
from fim_lsp.engine.protocol import Engine

# Each is stored as demo_samples/NAME.txt, because its mask tags are not valid syntax.
SAMPLE_FILE_NAMES = ("orders.py", "README.md")
MASK_PATTERN = re.compile(r'<mask title="(?P<title>[^"]+)">(?P<middle>.+?)</mask>')
# The context that is printed around a completion. Both counts include the cursor's line.
PREFIX_LINE_COUNT = 3
SUFFIX_LINE_COUNT = 2


@dataclass(frozen=True)
class DemoExample:
    title: str
    path: str
    prefix: str
    middle: str
    suffix: str


def run(options: Namespace) -> int:
    asyncio.run(_run_demo(load_strict_settings(options.flags)))
    return 0


def load_demo_examples() -> list[DemoExample]:
    """Return one example for each mask tag. Its prefix and suffix contain the text of the file's other masks."""
    examples = []
    for file_name in SAMPLE_FILE_NAMES:
        text = (files("fim_lsp.cli") / "demo_samples" / f"{file_name}.txt").read_text("utf-8")
        for mask in MASK_PATTERN.finditer(text):
            prefix = _strip_mask_tags(text[: mask.start()])
            suffix = _strip_mask_tags(text[mask.end() :])
            examples.append(DemoExample(mask["title"], file_name, prefix, mask["middle"], suffix))
    return examples


def _strip_mask_tags(text: str) -> str:
    return MASK_PATTERN.sub(r"\g<middle>", text)


async def _run_demo(settings: Settings) -> None:
    async with open_engine(settings) as engine:
        status = await engine.wait_until_ready()
        description = f"{status.model}, {status.backend_name} on {status.device}"
        print(f"{description}. Generated text is {_highlight_text('marked')}.")
        for example in load_demo_examples():
            await _run_example(example, engine, settings)


async def _run_example(example: DemoExample, engine: Engine, settings: Settings) -> None:
    pipeline = CompletionPipeline(engine, settings, example.path)
    completion, invoked_ms = await _time_completion(
        pipeline, CompletionContext(example.prefix, example.suffix, Trigger.INVOKED)
    )
    # A new pipeline has an empty completion cache, so the second request also reaches the engine.
    pipeline = CompletionPipeline(engine, settings, example.path)
    typed_prefix = example.prefix + example.middle[0]
    _, keystroke_ms = await _time_completion(pipeline, CompletionContext(typed_prefix, example.suffix))

    prefix = example.prefix[: len(example.prefix) - completion.replaced_prefix_length]
    suffix = example.suffix[completion.replaced_suffix_length :]
    printed_prefix = "\n".join(prefix.split("\n")[-PREFIX_LINE_COUNT:])
    printed_suffix = "\n".join(suffix.split("\n")[:SUFFIX_LINE_COUNT]).rstrip()
    print(f"\n== {example.title}, in {example.path}")
    print(printed_prefix + _highlight_text(completion.text) + printed_suffix)
    print(f"-- Original text: {example.middle}")
    print(f"-- {invoked_ms:.0f} ms for this request; {keystroke_ms:.0f} ms for the request after one more keystroke")


async def _time_completion(pipeline: CompletionPipeline, context: CompletionContext) -> tuple[InlineCompletion, float]:
    """Return the completion, which is empty if there is none, and the latency in milliseconds."""
    start_time = time.perf_counter()
    result = await pipeline.complete(context)
    latency_ms = (time.perf_counter() - start_time) * 1000
    return result.completion or InlineCompletion(""), latency_ms


def _highlight_text(text: str) -> str:
    return f"\033[1;32m{text}\033[0m" if sys.stdout.isatty() else f"[[{text}]]"
