"""Loads a tokenizer.json so that encoding adds no leading space and never produces a special token."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec import Raw, json
from tokenizers import Tokenizer

from fim_lsp.common.errors import UserError

SENTENCEPIECE_SPACE = "▁"
# Several vendors omit the `special` flag, so a bracketed added token counts as special.
_BRACKETED_PATTERN = re.compile(rf"{SENTENCEPIECE_SPACE}?[<\[].+[>\]]")
# The exceptions are whitespace and HTML tags, which Gemma has as added tokens.
_HTML_TAGS = (
    "a|b|i|u|s|p|em|strong|sub|sup|code|blockquote|h[1-6]|table|caption|t(head|body|foot|r|h|d)|html|body|img|span"
    "|ul|ol|li|div|iframe|footer"
)
_ORDINARY_TEXT_PATTERN = re.compile(rf"</?({_HTML_TAGS})>|[\s{SENTENCEPIECE_SPACE}]+")
_NO_PREFIX_SPACE_OPTIONS: dict[str, Any] = {
    "Metaspace": {"prepend_scheme": "never"},
    "ByteLevel": {"add_prefix_space": False},
}


def read_tokenizer(path: Path, template_tokens: Collection[str]) -> tuple[Tokenizer, dict[str, int], bool]:
    """Return the tokenizer, its special token ids by name, and whether it is byte-level."""
    try:
        sections: dict[str, Any] = json.decode(path.read_bytes(), type=dict[str, Raw])
        decoder_config = str(json.decode(sections["decoder"]))
        added_tokens = [
            token | {"special": _is_special_token(token, template_tokens)}
            for token in json.decode(sections["added_tokens"])
        ]
        overrides = {
            "normalizer": _remove_prefix_space(json.decode(sections["normalizer"])),
            "pre_tokenizer": _remove_prefix_space(json.decode(sections["pre_tokenizer"])),
            "added_tokens": added_tokens,
            "truncation": None,
            "padding": None,
        }
        tokenizer = Tokenizer.from_buffer(json.encode(sections | overrides))
    except MemoryError:
        raise
    except Exception as error:  # the tokenizers library has no exception class of its own
        raise UserError(f"its tokenizer.json is damaged: {error}") from error
    is_byte_level = "ByteLevel" in decoder_config
    if not (is_byte_level or SENTENCEPIECE_SPACE in decoder_config):
        raise UserError("its tokenizer is neither byte-level BPE nor SentencePiece")
    # This makes the tokenizer encode a special token's name as ordinary text.
    tokenizer.encode_special_tokens = True
    # A template's stop strings may be ordinary text, which must not become special.
    special_names = {name for name in template_tokens if _has_special_token_syntax(name)}
    special_names.update(token["content"] for token in added_tokens if token["special"])
    special_token_ids = {}
    for name in special_names:
        token_id = tokenizer.token_to_id(name)
        if token_id is not None:
            special_token_ids[name] = token_id
    return tokenizer, special_token_ids, is_byte_level


def _is_special_token(added_token: dict[str, Any], template_tokens: Collection[str]) -> bool:
    content = added_token["content"]
    if added_token["special"] and content.replace(SENTENCEPIECE_SPACE, " ").strip():
        return True
    if content in template_tokens and not _ORDINARY_TEXT_PATTERN.fullmatch(content):
        return True
    return _has_special_token_syntax(content)


def _has_special_token_syntax(name: str) -> bool:
    return bool(_BRACKETED_PATTERN.fullmatch(name) and not _ORDINARY_TEXT_PATTERN.fullmatch(name))


def _remove_prefix_space(component: Any) -> Any:
    """Return the normalizer or pre-tokenizer config `component`, changed to add no leading space.

    The FIM template adds one where the model expects it.
    """
    if isinstance(component, list):
        return [_remove_prefix_space(child) for child in component if child.get("type") != "Prepend"]
    if not isinstance(component, dict):
        return component
    if component.get("type") == "Prepend":
        return None
    options = {name: _remove_prefix_space(value) for name, value in component.items() if name != "add_prefix_space"}
    return options | _NO_PREFIX_SPACE_OPTIONS.get(component.get("type", ""), {})
