"""Greedy decoding, token healing, speculative decoding and prefix caching, on a table model."""

import pytest

from fim_lsp.engine.core.scheduler import execute_step, iterate_outputs
from fim_lsp.engine.decoding import token_healing
from fim_lsp.engine.decoding.greedy import generate_greedy
from fim_lsp.engine.decoding.next_characters import predict_next_characters
from fim_lsp.engine.protocol import FinishEvent, FinishReason, GenerationRequest, NextCharactersRequest
from fim_lsp.engine.spec_decode.ngram_proposer import NgramProposer
from tests.fakes.table_model import TableModelRunner, create_sequence_runner, generate_from_table, generate_text


def generate_deltas(tokenizer, table, **request_fields):
    runner = create_sequence_runner(TableModelRunner(tokenizer, table))
    *deltas, _ = iterate_outputs(generate_greedy(runner, tokenizer, GenerationRequest(("#\n",), **request_fields)))
    return deltas


def test_token_healing_completes_the_token_that_the_cursor_splits(vocabulary):
    table = {"x =": {" value": 0.9, " threshold": 0.01}}
    result = generate_from_table(vocabulary, table, forced_prefix="x = thr", min_probability=0.9)
    assert result == ("x = threshold", FinishEvent(FinishReason.STOP))


def test_token_healing_rejects_a_probable_token_whose_continuation_violates_the_prefix(vocabulary):
    first_token_id, _ = vocabulary.encode(" thresho")
    table = {"x =": {first_token_id: 0.9, " threshold": 0.1}, " thresh": {")": 1.0}}
    assert generate_from_table(vocabulary, table, forced_prefix="x = thresho")[0] == "x = threshold"


@pytest.mark.parametrize(("dedent_probability", "expected"), [(0.6, "        return"), (0.99, "    else")])
def test_prefix_mismatch_replaces_indentation_only_with_a_much_more_probable_one(
    vocabulary, dedent_probability, expected
):
    table = {
        "#\n": {"   ": dedent_probability, "       ": 1 - dedent_probability},
        "\n   ": {" else": 1.0},
        "\n       ": {" return": 1.0},
    }
    assert generate_from_table(vocabulary, table, forced_prefix=" " * 8, prefix_mismatch_weight=0.1)[0] == expected


def test_every_special_token_ends_the_output(vocabulary):
    for token_id in vocabulary.special_token_ids.values():
        table = {"#\n": {"n": 1.0}, "n": {token_id: 0.6, " more": 0.4}}
        assert generate_from_table(vocabulary, table) == ("n", FinishEvent(FinishReason.STOP))


def test_output_stops_where_the_cumulative_probability_falls_below_min_probability(vocabulary):
    table = {"#\n": {"a": 0.6}, "a": {" b": 0.6}, "b": {" c": 0.6}}
    assert generate_from_table(vocabulary, table, min_probability=0.3) == (
        "a b",
        FinishEvent(FinishReason.LOW_CONFIDENCE, " c"),
    )


def test_output_that_ends_inside_a_multibyte_character_omits_the_character(vocabulary):
    tokens = vocabulary.encode("🎉")
    text = b"#\n"
    table = {}
    for token_id in tokens:
        table[text] = {token_id: 1.0}
        text += vocabulary.get_token_bytes(token_id)
    assert generate_from_table(vocabulary, table, max_tokens=len(tokens) - 1) == ("", FinishEvent(FinishReason.LENGTH))
    assert generate_from_table(vocabulary, table)[0] == "🎉"


def test_keystroke_inside_a_word_needs_no_prefill(vocabulary):
    model_runner = TableModelRunner(vocabulary, {"x =": {" value": 0.9, " threshold": 0.1}})
    runner = create_sequence_runner(model_runner)
    generate_text(runner, vocabulary, "line\n" * 100, forced_prefix="x = ")
    model_runner.step_token_counts.clear()
    assert generate_text(runner, vocabulary, "line\n" * 100, forced_prefix="x = t")[0] == "x = threshold"
    assert len(model_runner.step_token_counts) == 1


@pytest.mark.parametrize(("has_lookup_text", "expected_step_count"), [(False, 7), (True, 3)])
def test_correct_draft_decodes_several_tokens_in_one_forward_pass(vocabulary, has_lookup_text, expected_step_count):
    words = [" one", " two", " three", " four", " five", " six"]
    expected_text = "".join(words)
    table = {previous: {word: 1.0} for previous, word in zip(["#\n", *words], words, strict=False)}
    model_runner = TableModelRunner(vocabulary, table)
    lookup_text = expected_text if has_lookup_text else ""
    text, _ = generate_text(create_sequence_runner(model_runner), vocabulary, ngram_lookup_text=lookup_text)
    assert text == expected_text
    assert len(model_runner.step_token_counts) == expected_step_count


def test_aborted_prefill_resumes_after_its_completed_chunk(vocabulary):
    model_runner = TableModelRunner(vocabulary, {})
    runner = create_sequence_runner(model_runner)
    stream = generate_greedy(runner, vocabulary, GenerationRequest(("line\n" * 40,)))
    execute_step(next(stream))
    next(stream)
    stream.close()
    assert model_runner.step_token_counts == [16]
    generate_text(runner, vocabulary, "line\n" * 40)
    assert model_runner.step_token_counts[:4] == [16] * 4
    assert len(model_runner.step_token_counts) == 5


def test_prompt_longer_than_max_model_len_finishes_without_a_forward_pass(vocabulary):
    model_runner = TableModelRunner(vocabulary, {})
    result = generate_text(create_sequence_runner(model_runner), vocabulary, "line\n" * 4000)
    assert result == ("", FinishEvent(FinishReason.LENGTH))
    assert model_runner.step_token_counts == []


def test_ngram_proposer_drafts_the_tokens_after_the_longest_match():
    assert NgramProposer([], []).propose([1, 2, 3, 4, 9, 2, 8, 1, 2])[:2] == [3, 4]
    assert NgramProposer([], []).propose([1, 2, 3]) == []
    # These two token ids would be a surrogate pair in UTF-16.
    assert NgramProposer([], [[2, 3, 0xD800, 0xDC00]]).propose([1, 2, 3]) == [0xD800, 0xDC00]


def test_fallback_prompt_is_used_only_until_the_full_prompt_is_prefilled(vocabulary):
    runner = create_sequence_runner(TableModelRunner(vocabulary, {"whole\n": {"A": 1.0}, "small\n": {"B": 1.0}}))
    full_prompt = "whole\n" * 100
    fallback_prompts = (("small\n" * 20,),)
    assert generate_text(runner, vocabulary, full_prompt, fallback_prompts=fallback_prompts)[0] == "B"
    assert runner.stats.used_fallback_prompt
    list(iterate_outputs(predict_next_characters(runner, vocabulary, NextCharactersRequest((full_prompt,)))))
    assert generate_text(runner, vocabulary, full_prompt, fallback_prompts=fallback_prompts)[0] == "A"


def test_runner_up_text_is_the_second_most_probable_token(vocabulary):
    table = {"x =": {" a": 0.5, " b": 0.3}, " a": {"(": 0.6, ".": 0.4}}
    deltas = generate_deltas(vocabulary, table, forced_prefix="x = ", include_runner_up=True)
    assert [(delta.text, delta.runner_up_text) for delta in deltas] == [("x = a", "x = b"), ("(", ".")]


def test_low_confidence_word_is_omitted_but_its_confident_separator_is_emitted(vocabulary):
    table = {"#\n": {"print": 0.45}, "print": {"(x": 0.4, "(self": 0.3, '("': 0.25}}
    assert generate_from_table(vocabulary, table, min_word_probability=0.5) == (
        "print(",
        FinishEvent(FinishReason.LOW_CONFIDENCE, "x"),
    )
    table["print"] = {"(x": 0.4, ".y": 0.3}
    assert generate_from_table(vocabulary, table, min_word_probability=0.5) == (
        "print",
        FinishEvent(FinishReason.LOW_CONFIDENCE, "(x"),
    )


def test_next_characters_are_predicted_inside_and_after_the_current_token(vocabulary):
    table = {
        "x =": {" val": 0.3, " value": 0.1, " valid": 0.1, " other": 0.5},
        " val": {"(": 0.5, "(x": 0.25, ".": 0.25},
    }
    runner = create_sequence_runner(TableModelRunner(vocabulary, table))
    request = NextCharactersRequest(("#\n",), forced_prefix="x = val")
    outputs = list(iterate_outputs(predict_next_characters(runner, vocabulary, request)))
    probabilities = {output.character: round(output.probability, 2) for output in outputs[:4]}
    assert probabilities == {"(": 0.45, "u": 0.2, "i": 0.2, ".": 0.15}


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [(["n", "<", "|", "cursor", "|", ">", "x"], "n"), (["n", "<", "|", "x"], "n<|x"), (["n", "<"], "n<")],
)
def test_stop_string_made_of_ordinary_tokens_ends_the_output_only_when_complete(vocabulary, tokens, expected):
    table = {"#\n" + "".join(tokens[:index]): {token: 1.0} for index, token in enumerate(tokens)}
    assert generate_from_table(vocabulary, table, stop_strings=("<|cursor|>",)) == (
        expected,
        FinishEvent(FinishReason.STOP),
    )


def test_stop_string_in_the_forced_prefix_does_not_end_the_output(vocabulary):
    prefix = "mark = '<|cursor|>' + va"
    table = {"+": {" value": 1.0}}
    text, _ = generate_from_table(vocabulary, table, forced_prefix=prefix, stop_strings=("<|cursor|>",))
    assert text == prefix + "lue"


def test_pruning_in_token_healing_changes_the_probability_by_less_than_the_threshold(vocabulary, monkeypatch):
    first_token_id, second_token_id = vocabulary.encode(" thresho")
    table = {"x =": {" threshold": 0.5, first_token_id: 0.0004}, " thresh": {second_token_id: 1.0}}
    pruned_delta = generate_deltas(vocabulary, table, forced_prefix="x = thresho")[0]
    monkeypatch.setattr(token_healing, "LOGPROB_PRUNING_THRESHOLD", -1000)
    exact_delta = generate_deltas(vocabulary, table, forced_prefix="x = thresho")[0]
    assert pruned_delta.text == exact_delta.text == "x = threshold"
    assert 0 < pruned_delta.probability - exact_delta.probability < 0.001


def test_output_is_limited_to_the_tokens_that_fit_in_max_model_len(vocabulary):
    model_runner = TableModelRunner(vocabulary, {"": {" x": 1.0}})
    model_runner.max_model_len = 32
    result = generate_text(create_sequence_runner(model_runner), vocabulary, max_tokens=256)
    assert result == (" x" * 27, FinishEvent(FinishReason.LENGTH))
