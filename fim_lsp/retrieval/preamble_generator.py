"""Generates a project preamble from the most widely used definitions and the most widely repeated statements."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from fim_lsp.privacy.redaction import RedactedText, redact_cross_file_secrets
from fim_lsp.prompt.token_budget import estimate_token_count
from fim_lsp.retrieval.similar_code import IDENTIFIER_PATTERN
from fim_lsp.retrieval.source_files import read_source
from fim_lsp.syntax.definitions import find_definitions
from fim_lsp.syntax.imports import IMPORT_PATTERN, extract_module_names, get_module_name
from fim_lsp.syntax.languages import detect_language
from fim_lsp.syntax.lines import get_indentation
from fim_lsp.syntax.literals import COMMENT_MASK, find_literals, find_unmatched_brackets, mask_literals
from fim_lsp.syntax.tree import SyntaxTree

MAX_SAMPLED_FILES = 2000
# The number of files that must use a definition or contain a statement.
MIN_FILE_COUNT = 3
MIN_STATEMENT_IDENTIFIERS = 3
MAX_ENTRY_LENGTH = 160
# `estimate_token_count` can underestimate slightly.
BUDGET_FRACTION = 0.9
_UNQUALIFIED_IDENTIFIER = re.compile(r"(?<![.\w])\w{3,}")


def generate_preamble(paths: list[str], max_tokens: int) -> str:
    """Return a preamble for the most common language group of `paths`. It is empty if the files share nothing."""
    group_counts = Counter(detect_language(path).language_group for path in paths)
    main_group = max(group_counts, key=group_counts.__getitem__, default=None)
    paths = [path for path in paths if detect_language(path).language_group == main_group]
    sampled_paths = sorted(random.Random(0).sample(paths, min(len(paths), MAX_SAMPLED_FILES)))
    files = {path: redact_cross_file_secrets(read_source(path)) for path in sampled_paths}
    token_budget = int(max_tokens * BUDGET_FRACTION) - 1
    signatures = _pack_entries(token_budget // 2, _find_shared_definitions(files))
    statements = _pack_entries(token_budget - estimate_token_count(signatures), _find_shared_statements(files))
    return "\n".join(filter(None, [signatures, statements]))


def _find_shared_definitions(files: dict[str, RedactedText]) -> Iterator[str]:
    paths_by_identifier: defaultdict[str, list[str]] = defaultdict(list)
    for path, text in files.items():
        for identifier in set(_UNQUALIFIED_IDENTIFIER.findall(_mask_file_literals(path, text))):
            paths_by_identifier[identifier].append(path)
    referenced_modules = {path: extract_module_names(text) | {get_module_name(path)} for path, text in files.items()}
    file_counts: Counter[str] = Counter()
    for path, text in files.items():
        root = SyntaxTree(detect_language(path)).parse_text(text)
        if not root:
            continue
        lines = text.split("\n")
        top_level_definitions = {
            definition.name: definition
            for definition in find_definitions(root)
            if not get_indentation(lines[definition.signature_rows.start]) and not definition.container_name
        }
        module_name = get_module_name(path)
        for name, definition in top_level_definitions.items():
            signature = "\n".join(lines[definition.signature_rows.start : definition.signature_rows.stop])
            # In a file that does not reference this module, the same name may be another symbol.
            file_counts[signature] = sum(module_name in referenced_modules[user] for user in paths_by_identifier[name])
    return _rank_entries(file_counts)


def _find_shared_statements(files: dict[str, RedactedText]) -> Iterator[str]:
    file_counts: Counter[str] = Counter()
    for path, text in files.items():
        line_pairs = zip(text.split("\n"), _mask_file_literals(path, text).split("\n"), strict=True)
        statements = (line.strip() for line, masked_line in line_pairs if _is_statement(masked_line.strip()))
        # Each file counts once. Unlike a set, a dict keeps the order of ties deterministic.
        file_counts.update(list(dict.fromkeys(statements)))
    return _rank_entries(file_counts)


def _rank_entries(file_counts: Counter[str]) -> Iterator[str]:
    return (entry for entry, count in file_counts.most_common() if count >= MIN_FILE_COUNT)


def _mask_file_literals(path: str, text: str) -> str:
    return mask_literals(text, find_literals(text, detect_language(path)))


def _is_statement(masked_line: str) -> bool:
    """Return whether it is a complete statement with enough identifiers, no comment and no import."""
    if any(find_unmatched_brackets(masked_line)) or masked_line.endswith((",", ":")):
        return False
    if COMMENT_MASK in masked_line or IMPORT_PATTERN.match(masked_line):
        return False
    return len(IDENTIFIER_PATTERN.findall(masked_line)) >= MIN_STATEMENT_IDENTIFIERS


def _pack_entries(token_budget: int, entries: Iterable[str]) -> str:
    """Concatenate `entries` in order, and skip those that exceed the remaining `token_budget`."""
    packed_entries = []
    for entry in entries:
        if len(entry) > MAX_ENTRY_LENGTH:
            continue
        token_count = estimate_token_count(entry + "\n")
        if token_count <= token_budget:
            packed_entries.append(entry + "\n")
            token_budget -= token_count
    return "".join(packed_entries)
