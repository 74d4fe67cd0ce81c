import asyncio

import pytest

from fim_lsp.completion.context import CompletionContext
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.completion.result import EmptyReason
from fim_lsp.config.settings import Settings
from tests.fakes.scripted_engine import ScriptedEngine, apply_completion


def create_pipeline(*scripts, path="a.py", **settings):
    engine = ScriptedEngine(*scripts)
    return CompletionPipeline(engine, Settings(**settings), path), engine.requests


def test_typing_through_a_completion_is_served_from_the_cache():
    pipeline, requests = create_pipeline("total(items)")
    for source in ["x = $0\n", "x = t$0\n", "x = total($0)\n", "x = total(it$0)\n"]:
        assert apply_completion(pipeline, source) == "x = total(items)\n"
    assert apply_completion(pipeline, "x = total(items)$0\n") is None
    assert len(requests) == 1


def test_typing_through_a_multiline_completion_is_served_from_the_cache():
    pipeline, requests = create_pipeline("if (a) {\n  b()\n  c()\n}", path="a.js")
    completed_text = apply_completion(pipeline, "$0\n", invoked=True)
    assert apply_completion(pipeline, "if (a) {\n  b$0\n}\n") == completed_text
    assert len(requests) == 1


def test_mismatching_keystroke_misses_the_cache_and_backspace_hits_it():
    pipeline, requests = create_pipeline("total", "alue")
    assert apply_completion(pipeline, "x = $0\n") == "x = total\n"
    assert apply_completion(pipeline, "x = v$0\n") == "x = value\n"
    assert apply_completion(pipeline, "x = $0\n") == "x = total\n"
    assert [request.ngram_lookup_text for request in requests] == ["", "x = total"]


def test_end_of_a_truncated_completion_sends_a_new_request():
    pipeline, _ = create_pipeline("!total|?(", "(items)")
    assert apply_completion(pipeline, "x = $0\n") == "x = total\n"
    assert apply_completion(pipeline, "x = total$0\n") == "x = total(items)\n"


@pytest.mark.parametrize("edited_source", ["b = 1\nx = t$0\ny\n", "a = 1\nx = t$0\nz\n"])
def test_edit_on_another_line_invalidates_the_cached_completion(edited_source):
    pipeline, _ = create_pipeline("total", "ime")
    apply_completion(pipeline, "a = 1\nx = $0\ny\n")
    assert "x = time\n" in apply_completion(pipeline, edited_source)


def test_automatic_request_inside_a_word_does_not_reach_the_engine():
    pipeline, requests = create_pipeline("x")
    assert apply_completion(pipeline, "thr$0eshold\n") is None
    assert requests == []


def test_comments_setting_disables_only_automatic_requests_in_comments():
    pipeline, requests = create_pipeline("it fails.\n# More", comments=False)
    source = "# We retry here because $0\nurl = 'docs/#top'\n"
    assert apply_completion(pipeline, source) is None
    assert requests == []
    assert apply_completion(pipeline, source, invoked=True) == source.replace("$0", "it fails.")
    assert apply_completion(pipeline, "url = 'docs/#$0'\n") == "url = 'docs/#it fails.'\n"


@pytest.mark.parametrize("invoked", [False, True])
@pytest.mark.parametrize(
    ("path", "source"),
    [
        (".env", "A=$0"),
        ("app/.env.local", "A=$0"),
        ("Untitled-1", "$0\n-----BEGIN OPENSSH PRIVATE KEY-----\n" + "abc1" * 16),
    ],
)
def test_secret_file_gets_no_completion_and_does_not_reach_the_engine(path, source, invoked):
    pipeline, requests = create_pipeline("value", path=path)
    assert apply_completion(pipeline, source, invoked) is None
    assert requests == []


@pytest.mark.parametrize("layout", ["spm", "anchored", "psm"])
@pytest.mark.parametrize(
    "source", ['apiKey =\n  "SECRET"$0;\n', 'apiKey =$0\n  "SECRET";\n', 'apiKey =\n  "SECRET";\nx = $0\n']
)
def test_secret_on_the_line_below_its_name_is_redacted(layout, source):
    engine = ScriptedEngine("1")
    secret = "a1B2" * 8
    apply_completion(CompletionPipeline(engine, Settings(layout=layout), "a.js"), source.replace("SECRET", secret))
    assert secret not in str(engine.requests)
    assert '"***"' in str(engine.requests)


@pytest.mark.parametrize("invoked", [False, True])
def test_redaction_placeholder_is_not_suggested(invoked):
    def complete_line_below(line_above):
        pipeline, _ = create_pipeline('"db://app:***@ci"\n')
        return apply_completion(pipeline, f"{line_above}\n\nci = $0\n", invoked).removeprefix(line_above).strip()

    assert complete_line_below('dev = "db://app:hunter22x@dev"') == 'ci = "db://app:'
    assert complete_line_below('dev = "db://app:***@dev"') == complete_line_below("") == 'ci = "db://app:***@ci"'


def complete_source(pipeline, source):
    return asyncio.run(pipeline.complete(CompletionContext(*source.split("$0"))))


@pytest.mark.parametrize("invoked", [False, True])
def test_aborted_output_is_not_cached(invoked):
    pipeline, _ = create_pipeline("!total|(|#", "count")
    apply_completion(pipeline, "x = $0\n", invoked)
    assert apply_completion(pipeline, "x = $0\n") == "x = count\n"


@pytest.mark.parametrize(
    ("path", "source", "script", "expected_reason"),
    [
        ("a.py", "x = $0\n", "total", None),
        (".env", "A=$0", "1", EmptyReason.EXCLUDED_FILE),
        ("a.py", 'password = "hunter$022x"\n', "1", EmptyReason.CURSOR_IN_SECRET),
        ("a.py", "thr$0eshold\n", "1", EmptyReason.CURSOR_BEFORE_WORD),
        ("a.py", "# It $0\n", "fails", EmptyReason.CURSOR_IN_COMMENT),
        ("a.py", "x = $0\n", "!?total", EmptyReason.LOW_CONFIDENCE),
        ("a.py", "x = 1$0\n", "\n", EmptyReason.NOTHING_TO_INSERT),
        ("a.py", "x = $0\n", "!#", EmptyReason.ABORTED),
        ("a.py", 'password = "hunter22x"\nx = "$0\n', '***"', EmptyReason.REDACTION_PLACEHOLDER),
    ],
)
def test_result_has_the_reason_why_it_is_empty(path, source, script, expected_reason):
    pipeline, _ = create_pipeline(script, path=path, comments=False)
    result = complete_source(pipeline, source)
    assert result.empty_reason is expected_reason
    assert bool(result.completions) == (expected_reason is None)


def test_stats_have_the_engine_counters_and_the_stages_that_ran():
    pipeline, _ = create_pipeline("!total|(|)")
    stats = complete_source(pipeline, "x = $0\n").stats
    assert [request.generated_token_count for request in stats.engine_requests] == [3]
    assert list(stats.stage_ms) == ["window", "cache", "prompt", "generation", "postprocess"]
    assert not stats.is_cache_hit

    cached_result = complete_source(pipeline, "x = t$0\n")
    assert cached_result.stats.is_cache_hit
    assert (cached_result.request, cached_result.stats.engine_requests) == (None, [])
