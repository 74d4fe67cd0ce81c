"""Synthetic file revisions: the signature of a documented function is mutated, and rules update its documentation."""

import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node

from fim_lsp.datasets.git_history import FileRevision
from fim_lsp.datasets.round_robin import interleave_iterators
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.documentation_blocks import DocumentationBlock
from fim_lsp.next_edit.edit_script import Revision
from fim_lsp.next_edit.proposers.seq2seq_rewriter import find_rewritable_blocks
from fim_lsp.retrieval.source_files import iterate_source_files, read_source

MAX_FILES = 1500
MAX_REVISIONS_PER_FILE = 24
# The probability of choosing only among mutations that require a documentation update, if there are any.
OUTDATING_MUTATION_PROBABILITY = 0.75
_DEFAULT_VALUE_PATTERN = re.compile(r"(?<![=!<>])= ?(\d+|[Tt]rue|[Ff]alse)\b(?!\.)")
_NEGATED_BOOLEANS = {"True": "False", "False": "True", "true": "false", "false": "true"}


class _SignatureMutation(NamedTuple):
    row: int
    new_line: str
    # Empty if the documentation needs no update.
    documentation_revision: Revision


def generate_signature_revisions(directory: Path, rng: random.Random) -> Iterator[FileRevision]:
    """Yield revisions round-robin from up to MAX_FILES random source files of `directory`."""
    paths = [path for path, _ in iterate_source_files(directory)]
    sampled_paths = rng.sample(paths, min(len(paths), MAX_FILES))
    return interleave_iterators([_generate_file_revisions(path, rng) for path in sampled_paths])


def _generate_file_revisions(path: str, rng: random.Random) -> Iterator[FileRevision]:
    snapshot = DocumentSnapshot.from_file(path, read_source(path))
    root = snapshot.tree.parse_text(snapshot.text)
    if root is None:
        return
    replacement_names = sorted(set(re.findall(r"\b[a-z]\w{2,20}(?= ?[=,:)])", snapshot.text, re.ASCII)))
    if not replacement_names:
        return
    blocks = find_rewritable_blocks(snapshot)
    functions = list(_iterate_functions(root))
    for function in rng.sample(functions, len(functions))[:MAX_REVISIONS_PER_FILE]:
        parameters = function.child_by_field_name("parameters")
        assert parameters
        block = _find_function_documentation(function, parameters, blocks, snapshot.language.name)
        if not block:
            continue
        mutations = list(_generate_mutations(function, parameters, block, replacement_names, rng))
        if not mutations:
            continue
        if rng.random() < OUTDATING_MUTATION_PROBABILITY:
            mutations = [mutation for mutation in mutations if mutation.documentation_revision] or mutations
        yield FileRevision(path, snapshot.text, _apply_mutation(rng.choice(mutations), block))


def _iterate_functions(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        stack += node.named_children
        if node.child_by_field_name("parameters") and re.search("function|method", node.type):
            yield node


def _find_function_documentation(
    function: Node, parameters: Node, blocks: list[DocumentationBlock], language_name: str
) -> DocumentationBlock | None:
    """Return the block directly below the signature in Python, or 1 to 2 rows above it in other languages."""
    for block in blocks:
        if language_name == "python":
            is_adjacent = block.rows.start - parameters.end_point.row == 1
        else:
            is_adjacent = function.start_point.row - block.rows[-1] in (1, 2)
        if is_adjacent:
            return block
    return None


def _apply_mutation(mutation: _SignatureMutation, block: DocumentationBlock) -> str:
    """Return the text of the file with both the signature and `block` updated."""
    new_lines = block.apply_revision(mutation.documentation_revision).split("\n")
    row = mutation.row
    if row > block.rows.start:
        # The revision may have changed the number of lines above the signature.
        row += len(new_lines) - len(block.snapshot.lines)
    new_lines[row] = mutation.new_line
    return "\n".join(new_lines)


def _generate_mutations(
    function: Node, parameters: Node, block: DocumentationBlock, replacement_names: list[str], rng: random.Random
) -> Iterator[_SignatureMutation]:
    """Yield renames of the function and its parameters, parameter removals, and changes of default values."""
    sentences = block.sentence_texts
    name_node = function.child_by_field_name("name")
    nodes = [name_node, *parameters.named_children] if name_node else parameters.named_children
    for node in nodes:
        row = node.start_point.row
        line = block.snapshot.lines[row]
        node_text = (node.text or b"").decode()
        name = _get_declared_name(node)
        new_name = rng.choice(replacement_names)
        if not name or name in ("self", "cls") or line.count(node_text) != 1 or re.search(rf"\b{new_name}\b", line):
            continue

        renamed_text = re.sub(rf"\b{name}\b", new_name, node_text, count=1)
        rename_revision = _substitute_in_sentences(sentences, _build_mention_pattern(name), new_name)
        yield _SignatureMutation(row, line.replace(node_text, renamed_text), rename_revision)

        entry_pattern = rf"([:@]param )?{name} ?:|@param {name}\b"
        entry_indices = [index for index, sentence in enumerate(sentences) if re.match(entry_pattern, sentence)]
        line_without_node = re.sub(rf", {re.escape(node_text)}|{re.escape(node_text)}, ", "", line, count=1)
        is_removable = line_without_node != line and line_without_node.strip()
        if is_removable and all(_is_single_sentence_entry(sentences, index) for index in entry_indices):
            yield _SignatureMutation(row, line_without_node, dict.fromkeys(entry_indices))

        if match := _DEFAULT_VALUE_PATTERN.search(node_text):
            old_value = match[1]
            new_value = _NEGATED_BOOLEANS.get(old_value) or str(int(old_value) + rng.choice([1, 2, 5, 10, 100]))
            changed_text = node_text[: match.start(1)] + new_value + node_text[match.end(1) :]
            default_revision = _revise_documented_default(sentences, name, old_value, new_value)
            yield _SignatureMutation(row, line.replace(node_text, changed_text), default_revision)


def _substitute_in_sentences(sentences: list[str], pattern: str, replacement: str) -> Revision:
    new_sentences = [re.sub(pattern, replacement, sentence) for sentence in sentences]
    return {index: sentence for index, sentence in enumerate(new_sentences) if sentence != sentences[index]}


def _revise_documented_default(sentences: list[str], name: str, old_value: str, new_value: str) -> Revision:
    """Update each sentence that states `old_value` as a default, if it or the previous sentence contains `name`."""
    pattern = rf"(?<=[Dd]efault)((?:s to| is|:)? `*){old_value}\b"
    return {
        index: sentence
        for index, sentence in _substitute_in_sentences(sentences, pattern, rf"\g<1>{new_value}").items()
        if name in "".join(sentences[max(0, index - 1) : index + 1])
    }


def _get_declared_name(node: Node) -> str:
    """Return the identifier that `node` declares, or "" if there is none."""
    field_nodes = (node.child_by_field_name(field) for field in ("name", "pattern", "declarator"))
    identifier_nodes = (child for child in node.named_children if child.type == "identifier")
    name_node = next(filter(None, field_nodes), None) or next(identifier_nodes, None)
    name = _get_declared_name(name_node) if name_node else (node.text or b"").decode()
    return name if name.isidentifier() else ""


def _build_mention_pattern(name: str) -> str:
    """Return a regular expression for mentions of `name` in documentation.

    A name that could be an English word matches only where it is marked up as code or starts the sentence.
    """
    if not re.fullmatch(r"[A-Z]?[a-z]+", name):
        return rf"\b{name}\b"
    markup_prefixes = (r"[`'\"*|]", r"[:@]param ", r"@code ", r"@link #")
    markup_patterns = [rf"(?<={prefix}){name}\b" for prefix in markup_prefixes]
    return "|".join([*markup_patterns, rf"^{name}\b", rf"\b{name}(?=[(=])"])


def _is_single_sentence_entry(sentences: list[str], index: int) -> bool:
    """Return whether the parameter entry at `index` is followed by another entry or by the end of the block."""
    return index + 1 == len(sentences) or bool(re.match(r"[:@]\w|\w+ ?:", sentences[index + 1]))
