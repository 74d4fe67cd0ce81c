"""Ranks the modules that a document imports or references, and the signatures of their definitions."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Set
from functools import lru_cache
from os.path import commonprefix, dirname

from fim_lsp.privacy.redaction import RedactedText
from fim_lsp.retrieval.similar_code import IDENTIFIER_PATTERN
from fim_lsp.retrieval.snippet_packer import SourceRange
from fim_lsp.syntax.definitions import Definition, find_definitions
from fim_lsp.syntax.imports import extract_module_names, get_module_name
from fim_lsp.syntax.languages import Language, detect_language
from fim_lsp.syntax.tree import SyntaxTree

MAX_CANDIDATES = 40
# Only this many leading characters of a signature are split into subwords.
MAX_SCORED_SIGNATURE_LENGTH = 400
# Higher than any subword overlap score.
UNUSED_IMPORT_SCORE = 1000.0
# A part of a camelCase or snake_case identifier.
_SUBWORD = re.compile(r"[A-Z]?[^\W\dA-Z_]{2,}|[A-Z]{2,}(?![a-z])")


def rank_modules(paths: Iterable[str], importer_path: str, imports: list[str], unused_names: Set[str]) -> list[str]:
    """Sort `paths`: the targets of an import with an unused name, then of any import, then by path proximity."""
    statements = [
        (extract_module_names(text), not unused_names.isdisjoint(IDENTIFIER_PATTERN.findall(text))) for text in imports
    ]

    def compute_rank(path: str) -> tuple[bool, int, int]:
        directory_names = extract_module_names(" ".join(path.split(os.sep)[-4:-1]))
        matches = [
            (has_unused_name, 1 + len(directory_names & module_names))
            for module_names, has_unused_name in statements
            if get_module_name(path) in module_names
        ]
        return *max(matches, default=(False, 0)), len(commonprefix([path, importer_path]))

    ranked_paths = sorted(paths, key=compute_rank, reverse=True)
    # Among files with the same module name, keep only those in the best-ranked directory.
    best_directories = {get_module_name(path): dirname(path) for path in reversed(ranked_paths)}
    return [path for path in ranked_paths if dirname(path) == best_directories[get_module_name(path)]]


def rank_signatures(
    files: dict[str, RedactedText], unused_names: Set[str], callee_names: Set[str], window_text: str, nearby_text: str
) -> Iterator[tuple[SourceRange, range]]:
    """Return the file and rows of the best signatures in `files`.

    The order is `callee_names`, then `unused_names`, then the definitions that share subwords with `nearby_text`.
    """
    window_identifiers = set(IDENTIFIER_PATTERN.findall(window_text))
    nearby_subwords = _extract_subwords(nearby_text)
    candidates = []
    for path, text in files.items():
        lines, definitions = _parse_definitions(text, detect_language(path))
        source = SourceRange(path, lines, range(len(lines)), text)
        for definition, subwords in definitions:
            if definition.name in callee_names:
                score = math.inf
            elif definition.name in unused_names and not definition.container_name:
                score = UNUSED_IMPORT_SCORE
            elif definition.name in window_identifiers:
                continue
            else:
                overlap = len(subwords & nearby_subwords)
                if definition.container_name in window_identifiers:
                    overlap += 1
                score = overlap / math.sqrt(len(subwords) + 3)
            candidates.append((score, source, definition.signature_rows))
    candidates.sort(key=lambda candidate: candidate[0], reverse=True)
    return ((source, rows) for score, source, rows in candidates[:MAX_CANDIDATES] if score > 0)


@lru_cache(64)
def _parse_definitions(text: str, language: Language) -> tuple[list[str], list[tuple[Definition, set[str]]]]:
    """Return the lines of `text`, and each definition with the subwords of its signature."""
    lines = text.split("\n")
    root = SyntaxTree(language).parse_text(text)
    if not root:
        return lines, []
    definitions = []
    for definition in find_definitions(root):
        signature = " ".join(lines[definition.signature_rows.start : definition.signature_rows.stop])
        definitions.append((definition, _extract_subwords(signature[:MAX_SCORED_SIGNATURE_LENGTH])))
    return lines, definitions


def _extract_subwords(text: str) -> set[str]:
    return set(map(str.lower, _SUBWORD.findall(text)))
