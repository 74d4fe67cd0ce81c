import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fim_lsp.document.positions import Position, Range
from fim_lsp.document.text_document import TextDocument

TEXT = st.text("ab \r\n\f\x85\u2028\ufeffe\u0301é你🎉", max_size=12)
CODE_UNIT_COUNTERS = {
    "utf-8": lambda text: len(text.encode()),
    "utf-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "utf-32": len,
}


def offset_to_position(text, offset, encoding):
    lines = re.split("\r\n|\r|\n", text[:offset])
    return Position(len(lines) - 1, CODE_UNIT_COUNTERS[encoding](lines[-1]))


@pytest.mark.parametrize("encoding", CODE_UNIT_COUNTERS)
@given(text=TEXT, data=st.data())
def test_document_text_matches_the_editor_after_any_edits(encoding, text, data):
    document = TextDocument(text, encoding)
    checkpoint_text = document.normalized_text
    for _ in range(5):
        offsets = [
            offset for offset in range(len(text) + 1) if text[max(0, offset - 1) : offset + 1] != "\r\n" or offset == 0
        ]
        start, end = sorted(data.draw(st.tuples(st.sampled_from(offsets), st.sampled_from(offsets))))
        inserted = data.draw(TEXT)
        document.apply_edit(
            Range(offset_to_position(text, start, encoding), offset_to_position(text, end, encoding)), inserted
        )
        text = text[:start] + inserted + text[end:]
        assert (document.text, document.normalized_text) == (text, TextDocument(text, encoding).normalized_text)
        assert document.normalized_length == len(document.normalized_text)
        assert document.get_text_before_logged_edits() == checkpoint_text
        if data.draw(st.booleans()):
            document.clear_edit_log()
            checkpoint_text = document.normalized_text


def test_out_of_range_position_is_clamped():
    document = TextDocument("ab\r\ncd", "utf-16")
    assert document.split_at(Position(0, 99)) == ("ab", "\ncd")
    assert document.split_at(Position(99, 0)) == ("ab\ncd", "")


def test_get_position_maps_normalized_columns_across_decomposed_accents():
    document = TextDocument("\ufeffe\u0301a\u0302\u0323 b\r\n", "utf-16")
    assert document.normalized_text == "éậ b\n"
    assert [document.get_position(0, column).character for column in range(5)] == [1, 3, 6, 7, 8]


def test_lone_surrogate_is_replaced():
    assert TextDocument("\ud83dx", "utf-8").split_at(Position(0, 4)) == ("?x", "")
