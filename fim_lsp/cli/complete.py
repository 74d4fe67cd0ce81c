"""`fim-lsp complete PATH:LINE:COLUMN`: print the completion at a position in a file."""

import asyncio
import json
import os
import re
import time
from argparse import Namespace

from fim_lsp.cli.terminal import load_strict_settings, open_engine, print_warning, read_text_file
from fim_lsp.common.errors import UserError
from fim_lsp.common.text import normalize_text
from fim_lsp.completion.context import CompletionContext, Trigger
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.completion.postprocess.replace_range import InlineCompletion
from fim_lsp.completion.result import EmptyReason
from fim_lsp.config.adapter_assignments import resolve_adapter
from fim_lsp.config.settings import Settings
from fim_lsp.prompt.segment_order import render_prompt
from fim_lsp.retrieval.project import Project, ProjectRegistry

INDEX_TIMEOUT_SECONDS = 1.5


def run(options: Namespace) -> int:
    asyncio.run(_print_completion(options))
    return 0


async def _print_completion(options: Namespace) -> None:
    path, line, column = _parse_location(options.location)
    absolute_path = os.path.abspath(path)
    settings = resolve_adapter(absolute_path, load_strict_settings(options.flags))
    prefix, suffix = split_file_at_position(path, line, column)

    async with open_engine(settings) as engine:
        pipeline = CompletionPipeline(engine, settings, absolute_path, project=_load_project(absolute_path, settings))
        if exclusion_reason := pipeline.exclusion_policy.get_exclusion_reason(prefix + suffix):
            raise UserError(f"{path} {exclusion_reason}.")
        status = await engine.wait_until_ready()
        for note in status.notes:
            print_warning(note)
        trigger = Trigger.AUTOMATIC if options.automatic else Trigger.INVOKED
        start_time = time.perf_counter()
        result = await pipeline.complete(CompletionContext(prefix, suffix, trigger))
        latency_ms = (time.perf_counter() - start_time) * 1000

    completion = result.completion or InlineCompletion("")
    request = result.request
    prompt_text = render_prompt(request.prompt, request.forced_prefix) if request else ""
    if options.json:
        output = {
            "text": completion.text,
            "line": line,
            "start_column": column - completion.replaced_prefix_length,
            "end_column": column + completion.replaced_suffix_length,
            "model": status.display_name,
            "ms": round(latency_ms),
            **result.get_diagnostics(),
        }
        if options.show_prompt:
            output["prompt"] = prompt_text
        print(json.dumps(output))
        return
    if options.show_prompt:
        print(prompt_text, "--- suggestion ---", sep="\n")
    if completion.text:
        print(completion.text)
    elif result.empty_reason is EmptyReason.CURSOR_IN_SECRET:
        print_warning("No suggestion here. The cursor is inside a secret value, which is never sent to a model.")
    else:
        print_warning("No suggestion here.")


def _parse_location(location: str) -> tuple[str, int, int]:
    match = re.fullmatch(r"(.+):(\d+):(\d+)", location)
    if not match:
        raise UserError(f"{location!r} is not PATH:LINE:COLUMN, such as app.py:12:5.")
    return match[1], int(match[2]), int(match[3])


def _load_project(absolute_path: str, settings: Settings) -> Project:
    """Return the project for the file's repository, or else for the current directory."""
    project = ProjectRegistry(warn=print_warning).get_project(absolute_path)
    if not project.root:
        project = ProjectRegistry(lambda: [os.getcwd()], warn=print_warning).get_project(absolute_path)
    if settings.other_files:
        index = project.wait_until_indexed(INDEX_TIMEOUT_SECONDS).index
        if index and not index.is_complete:
            print_warning(
                f"Indexing {project.root} did not finish in {INDEX_TIMEOUT_SECONDS} s, so the context comes from a "
                "partial index. In an editor, the whole project is indexed."
            )
    return project


def split_file_at_position(path: str, line: int, column: int) -> tuple[str, str]:
    """Return the normalized text before and after the 1-based `line` and `column`."""
    lines = read_text_file(path).split("\n")
    if not 1 <= line <= len(lines):
        raise UserError(f"{path} has lines 1 to {len(lines)}, not {line}.")
    cursor_line = lines[line - 1]
    if not 1 <= column <= len(cursor_line) + 1:
        raise UserError(f"Line {line} of {path} has columns 1 to {len(cursor_line) + 1}, not {column}.")
    prefix = "\n".join([*lines[: line - 1], cursor_line[: column - 1]])
    suffix = "\n".join([cursor_line[column - 1 :], *lines[line:]])
    return normalize_text(prefix), normalize_text(suffix)
