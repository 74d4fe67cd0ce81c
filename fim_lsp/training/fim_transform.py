"""The FIM transform (Bavarian et al. 2022). It orders the segments with `assemble_prompt`, as the server does."""

import random
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count
from typing import Literal

from tree_sitter import Node

from fim_lsp.common.errors import UserError
from fim_lsp.datasets import corpus
from fim_lsp.models.special_tokens import Prompt, SpecialToken
from fim_lsp.privacy.redaction import RedactedText, slice_redacted
from fim_lsp.prompt.segment_order import PromptParts, assemble_prompt
from fim_lsp.prompt.templates import FimOrder
from fim_lsp.syntax.languages import detect_language
from fim_lsp.syntax.lines import find_line_start
from fim_lsp.syntax.tree import SyntaxTree
from fim_lsp.training.base_model import BaseModel

SplitStrategy = Literal["characters", "nodes", "mixed"]
MIN_ROW_LENGTH = 64
# Reserved in each row for the sentinels, and for the extra tokens that result from splitting inside a token.
RESERVED_TOKEN_COUNT = 16
# The server anchors a prompt at the line that the cursor moved to, and the user then types further lines.
MAX_ANCHOR_LINES = 3
# The examples of this many files are shuffled together.
SHUFFLE_BUFFER_FILE_COUNT = 64
# Packing fills this many rows concurrently.
MAX_OPEN_ROWS = 8


@dataclass(frozen=True)
class FimTransformConfig:
    """The field names are hashed into TrainingRun.directory, so renaming one orphans existing checkpoints."""

    # The fraction of documents that become infill examples.
    rate: float
    cuts: SplitStrategy
    # If empty, the segment order that the server uses for the model.
    layouts: tuple[FimOrder, ...]
    # The maximum number of tokens in a row.
    length: int
    seed: int

    def __post_init__(self) -> None:
        if not 0 <= self.rate <= 1:
            raise UserError(f"--fim-rate is {self.rate}, but must be from 0 to 1.")
        if self.length < MIN_ROW_LENGTH:
            raise UserError(f"--length is {self.length}, but must be {MIN_ROW_LENGTH} or more.")


@dataclass(frozen=True)
class TrainingExample:
    path: str
    # The model's input. For a left-to-right example, it contains no text.
    prompt: Prompt
    # The expected output.
    target: Prompt
    token_ids: list[int]
    # The number of trailing `token_ids` that encode the middle and the end token. The first of these may start before
    # the cursor.
    middle_token_count: int

    @property
    def is_infill(self) -> bool:
        return len(self.prompt) > 1


class FimTransform:
    def __init__(self, base_model: BaseModel, config: FimTransformConfig) -> None:
        self.config = config
        self._base_model = base_model
        self._template = base_model.prompt_builder.template
        self._fim_orders = config.layouts or (base_model.prompt_builder.order,)
        if base_model.max_model_len and config.length > base_model.max_model_len:
            raise UserError(
                f"--length is {config.length}, but the maximum sequence length of {base_model.name} is "
                f"{base_model.max_model_len} tokens."
            )
        if not self._template.middle and set(self._fim_orders) != {"suffix-first"}:
            raise UserError(f"{base_model.name} has no middle token, so its only layout is suffix-first.")

    def transform_files(self, paths: Sequence[str], epoch: int = 0) -> Iterator[TrainingExample]:
        """Yield the shuffled examples of `paths`. The order does not depend on `config.rate` or `config.layouts`."""
        rng = random.Random(f"{self.config.seed} {epoch}")
        shuffled_paths = rng.sample(paths, len(paths))
        for start in range(0, len(shuffled_paths), SHUFFLE_BUFFER_FILE_COUNT):
            examples: list[TrainingExample] = []
            for path in shuffled_paths[start : start + SHUFFLE_BUFFER_FILE_COUNT]:
                examples += self.transform_text(path, corpus.read_training_text(path), rng.random())
            yield from rng.sample(examples, len(examples))

    def iterate_epochs(self, paths: Sequence[str]) -> Iterator[TrainingExample]:
        """Yield the examples of `paths` indefinitely, with new split points in each epoch."""
        for epoch in count():
            examples = self.transform_files(paths, epoch)
            first_example = next(examples, None)
            if first_example is None:
                raise UserError("The training files are missing or empty.")
            yield first_example
            yield from examples

    def transform_text(self, path: str, text: RedactedText, seed: float) -> Iterator[TrainingExample]:
        """Split `text` into documents that fit in a row, and yield one example for each."""
        rng = random.Random(seed)
        root = None
        if self.config.cuts != "characters" and self.config.rate:
            root = SyntaxTree(detect_language(path)).parse_text(text)
        byte_offset = 0
        for document in self._split_into_documents(text):
            example = None
            if rng.random() < self.config.rate:
                start, end = self._sample_middle_span(document, root, byte_offset, rng)
                example = self._build_infill_example(path, document, start, end, rng)
            if example is None or len(example.token_ids) > self.config.length:
                example = self._build_left_to_right_example(path, document)
            yield example
            byte_offset += len(document.encode())

    def _sample_middle_span(
        self, document: str, root: Node | None, byte_offset: int, rng: random.Random
    ) -> tuple[int, int]:
        """Return the character offsets of a syntax node or of two random positions, according to `config.cuts`."""
        if root and (self.config.cuts == "nodes" or rng.random() < 0.5):
            node_span = _sample_node_span(document, root, byte_offset, rng)
            if node_span:
                return node_span
        start, end = sorted(rng.randint(0, len(document)) for _ in range(2))
        return start, end

    def _build_left_to_right_example(self, path: str, document: str) -> TrainingExample:
        prompt: Prompt = (SpecialToken(self._template.start),) if self._template.start else ()
        return self._build_example(path, prompt, "", document)

    def _build_infill_example(
        self, path: str, document: RedactedText, start: int, end: int, rng: random.Random
    ) -> TrainingExample:
        anchor = find_line_start(document, start)
        for _ in range(rng.randint(0, MAX_ANCHOR_LINES)):
            anchor = find_line_start(document, max(0, anchor - 1))
        parts = PromptParts(slice_redacted(document, 0, start), slice_redacted(document, end), anchor)
        prompt, forced_prefix = assemble_prompt(self._template, rng.choice(self._fim_orders), parts)
        return self._build_example(path, prompt, forced_prefix, document[start:end])

    def _build_example(self, path: str, prompt: Prompt, forced_prefix: str, middle: str) -> TrainingExample:
        """Tokenize `forced_prefix` together with `middle`, to match token healing at inference time."""
        tokenizer = self._base_model.tokenizer
        target_text = forced_prefix + middle
        target = (target_text, SpecialToken(self._base_model.end_token))
        token_ids = tokenizer.encode_prompt(prompt + target)
        target_token_ids = tokenizer.encode(target_text)
        token_end_offsets = list(accumulate(len(tokenizer.get_token_bytes(token_id)) for token_id in target_token_ids))
        prefix_token_count = bisect_right(token_end_offsets, len(forced_prefix.encode()))
        # The extra token is the end token.
        middle_token_count = len(target_token_ids) - prefix_token_count + 1
        return TrainingExample(path, prompt, target, token_ids, middle_token_count)

    def _split_into_documents(self, text: RedactedText) -> Iterator[RedactedText]:
        """Split `text` at line ends, or inside a line that does not fit in a row."""
        max_token_count = self.config.length - RESERVED_TOKEN_COUNT
        token_end_offsets = self._base_model.tokenizer.get_token_end_offsets(text)
        start = 0
        while start < len(text):
            end_token_index = bisect_right(token_end_offsets, start) + max_token_count
            end = token_end_offsets[end_token_index - 1] if end_token_index < len(token_end_offsets) else len(text)
            newline_offset = text.rfind("\n", start, end)
            if end != len(text) and newline_offset >= 0:
                end = newline_offset + 1
            yield slice_redacted(text, start, end)
            start = end


def pack_examples(examples: Iterable[TrainingExample], row_length: int) -> Iterator[list[TrainingExample]]:
    """Pack `examples` first-fit into rows of at most `row_length` tokens.

    No example is split, so a middle is never separated from its prompt.
    """
    open_rows: list[list[TrainingExample]] = []

    def count_free_tokens(row: list[TrainingExample]) -> int:
        return row_length - sum(len(example.token_ids) for example in row)

    for example in examples:
        row = next((row for row in open_rows if len(example.token_ids) <= count_free_tokens(row)), None)
        if row:
            row.append(example)
            continue
        open_rows.append([example])
        if len(open_rows) > MAX_OPEN_ROWS:
            fullest_index = min(range(len(open_rows)), key=lambda index: count_free_tokens(open_rows[index]))
            yield open_rows.pop(fullest_index)
    yield from open_rows


def _sample_node_span(document: str, root: Node, byte_offset: int, rng: random.Random) -> tuple[int, int] | None:
    """Return the character offsets of a random node that encloses a random position and lies within `document`.

    `document` starts at `byte_offset` in the text of `root`. Return None if there is no such node.
    """
    document_bytes = document.encode()
    position = byte_offset + rng.randrange(len(document_bytes))
    byte_spans = []
    node = root.named_descendant_for_byte_range(position, position)
    while node and byte_offset <= node.start_byte and node.end_byte <= byte_offset + len(document_bytes):
        byte_spans.append((node.start_byte - byte_offset, node.end_byte - byte_offset))
        node = node.parent
    if not byte_spans:
        return None
    start, end = (len(document_bytes[:offset].decode(errors="ignore")) for offset in rng.choice(byte_spans))
    return start, end
