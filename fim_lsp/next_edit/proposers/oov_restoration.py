"""Repairs a sentence from T5, which drops out-of-vocabulary (OOV) characters and makes errors when it copies text."""

import re
from collections import Counter
from collections.abc import Sequence

from fim_lsp.document.edit_history import find_diff_hunks

# T5's vocabulary lacks these ASCII characters, and most non-ASCII characters.
_OOV_CHARACTER = re.compile(r"[{}<\\^~`]|[^\x00-\x7f]")
_TOKEN = re.compile(r"\w+|.")


def restore_oov_characters(new_sentence: str, old_sentence: str, prompt_words: Sequence[str]) -> str:
    """Return `new_sentence` with OOV characters restored from `old_sentence`, or else from `prompt_words`."""
    old_words = old_sentence.split()
    known_words = [*old_words, *prompt_words]
    words = [word if word in old_words else _restore_word(word, known_words) for word in new_sentence.split()]
    for removed, added in reversed(list(find_diff_hunks(old_words, words))):
        removed_words = old_words[removed.start : removed.stop]
        added_words = words[added.start : added.stop]
        encodable_words = [word for word in removed_words if _remove_oov_characters(word)]
        if len(encodable_words) == len(added_words):
            # The model never saw a word that has only OOV characters, so it cannot have deleted that word on purpose.
            replacements = map(_restore_punctuation, encodable_words, added_words)
            words[added.start : added.stop] = [
                next(replacements) if _remove_oov_characters(word) else word for word in removed_words
            ]
    return " ".join(words)


def preserves_oov_characters(old_sentence: str, new_sentence: str) -> bool:
    """Return whether `new_sentence` has every OOV character of `old_sentence`.

    The model never saw those characters, so the loss of one is an error.
    """
    return Counter(_OOV_CHARACTER.findall(old_sentence)) <= Counter(_OOV_CHARACTER.findall(new_sentence))


def keep_explained_differences(
    old_sentence: str, new_sentence: str, removed_words: set[str], added_words: set[str]
) -> str:
    """Apply to `old_sentence` only the differences that delete one of `removed_words` or add one of `added_words`."""
    tokens = _TOKEN.findall(old_sentence)
    new_tokens = _TOKEN.findall(new_sentence)
    for removed, added in reversed(list(find_diff_hunks(tokens, new_tokens))):
        removed_tokens = tokens[removed.start : removed.stop]
        added_tokens = new_tokens[added.start : added.stop]
        if removed_words.intersection(removed_tokens) or added_words.intersection(added_tokens):
            tokens[removed.start : removed.stop] = added_tokens
    return "".join(tokens)


def _restore_word(word: str, known_words: Sequence[str]) -> str:
    """Return the first of `known_words` that equals `word` except for missing OOV characters, or else `word`."""
    for known_word in known_words:
        if not _OOV_CHARACTER.search(known_word):
            continue
        pattern = "".join(
            f"{re.escape(character)}?" if _OOV_CHARACTER.match(character) else re.escape(character)
            for character in known_word
        )
        if re.fullmatch(pattern, word):
            return known_word
    return word


def _restore_punctuation(old_word: str, new_word: str) -> str:
    """Return `new_word` with the OOV punctuation that surrounds `old_word`, such as backticks."""
    old_prefix, _, old_suffix = re.findall(r"^(\W*)(.*?)(\W*)$", old_word)[0]
    prefix = _remove_oov_characters(old_prefix)
    suffix = _remove_oov_characters(old_suffix)
    has_same_affixes = (
        new_word.startswith(prefix) and new_word.endswith(suffix) and len(new_word) > len(prefix + suffix)
    )
    if not has_same_affixes or _OOV_CHARACTER.search(new_word):
        return new_word
    return old_prefix + new_word[len(prefix) : len(new_word) - len(suffix)] + old_suffix


def _remove_oov_characters(text: str) -> str:
    return _OOV_CHARACTER.sub("", text)
