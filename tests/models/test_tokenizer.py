from hypothesis import given
from hypothesis import strategies as st

from fim_lsp.models.special_tokens import SpecialToken
from fim_lsp.models.tokenizer import ModelTokenizer


@given(st.text())
def test_byte_level_round_trip_preserves_text(vocabulary, text):
    assert b"".join(map(vocabulary.get_token_bytes, vocabulary.encode(text))).decode() == text


def test_prompt_text_never_encodes_to_a_special_token(vocabulary):
    special_ids = vocabulary.special_token_ids
    text = "".join(f"END = '{name}'\n{name}" for name in special_ids)
    sentinels = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    token_ids = vocabulary.encode_prompt(tuple(segment for name in sentinels for segment in (SpecialToken(name), text)))
    actual = [token_id for token_id in token_ids if token_id in special_ids.values()]
    assert actual == [special_ids[name] for name in sentinels]


def test_find_token_ids_with_prefix_matches_a_linear_scan(vocabulary):
    for prefix in (b" thr", b"(", b"\xe4", b"\t"):
        expected = {token_id for token_id in range(100_352) if vocabulary.get_token_bytes(token_id).startswith(prefix)}
        assert expected
        assert set(vocabulary.find_token_ids_with_prefix(prefix)) == expected


def test_template_stop_string_that_is_ordinary_text_does_not_become_special(granite, vocabulary):
    tokenizer_with_stop_strings = ModelTokenizer(granite, ["class", "}"])
    assert tokenizer_with_stop_strings.template_tokens == ()
    assert tokenizer_with_stop_strings.encode("class}") == vocabulary.encode("class}")
