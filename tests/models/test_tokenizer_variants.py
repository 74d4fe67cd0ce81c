"""Token healing and special tokens with SentencePiece tokenizers, and with tokens that span a newline."""

from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from fim_lsp.common.errors import UserError
from fim_lsp.engine.protocol import FinishEvent, FinishReason
from fim_lsp.models.special_tokens import SpecialToken
from fim_lsp.models.tokenizer import ModelTokenizer
from tests.fakes.table_model import TableModelRunner, create_sequence_runner, generate_from_table, generate_text
from tests.support.tokenizers import save_sentencepiece_tokenizer, save_starcoder_style_tokenizer

TEMPLATE_TOKENS = ["▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>"]


class TokenizerPair(NamedTuple):
    """One tokenizer.json, as the tokenizers library and as fim-lsp load it."""

    reference: Tokenizer
    tokenizer: ModelTokenizer


@pytest.fixture(scope="module", params=[False, True], ids=["normalizer", "metaspace"])
def llama(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("llama")
    reference = save_sentencepiece_tokenizer(
        directory,
        use_metaspace=request.param,
        added_tokens=["<|fim_prefix|>", "<tool_call>", "<table>", "\n\n"],
        base_tokens=TEMPLATE_TOKENS,
    )
    return TokenizerPair(reference, ModelTokenizer(directory, TEMPLATE_TOKENS))


@pytest.fixture(scope="module")
def starcoder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("starcoder")
    return TokenizerPair(save_starcoder_style_tokenizer(directory), ModelTokenizer(directory))


def decode_tokens(tokenizer, token_ids):
    return b"".join(map(tokenizer.get_token_bytes, token_ids)).decode()


@given(st.text(st.characters(codec="utf-8", exclude_characters="▁")))
def test_sentencepiece_round_trip_adds_and_removes_no_space(llama, text):
    assert decode_tokens(llama.tokenizer, llama.tokenizer.encode(text)) == text


def test_sentencepiece_prompt_has_one_bos_token_and_the_reference_prefix_tokens(llama):
    reference, tokenizer = llama
    bos_token_id, *prefix_ids = reference.encode("x = value").ids
    expected = [bos_token_id, reference.token_to_id("▁<PRE>"), *prefix_ids]
    assert tokenizer.encode_prompt((SpecialToken("<s>"), SpecialToken("▁<PRE>"), " x = value")) == expected
    assert tokenizer.encode_prompt((SpecialToken("▁<PRE>"), " x = value")) == expected


def test_text_never_encodes_to_a_special_token_that_bpe_merges_can_produce(llama):
    reference, tokenizer = llama
    text = "a <PRE> b</s><s><|fim_prefix|><tool_call> <EOT>"
    assert reference.token_to_id("▁<PRE>") in reference.encode(text).ids
    stable_ids, last_ids = tokenizer.split_last_pre_token(text)
    for token_ids in (tokenizer.encode(text), stable_ids + last_ids):
        assert decode_tokens(tokenizer, token_ids) == text
        assert set(token_ids).isdisjoint(tokenizer.special_token_ids.values())


def test_html_and_whitespace_added_tokens_are_not_special(llama):
    reference, tokenizer = llama
    expected = {"<unk>", "<s>", "</s>", "<|fim_prefix|>", "<tool_call>", *TEMPLATE_TOKENS}
    assert set(tokenizer.special_token_ids) == expected
    assert tokenizer.encode("<table>\n\n") == [reference.token_to_id("<table>"), reference.token_to_id("\n\n")]
    table = {"#\n": {"<table>": 1.0}, "<table>": {tokenizer.special_token_ids["▁<EOT>"]: 1.0}}
    assert generate_from_table(tokenizer, table) == ("<table>", FinishEvent(FinishReason.STOP))


def test_sentencepiece_token_healing_preserves_the_leading_space_of_the_output(llama):
    table = {"\nx": {" =": 1.0}, "x =": {" value": 0.9, " threshold": 0.01}}
    assert generate_from_table(llama.tokenizer, table, forced_prefix="x = thr")[0] == "x = threshold"
    assert generate_from_table(llama.tokenizer, table, forced_prefix="x =")[0] == "x = value"
    assert generate_from_table(llama.tokenizer, table, prompt="x =")[0] == " value"


def test_trailing_space_of_the_prompt_is_healed_into_the_first_token(llama):
    sequence_runner = create_sequence_runner(TableModelRunner(llama.tokenizer, {"#": {" threshold": 1.0}}))
    assert generate_text(sequence_runner, llama.tokenizer, "# ", forced_prefix="thr")[0] == "threshold"


def test_newline_and_indentation_are_tokenized_together_as_in_training(starcoder):
    reference, tokenizer = starcoder
    runner = TableModelRunner(tokenizer, {"x =": {" value": 1.0}})
    text = generate_text(create_sequence_runner(runner), tokenizer, "if x:\n", forced_prefix="    x = va")[0]
    assert text == "    x = value"
    expected = reference.encode("if x:\n    x = value").ids
    assert runner.tokens[: len(expected)] == expected
    assert tokenizer.encode("\n   ")[0] in expected


@pytest.mark.parametrize(("dedent_probability", "expected"), [(0.5, "        return"), (0.98, "    else")])
def test_token_healing_may_change_the_indentation_but_keeps_the_newline(starcoder, dedent_probability, expected):
    table = {
        "x:": {"\n   ": dedent_probability / 10, "\n       ": (1 - dedent_probability) / 10, " value": 0.9},
        ":\n   ": {" else": 1.0},
        ":\n       ": {" return": 1.0},
    }
    text, _ = generate_from_table(
        starcoder.tokenizer, table, prompt="if x:\n", forced_prefix=" " * 8, prefix_mismatch_weight=0.1
    )
    assert text == expected


def test_wordpiece_tokenizer_is_rejected(tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0}))
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(UserError, match="neither byte-level BPE nor SentencePiece"):
        ModelTokenizer(tmp_path)
