"""Token rules: a line change expressed as replacements of whole tokens, which can be applied to other lines."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from itertools import accumulate, takewhile
from typing import NamedTuple

_TOKEN = re.compile(r"\w+|\s+|.")
# One part of a camelCase or snake_case identifier.
_SUBWORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+")
# A line with more replacements counts as rewritten, and gets a single rule that spans all of them.
MAX_RULES = 3
# Shorter changed subwords of a rename are not replaced in other identifiers.
MIN_CHANGED_SUBWORD_CHARACTERS = 3
# The token at both ends of a tokenized line.
LINE_BOUNDARY = "\0"

Tokens = tuple[str, ...]


class RuleMatch(NamedTuple):
    """A replacement of the tokens from index `start` up to `end` by `text`."""

    start: int
    end: int
    text: str
    rule: "TokenRule"
    # The number of non-whitespace tokens on each side that equal the rule's context.
    left_context_count: int
    right_context_count: int
    # Whether a word or several punctuation tokens matched. An unanchored match applies only with an anchored one.
    is_anchored: bool
    # Whether the token is not the renamed identifier, but contains it or its changed subwords: `get_width` for `width`.
    is_derived: bool = False


@dataclass(frozen=True)
class TokenRule:
    old_tokens: Tokens
    new_tokens: Tokens
    # The other tokens of the old line, nearest first.
    left_context: Tokens
    right_context: Tokens
    # The column of `new_tokens` in the changed line.
    column: int

    @cached_property
    def is_rename(self) -> bool:
        is_single_token = len(self.old_tokens) == len(self.new_tokens) == 1
        return is_single_token and self.old_tokens[0].isidentifier() and self.new_tokens[0].isidentifier()

    @property
    def has_unchanged_occurrence(self) -> bool:
        """Whether the first of `old_tokens` also occurs elsewhere in the old line."""
        return bool(self.old_tokens) and self.old_tokens[0] in self.left_context + self.right_context

    @cached_property
    def required_substring(self) -> str:
        """Lower-case text that every matching line contains, ignoring case."""
        if self.is_rename:
            changed_subwords, _ = self._changed_subwords
            return max(changed_subwords or _split_subwords(self.old_tokens[0]), key=len, default="")
        return "".join(self.old_tokens).lower()

    def find_matches(self, tokens: Tokens) -> Iterator[RuleMatch]:
        """Yield the matches in `tokens`, a result of `tokenize_line`."""
        line_tokens = _normalize_whitespace(tokens)
        old_tokens = _normalize_whitespace(self.old_tokens)
        for start in range(1, len(tokens) - len(old_tokens)):
            end = start + len(old_tokens)
            derived_name = None
            if self.is_rename and tokens[start] != self.old_tokens[0]:
                derived_name = self._rename_derived_identifier(tokens[start])
            if line_tokens[start:end] != old_tokens and not derived_name:
                continue
            left_context = _get_common_prefix(line_tokens[start - 1 :: -1], self.left_context)
            right_context = _get_common_prefix(line_tokens[end:], self.right_context)
            has_word = any(map(is_word, old_tokens + left_context + right_context))
            left_count = _count_non_whitespace(left_context)
            right_count = _count_non_whitespace(right_context)
            if (has_word or left_count or right_count) and not self._is_already_applied(line_tokens, start, end):
                yield RuleMatch(
                    start,
                    end,
                    text=derived_name or "".join(self.new_tokens),
                    rule=self,
                    left_context_count=left_count,
                    right_context_count=right_count,
                    is_anchored=has_word or left_count + right_count > 1,
                    is_derived=bool(derived_name),
                )

    def _is_already_applied(self, tokens: Tokens, start: int, end: int) -> bool:
        """Return whether the rule inserts tokens that are already at the match, and were not in the rule's old line."""
        new_tokens = _normalize_whitespace(self.new_tokens)
        count = len(new_tokens)
        was_in_old_line = new_tokens in (self.right_context[:count], self.left_context[:count][::-1])
        is_at_match = new_tokens in (tokens[start : start + count], tokens[max(0, end - count) : end])
        return count > len(self.old_tokens) and is_at_match and not was_in_old_line

    @cached_property
    def _changed_subwords(self) -> tuple[list[str], list[str]]:
        """The old and the new subwords of a rename, without the common prefix and suffix. Both empty if too short."""
        old_subwords = _split_subwords(self.old_tokens[0])
        new_subwords = _split_subwords(self.new_tokens[0])
        prefix_length, suffix_length = _measure_common_affixes(tuple(old_subwords), tuple(new_subwords))
        removed = old_subwords[prefix_length : len(old_subwords) - suffix_length]
        added = new_subwords[prefix_length : len(new_subwords) - suffix_length]
        if len("".join(removed)) < MIN_CHANGED_SUBWORD_CHARACTERS or not added:
            return [], []
        return removed, added

    def _rename_derived_identifier(self, identifier: str) -> str | None:
        """Return `identifier` with the rename applied to its subwords, or None if it does not contain them."""
        old_name, new_name = self.old_tokens[0], self.new_tokens[0]
        old_name_subwords = _split_subwords(old_name)
        new_name_subwords = _split_subwords(new_name)
        if (
            self.required_substring not in identifier.lower()
            or identifier == new_name
            or old_name_subwords == new_name_subwords
        ):
            return None
        subword_matches = list(_SUBWORD.finditer(identifier))
        subwords = [match[0].lower() for match in subword_matches]
        for removed, added in ((old_name_subwords, new_name_subwords), self._changed_subwords):
            if not removed or not added:
                continue
            indices = (index for index in range(len(subwords)) if subwords[index : index + len(removed)] == removed)
            index = next(indices, None)
            if index is None or subwords[index : index + len(added)] == added:
                continue
            start = subword_matches[index].start()
            end = subword_matches[index + len(removed) - 1].end()
            is_snake_case = "_" in identifier.strip("_") or (len(subwords) == 1 and "_" in new_name.strip("_"))
            return identifier[:start] + _join_subwords(added, identifier[start:end], is_snake_case) + identifier[end:]
        return None


class _ChangedSpan(NamedTuple):
    """Token indices in the old and in the new line."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int

    def extend_to(self, later: "_ChangedSpan") -> "_ChangedSpan":
        return self._replace(old_end=later.old_end, new_end=later.new_end)


@lru_cache(16)
def derive_rules(old_line: str, new_line: str) -> tuple[TokenRule, ...]:
    """Return the token replacements that turn `old_line` into `new_line`."""
    old_tokens = tokenize_line(old_line)
    new_tokens = tokenize_line(new_line)
    normalized_old_tokens = _normalize_whitespace(old_tokens)
    new_columns = _get_token_columns(new_line, new_tokens)
    return tuple(
        TokenRule(
            old_tokens=old_tokens[span.old_start : span.old_end],
            new_tokens=new_tokens[span.new_start : span.new_end],
            left_context=normalized_old_tokens[: span.old_start][::-1],
            right_context=normalized_old_tokens[span.old_end :],
            column=new_columns[span.new_start],
        )
        for span in _find_changed_spans(normalized_old_tokens, _normalize_whitespace(new_tokens))
    )


def _find_changed_spans(old_tokens: Tokens, new_tokens: Tokens) -> list[_ChangedSpan]:
    prefix_length, suffix_length = _measure_common_affixes(old_tokens, new_tokens)
    old_middle = old_tokens[prefix_length : len(old_tokens) - suffix_length]
    new_middle = new_tokens[prefix_length : len(new_tokens) - suffix_length]
    spans: list[_ChangedSpan] = []
    for tag, *indices in SequenceMatcher(None, old_middle, new_middle, autojunk=False).get_opcodes():
        if tag == "equal":
            continue
        span = _ChangedSpan(*(prefix_length + int(index) for index in indices))
        # Replacements with no word between them are merged.
        if spans and not any(map(is_word, old_tokens[spans[-1].old_end : span.old_start])):
            spans[-1] = spans[-1].extend_to(span)
        else:
            spans.append(span)
    if len(spans) > MAX_RULES:
        return [spans[0].extend_to(spans[-1])]
    return spans


def apply_rules(
    rules: tuple[TokenRule, ...],
    line: str,
    filter_match: Callable[[RuleMatch, int], RuleMatch | None] = lambda match, column: match,
) -> tuple[str, list[RuleMatch]]:
    """Return `line` after the replacements of `rules`, and the matches that were applied.

    `filter_match` is called with each match and its column. It returns the match to apply, or None to reject it.
    """
    tokens = tokenize_line(line)
    columns = _get_token_columns(line, tokens)
    applied: list[RuleMatch] = []
    for rule in rules:
        filtered = filter(None, (filter_match(match, columns[match.start]) for match in rule.find_matches(tokens)))
        ranked = sorted(filtered, key=lambda match: -(match.left_context_count + match.right_context_count))
        # A match may neither overlap nor be adjacent to a match of an earlier rule.
        available = [
            match for match in ranked if all(match.end < other.start or match.start > other.end for other in applied)
        ]
        # If the rule replaces no word, or the user left an equal token unchanged, only the best match applies.
        if not any(map(is_word, rule.old_tokens)) or (rule.has_unchanged_occurrence and len(rules) == 1):
            available = available[:1]
        for match in available:
            if all(match.end <= other.start or match.start >= other.end for other in applied):
                applied.append(match)
    if not any(match.is_anchored for match in applied):
        return line, []
    new_tokens = list(tokens)
    for match in sorted(applied, key=lambda match: -match.start):
        new_tokens[match.start : match.end] = [match.text]
    return line.replace(line.strip(), "".join(new_tokens[1:-1]), 1), applied


def reverts_rules(rules: tuple[TokenRule, ...], old_line: str, new_line: str) -> bool:
    """Return whether changing `old_line` to `new_line` reverts one of `rules`, even inside a derived identifier."""
    count_changes = Counter(_split_subwords(new_line))
    count_changes.subtract(_split_subwords(old_line))
    replacements = {(rule.old_tokens, rule.new_tokens) for rule in derive_rules(old_line, new_line)}

    def is_reverted(rule: TokenRule) -> bool:
        if (rule.new_tokens, rule.old_tokens) in replacements:
            return True
        old_subwords = set(_split_subwords(" ".join(rule.old_tokens)))
        new_subwords = set(_split_subwords(" ".join(rule.new_tokens)))
        restores_removed = all(count_changes[subword] > 0 for subword in old_subwords - new_subwords)
        removes_added = all(count_changes[subword] < 0 for subword in new_subwords - old_subwords)
        return old_subwords != new_subwords and restores_removed and removes_added

    return any(map(is_reverted, rules))


def tokenize_line(line: str) -> Tokens:
    """Return the tokens of the stripped `line`, with `LINE_BOUNDARY` at both ends."""
    return (LINE_BOUNDARY, *_TOKEN.findall(line.strip()), LINE_BOUNDARY)


def is_word(token: str) -> bool:
    return token[0].isalnum() or token[0] == "_"


def _get_token_columns(line: str, tokens: Tokens) -> list[int]:
    indentation_length = len(line) - len(line.lstrip())
    return [0, *accumulate(map(len, tokens[1:]), initial=indentation_length)]


def _normalize_whitespace(tokens: Tokens) -> Tokens:
    """Replace each whitespace token by one space, so that alignment padding does not prevent a match."""
    return tuple(" " if token.isspace() else token for token in tokens)


def _get_common_prefix(first: Tokens, second: Tokens) -> Tokens:
    equal_pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return tuple(token for token, _ in equal_pairs)


def _measure_common_affixes(first: Tokens, second: Tokens) -> tuple[int, int]:
    """Return the length of the common prefix, and the length of the common suffix of the remaining tokens."""
    prefix_length = len(_get_common_prefix(first, second))
    suffix_length = len(_get_common_prefix(first[prefix_length:][::-1], second[prefix_length:][::-1]))
    return prefix_length, suffix_length


def _count_non_whitespace(tokens: Tokens) -> int:
    return sum(not token.isspace() for token in tokens)


def _split_subwords(text: str) -> list[str]:
    return [subword.lower() for subword in _SUBWORD.findall(text)]


def _join_subwords(subwords: list[str], replaced_text: str, is_snake_case: bool) -> str:
    """Join `subwords` in snake_case or camelCase, with the capitalization of `replaced_text`."""
    if replaced_text.isupper() and len(replaced_text) > 1:
        return "_".join(subwords).upper()
    name = "_".join(subwords) if is_snake_case else subwords[0] + "".join(map(str.title, subwords[1:]))
    return name[0].upper() + name[1:] if replaced_text[0].isupper() else name
