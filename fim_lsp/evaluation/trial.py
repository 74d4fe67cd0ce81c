"""Runs one infill example through the completion pipeline that the server uses."""

from collections.abc import Callable
from dataclasses import dataclass
from os.path import commonprefix

from fim_lsp.completion.context import CompletionContext, Trigger
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.settings import Settings
from fim_lsp.engine.protocol import Engine
from fim_lsp.retrieval.project import Project
from fim_lsp.retrieval.snippet_packer import Snippet

# Values from 0 to 1, by metric name. A metric that does not apply is omitted.
Scores = dict[str, float]


@dataclass(frozen=True)
class InfillExample:
    """A document in which `middle` is masked."""

    kind: str
    # The file on disk contains `middle`, but retrieval never reads the current document from disk.
    path: str
    prefix: str
    middle: str
    suffix: str
    # If true, only the first line of the suggestion is accepted.
    is_single_line: bool = False
    # The user's previous edits, most recent first.
    recent_edits: tuple[Snippet, ...] = ()

    @property
    def original_text(self) -> str:
        return self.prefix + self.middle + self.suffix


@dataclass(frozen=True)
class Trial:
    hole: InfillExample
    # Takes the entire document after the suggestion is accepted.
    score: Callable[[str], Scores]


async def run_infill(
    example: InfillExample,
    engine: Engine,
    settings: Settings,
    project: Project | None = None,
    trigger: Trigger = Trigger.INVOKED,
) -> str:
    """Request a completion for `example`, and return the entire document after the suggestion is accepted."""
    if project:
        project.recent_edits.clear()
        project.recent_edits.extend(example.recent_edits)
    pipeline = CompletionPipeline(engine, settings, example.path, project=project)
    suggestion = (await pipeline.complete(CompletionContext(example.prefix, example.suffix, trigger))).completion
    if suggestion is None:
        return example.prefix + example.suffix
    if example.is_single_line:
        suggestion = suggestion.truncate_to_first_line()
    return "".join(suggestion.apply_to_text(example.prefix, example.suffix))


def extract_infilled_text(example: InfillExample, completed_text: str) -> str:
    """Return the part of `completed_text` between `example.prefix` and `example.suffix`."""
    prefix_length = len(commonprefix([example.prefix, completed_text]))
    remainder = completed_text[prefix_length:]
    suffix_length = len(commonprefix([example.suffix[::-1], remainder[::-1]]))
    return remainder[: len(remainder) - suffix_length]


def score_automatic_completion(example: InfillExample, completed_text: str) -> Scores:
    """Score an automatic suggestion, which may be empty or partial.

    It is correct if the original text after the cursor starts with it.
    """
    shown_text = extract_infilled_text(example, completed_text).strip()
    is_multiline = "\n" in shown_text
    scores: Scores = {"shown": bool(shown_text), "blocks shown": is_multiline}
    if shown_text:
        scores["right"] = (example.middle + example.suffix).lstrip().startswith(shown_text)
    if is_multiline:
        scores["blocks right"] = scores["right"]
    return scores
