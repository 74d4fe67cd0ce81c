import math

import pytest

from fim_lsp.engine.core.kv_cache_manager import KVCacheManager
from fim_lsp.engine.core.prefix_cache import PrefixCache
from fim_lsp.engine.core.scheduler import iterate_outputs
from fim_lsp.engine.core.sequence import SequenceRunner
from fim_lsp.engine.decoding.scoring import score_continuations
from fim_lsp.engine.protocol import ScoreRequest
from tests.fakes.table_model import TableModelRunner, generate_text

TABLE = {"x =": {" a": 0.6, " b": 0.2}, " a": {"\n": 0.5}, " b": {"\n": 0.5}}
CONTINUATIONS = (("x =", " a\n"), ("x =", " b\n"))


def compute_scores(runner, tokenizer, prompt="#\n"):
    *scores, _ = iterate_outputs(score_continuations(runner, tokenizer, ScoreRequest((prompt,), CONTINUATIONS)))
    return scores


def create_uncached_runner(tokenizer):
    return SequenceRunner(KVCacheManager(PrefixCache(TableModelRunner(tokenizer, TABLE))))


def test_score_covers_only_the_scored_text_and_not_its_context(vocabulary):
    greedy_score, other_score = compute_scores(create_uncached_runner(vocabulary), vocabulary)
    assert math.exp(greedy_score.log_probability) == pytest.approx(0.3)
    assert greedy_score.logprob_gap == 0
    assert math.exp(other_score.log_probability) == pytest.approx(0.1)
    assert math.exp(other_score.logprob_gap) == pytest.approx(3)


def test_skip_prefix_cache_write_evicts_no_prompt_and_changes_no_score(vocabulary):
    cache = KVCacheManager(PrefixCache(TableModelRunner(vocabulary, TABLE), budget_bytes=2100))
    completion_runner = SequenceRunner(cache, "client")
    scoring_runner = SequenceRunner(cache, "client", skip_prefix_cache_write=True)
    completion_prompt = "line\n" * 100
    generate_text(completion_runner, vocabulary, completion_prompt)
    for word in ("one", "two", "three"):
        prompt = f"{word}\n" * 50
        expected_scores = compute_scores(create_uncached_runner(vocabulary), vocabulary, prompt)
        assert compute_scores(scoring_runner, vocabulary, prompt) == expected_scores
    assert completion_runner.count_uncached_tokens(vocabulary.encode(completion_prompt)) == 0
