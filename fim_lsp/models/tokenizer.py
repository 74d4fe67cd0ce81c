"""Encodes and decodes text with byte-level BPE or SentencePiece. User text never encodes to a special token."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fim_lsp.common.errors import UserError
from fim_lsp.models.special_tokens import Prompt, SpecialToken
from fim_lsp.models.tokenizer_file import SENTENCEPIECE_SPACE, read_tokenizer

# Byte-level BPE represents a printable byte as itself, and any other byte as a code point from U+0100 upwards.
_PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_BY_CODE_POINT = dict(enumerate(sorted(set(range(0x100)) - set(_PRINTABLE_BYTES)), 0x100))
_BYTE_FALLBACK_PATTERN = re.compile(r"<0x([0-9A-F]{2})>")


class ModelTokenizer:
    def __init__(self, directory: Path, template_tokens: Collection[str] = ()) -> None:
        """`template_tokens` are the names that the FIM templates use as special tokens."""
        self._tokenizer, self.special_token_ids, self.is_byte_level = read_tokenizer(
            directory / "tokenizer.json", template_tokens
        )
        self.template_tokens = tuple(name for name in template_tokens if name in self.special_token_ids)
        self._special_id_set = frozenset(self.special_token_ids.values())
        # The BOS token if the tokenizer prepends one, and otherwise empty.
        self.bos_token_ids: list[int] = self._tokenizer.encode("").ids[:1]
        self._token_bytes = self._decode_vocabulary()
        self._ids_sorted_by_bytes = np.array(sorted(range(len(self._token_bytes)), key=self._token_bytes.__getitem__))
        # The early segments of a prompt repeat on every keystroke.
        self._encode_segment = lru_cache(128)(self.encode)

    @classmethod
    def load_for_fim(
        cls, directory: Path, special_tokens: tuple[str, ...], sentinel_sets: Sequence[tuple[str, ...]]
    ) -> "ModelTokenizer":
        tokenizer = cls(directory, special_tokens)
        tokenizer.validate_fim_support(sentinel_sets)
        return tokenizer

    def has_any_sentinel_set(self, sentinel_sets: Sequence[tuple[str, ...]]) -> bool:
        return any(self.special_token_ids.keys() >= set(sentinels) for sentinels in sentinel_sets)

    def validate_fim_support(self, sentinel_sets: Sequence[tuple[str, ...]]) -> None:
        """Raise UserError unless the tokenizer has every token of one of `sentinel_sets`."""
        if self.has_any_sentinel_set(sentinel_sets):
            return
        if len(sentinel_sets) == 1:
            missing_names = " ".join(name for name in sentinel_sets[0] if name not in self.special_token_ids)
            raise UserError(f"its tokenizer lacks {missing_names}, which the setting `family` requires")
        expected_names = ", ".join(dict.fromkeys(sentinels[0] for sentinels in sentinel_sets))
        raise UserError(
            f"it has no fill-in-the-middle (FIM) tokens that fim-lsp knows ({expected_names}, each with its suffix and "
            "middle tokens). If it has others, declare them in the setting `families`. "
            "If it has none, `fim-lsp train fim` adds some"
        )

    def __len__(self) -> int:
        return len(self._token_bytes)

    def encode(self, text: str) -> list[int]:
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        token_ids = encoding.ids
        if self._special_id_set.isdisjoint(token_ids) or len(text) == 1:
            return token_ids
        # BPE merges reached a special token that is also in the base vocabulary. Encode its text by character.
        ordinary_ids = []
        for token_id, (start, end) in zip(token_ids, encoding.offsets, strict=True):
            if token_id in self._special_id_set:
                for character in text[start:end]:
                    ordinary_ids += self.encode(character)
            else:
                ordinary_ids.append(token_id)
        return ordinary_ids

    def encode_prompt(self, segments: Prompt) -> list[int]:
        token_ids: list[int] = []
        for segment in segments:
            if isinstance(segment, SpecialToken):
                token_ids.append(self.special_token_ids[segment.name])
            else:
                token_ids += self._encode_segment(segment)
        if token_ids[:1] == self.bos_token_ids:
            return token_ids
        return self.bos_token_ids + token_ids

    def get_token_end_offsets(self, text: str) -> list[int]:
        """Return the character offset in `text` at which each token ends."""
        return [end for _, end in self._tokenizer.encode(text, add_special_tokens=False).offsets]

    def split_last_pre_token(self, text: str) -> tuple[list[int], list[int]]:
        """Return the token ids that appending to `text` cannot change, and the remaining ids."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        word_ids = encoding.word_ids
        token_ids = encoding.ids if self._special_id_set.isdisjoint(encoding.ids) else self.encode(text)
        split_index = word_ids.index(word_ids[-1]) if word_ids and len(word_ids) == len(token_ids) else 0
        return token_ids[:split_index], token_ids[split_index:]

    def get_token_bytes(self, token_id: int) -> bytes:
        """The result is empty for a special token, and for an id that only pads the model's LM head."""
        return self._token_bytes[token_id] if token_id < len(self._token_bytes) else b""

    def find_token_id(self, token_bytes: bytes) -> int | None:
        """Return the id that decodes to `token_bytes`. A character's own token wins over its byte-fallback token."""
        start = bisect_left(self._ids_sorted_by_bytes, token_bytes, key=self._token_bytes.__getitem__)
        candidate_ids = self._ids_sorted_by_bytes[start : start + 2].tolist()
        return max((token_id for token_id in candidate_ids if self._token_bytes[token_id] == token_bytes), default=None)

    def find_token_ids_with_prefix(self, prefix: bytes) -> NDArray[np.int64]:
        get_bytes = self._token_bytes.__getitem__
        start = bisect_left(self._ids_sorted_by_bytes, prefix, key=get_bytes)
        # UTF-8 never contains 0xFF, so this bound sorts after every token that extends `prefix`.
        end = bisect_left(self._ids_sorted_by_bytes, prefix + b"\xff", start, key=get_bytes)
        return self._ids_sorted_by_bytes[start:end]

    def _decode_vocabulary(self) -> list[bytes]:
        """Return the bytes of each token, indexed by id."""
        tokens = [self._tokenizer.id_to_token(token_id) or "" for token_id in range(self._tokenizer.get_vocab_size())]
        if self.is_byte_level:
            token_bytes = _decode_byte_level_tokens(tokens)
            for token_id, added_token in self._tokenizer.get_added_tokens_decoder().items():
                token_bytes[token_id] = added_token.content.encode()
        else:
            token_bytes = [_decode_sentencepiece_token(token) for token in tokens]
        for token_id in self._special_id_set:
            token_bytes[token_id] = b""
        return token_bytes


def _decode_byte_level_tokens(tokens: list[str]) -> list[bytes]:
    """Each character represents one byte, so all `tokens` are translated at once, which is several times faster."""
    joined_bytes = "".join(tokens).translate(_BYTE_BY_CODE_POINT).encode("latin-1", "replace")
    return [joined_bytes[start:end] for start, end in pairwise(accumulate(map(len, tokens), initial=0))]


def _decode_sentencepiece_token(token: str) -> bytes:
    if match := _BYTE_FALLBACK_PATTERN.fullmatch(token):
        return bytes.fromhex(match[1])
    return token.replace(SENTENCEPIECE_SPACE, " ").encode()
