from pathlib import Path

from fim_lsp.benchmarks.engine_comparison import _time_line_decode
from fim_lsp.engine.core.loaded_model import LoadedModel
from fim_lsp.engine.core.prefix_cache import PrefixCache
from tests.fakes.table_model import TableModelRunner


def test_timed_line_counts_the_tokens_after_the_first_up_to_the_newline(vocabulary):
    table = {"#\n": {"a": 1.0}, "a": {" b": 1.0}, "b": {"\n": 1.0}, "\n": {"c": 1.0}}
    prefix_cache = PrefixCache(TableModelRunner(vocabulary, table))
    model = LoadedModel(prefix_cache, vocabulary, ready=None, overflow_record_path=Path())
    token_count, _ = _time_line_decode(model, vocabulary.encode("#\n"))
    assert token_count == 2
