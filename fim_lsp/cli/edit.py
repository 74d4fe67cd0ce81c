"""`fim-lsp edit OLD NEW`: print the next-edit suggestions for the change from OLD to NEW."""

import asyncio
import difflib
import json
import os
import re
import sys
from argparse import Namespace

from fim_lsp.cli.terminal import load_strict_settings, open_engine, open_seq2seq_engine, print_warning, read_text_file
from fim_lsp.common.errors import UserError
from fim_lsp.common.text import normalize_text
from fim_lsp.config.adapter_assignments import resolve_adapter
from fim_lsp.config.settings import Settings
from fim_lsp.document.edit_history import MAX_CHANGED_LINES, EditHistory
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.lsp.to_protocol import apply_edit_suggestion, to_text_edits_json
from fim_lsp.next_edit.edit_suggestion import EditSuggestion
from fim_lsp.next_edit.pipeline import NextEditEngine
from fim_lsp.privacy.exclusion_policy import ExclusionPolicy
from fim_lsp.retrieval.source_files import MAX_FILE_BYTES

# Matches one line with its line ending. Unlike `str.splitlines`, it splits only at LF.
LINE_PATTERN = re.compile(r".*\n|.+")


def run(options: Namespace) -> int:
    settings = resolve_adapter(os.path.abspath(options.new_path), load_strict_settings(options.flags))
    old_text = _read_input_file(options.old_path)
    new_text = _read_input_file(options.new_path)
    snapshot = DocumentSnapshot.from_file(options.new_path, normalize_text(new_text))
    history = EditHistory()
    history.record_edit(snapshot.document_id, normalize_text(old_text).split("\n"), snapshot.lines)
    suggestions = asyncio.run(_suggest_edits(settings, history, snapshot)) if history.latest_changes else []

    if options.json:
        print(json.dumps(to_text_edits_json(new_text, suggestions)))
    else:
        for suggestion in suggestions:
            sys.stdout.buffer.write(_format_diff(options.new_path, new_text, suggestion).encode())
    if not history.latest_changes:
        print_warning(
            f"There is no change to follow: 1 to {MAX_CHANGED_LINES} lines must differ in more than whitespace. "
            "Lines that are only added or deleted do not count."
        )
    elif not suggestions:
        print_warning("No next edits were found.")
    return 0


def _read_input_file(path: str) -> str:
    """Return the file's verbatim text. Raise `UserError` if it is too large or excluded from the model."""
    text = read_text_file(path, verbatim=True)
    if len(text) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over {MAX_FILE_BYTES // 1000} kB, the limit for next edits.")
    if exclusion_reason := ExclusionPolicy(os.path.abspath(path)).get_exclusion_reason(text):
        raise UserError(f"{path} {exclusion_reason}.")
    return text


def _format_diff(path: str, verbatim_text: str, suggestion: EditSuggestion) -> str:
    """Return `suggestion` as a unified diff. It keeps the file's line endings and BOM, so that `patch` accepts it."""
    old_lines = LINE_PATTERN.findall(verbatim_text)
    new_lines = LINE_PATTERN.findall(apply_edit_suggestion(verbatim_text, suggestion))
    # `patch` needs a tab after a file name that contains a space.
    header_name = path + "\t" if " " in path else path
    diff_lines = difflib.unified_diff(old_lines, new_lines, header_name, header_name, n=1)
    return "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in diff_lines)


async def _suggest_edits(settings: Settings, history: EditHistory, snapshot: DocumentSnapshot) -> list[EditSuggestion]:
    async with open_engine(settings) as engine, open_seq2seq_engine(settings) as seq2seq_engine:
        next_edit_engine = NextEditEngine(engine, settings.follow_up_probability, seq2seq_engine)
        return await next_edit_engine.suggest_edits(history, [snapshot])
