import asyncio
import json
import subprocess
import sys

import pytest

from fim_lsp.common.errors import UserError
from fim_lsp.document.edit_history import EditHistory
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.engine.backends.registry import SMALL_MODEL
from fim_lsp.engine.protocol import FinishEvent, FinishReason
from fim_lsp.next_edit.pipeline import NextEditEngine
from fim_lsp.next_edit.reranker import get_reranker_path, load_reranker
from tests.fakes.rewriting_engine import MIN_PROBABILITY, RewritingEngine, build_history, get_edit_suggestions

OLD_TEXT = "def area(width, height):\n    check(height)\n    return width * height\n\n\ndef other(width):\n    pass\n"
NEW_TEXT = OLD_TEXT.replace("area(width", "area(size")


def test_without_a_reranker_the_model_must_reproduce_the_candidate():
    text = "a.%s()\n\nb.width()\n"
    (suggestion,) = get_edit_suggestions(text % "width", text % "size", RewritingEngine({"width": "size"}))
    assert suggestion.compute_replacements() == [((2, 2), (2, 7), "size")]
    assert get_edit_suggestions(text % "width", text % "size", RewritingEngine({})) == []


class AbortingEngine(RewritingEngine):
    is_aborting = True

    async def generate(self, request):
        async for output in super().generate(request):
            yield FinishEvent(FinishReason.ABORT) if self.is_aborting and isinstance(output, FinishEvent) else output


class BlockedEngine(RewritingEngine):
    """Its requests never finish, except that request number `failing_request_number` raises UserError."""

    def __init__(self, failing_request_number):
        super().__init__({})
        self._failing_request_number = failing_request_number
        self.in_flight_count = 0

    async def generate(self, request):
        self.in_flight_count += 1
        try:
            if self.in_flight_count == self._failing_request_number:
                raise UserError("The engine failed.")
            yield await asyncio.Future()
        finally:
            self.in_flight_count -= 1


def test_aborted_rewrite_is_not_cached_and_a_finished_one_is():
    text = "a.%s()\n\nb.width()\n"
    history, snapshot = build_history(text % "width", text % "size")
    engine = AbortingEngine({"width": "size"})
    next_edit_engine = NextEditEngine(engine, MIN_PROBABILITY)
    assert asyncio.run(next_edit_engine.suggest_edits(history, [snapshot])) == []
    engine.is_aborting = False
    engine.prompts.clear()
    for _ in range(2):
        assert len(asyncio.run(next_edit_engine.suggest_edits(history, [snapshot]))) == 1
    assert len(engine.prompts) == 1


def test_candidate_requests_are_concurrent_and_a_failure_aborts_the_others():
    text = "a.%s()\n\nb.width()\n\nc.width()\n\nd.width()\n"
    history, snapshot = build_history(text % "width", text % "size")
    engine = BlockedEngine(failing_request_number=3)

    async def run_search():
        with pytest.raises(UserError):
            await asyncio.wait_for(NextEditEngine(engine, MIN_PROBABILITY).suggest_edits(history, [snapshot]), 30)
        assert engine.in_flight_count == 0

    asyncio.run(run_search())


def test_line_with_trailing_whitespace_trimmed_on_save_gets_a_suggestion():
    (suggestion,) = get_edit_suggestions(
        OLD_TEXT.replace("\n", "  \n"), NEW_TEXT, RewritingEngine({"return width": "return size"})
    )
    assert suggestion.new_lines == ["    return size * height"]


def test_model_rewrites_the_caller_after_a_signature_change():
    text = "def load(path%s):\n    pass\n\nconfig = load('a.toml')\n"
    (suggestion,) = get_edit_suggestions(text % "", text % ", strict", RewritingEngine({"'a.toml'": "'a.toml', True"}))
    assert suggestion.new_lines == ["config = load('a.toml', True)"]


def test_suggestion_never_reverts_the_users_edit():
    text = "def area(%s):\n    pass\n\narea(size)\n"
    assert get_edit_suggestions(text % "width", text % "size", RewritingEngine({"size": "width"})) == []
    assert get_edit_suggestions(text % "width", text % "size", RewritingEngine({"size": "get_width, 1"})) == []
    texts = ["f(a)\n\ng(b)", "f(a)\n\ng(a)", "f(b)\n\ng(a)"]
    history = EditHistory()
    for old_text, new_text in zip(texts, texts[1:], strict=False):
        history.record_edit("a.py", old_text.split("\n"), new_text.split("\n"))
    next_edit_engine = NextEditEngine(RewritingEngine({r"g\(a": "g(b", r"f\(b": "f(a"}), MIN_PROBABILITY)
    assert asyncio.run(next_edit_engine.suggest_edits(history, [DocumentSnapshot.from_file("a.py", texts[-1])])) == []


def test_secret_is_redacted_from_rewrite_prompts():
    secret = "a1B2" * 8
    engine = RewritingEngine({})
    text = f"apiKey =\n  '{secret}'\na.%s()\nif a:\n    token = '{secret}' + width\n    g()\n    return a.width\n"
    get_edit_suggestions(text % "width", text % "size", engine)
    assert "***" in str(engine.prompts)
    assert secret not in str(engine.prompts)
    text = "apiKey =\n  '%s'\nprint(apiKey)\nother = '" + secret + "'\n"
    engine = RewritingEngine({})
    assert get_edit_suggestions(text % secret, text % secret[::-1], engine) == []
    assert engine.prompts == []


def test_user_reranker_overrides_the_bundled_one_and_a_corrupt_file_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    bundled = load_reranker(SMALL_MODEL)
    path = get_reranker_path(SMALL_MODEL)
    assert bundled.made_by.startswith("fim-lsp train judge")
    assert load_reranker("another/model") is None
    path.parent.mkdir(parents=True)
    path.write_text('{"format": 1, "model": "m", "made_by": "me", "weights": {"bias": 2.0, "gone": 5}}')
    assert load_reranker(SMALL_MODEL).predict_probability({"bias": 1, "new": 1}) == pytest.approx(0.881, abs=0.001)
    path.write_text("{")
    with pytest.raises(UserError, match="Delete it"):
        load_reranker(SMALL_MODEL)


def run_edit_command(directory, old_text, new_text, *flags, name="new.py"):
    (directory / "old.py").write_bytes(old_text.encode())
    (directory / name).write_bytes(new_text.encode())
    command = [sys.executable, "-m", "fim_lsp", "edit", directory / "old.py", directory / name, *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_edit_command_limits_a_parameter_rename_to_its_function(granite, tmp_path):
    lines = run_edit_command(tmp_path, OLD_TEXT, NEW_TEXT).stdout.split("\n")
    assert [line for line in lines[2:] if line[:1] in ("+", "-")] == [
        "-    return width * height",
        "+    return size * height",
    ]


def test_edit_command_json_has_utf16_ranges_for_a_file_with_bom_and_crlf(granite, tmp_path):
    old_text, new_text = (
        "\ufeff" + text.replace("return ", "return '🎉' * ").replace("\n", "\r\n") for text in (OLD_TEXT, NEW_TEXT)
    )
    expected_range = {"start": {"line": 2, "character": 18}, "end": {"line": 2, "character": 23}}
    assert json.loads(run_edit_command(tmp_path, old_text, new_text, "--json").stdout) == [
        {"range": expected_range, "newText": "size"}
    ]


def test_edit_command_diff_patches_a_file_with_bom_and_crlf_and_preserves_other_bytes(granite, tmp_path):
    line = "width * 'e\u0301\uf900' * width"
    old_text, new_text = (
        "\ufeff" + text.replace("width * height", line).replace("\n", "\r\n") for text in (OLD_TEXT, NEW_TEXT)
    )
    run_edit_command(tmp_path, old_text, new_text, name="the new.py")
    command = [sys.executable, "-m", "fim_lsp", "edit", "old.py", "the new.py"]
    diff = subprocess.run(command, cwd=tmp_path, capture_output=True).stdout
    subprocess.run(["patch", "--binary", "--batch", "-p0"], cwd=tmp_path, input=diff, check=True)
    assert (tmp_path / "the new.py").read_bytes().decode() == new_text.replace(line, line.replace("width", "size"))


def test_edit_command_reports_why_there_is_no_suggestion(tmp_path):
    unchanged_result = run_edit_command(tmp_path, OLD_TEXT, OLD_TEXT, "--json")
    assert (unchanged_result.stdout, unchanged_result.returncode) == ("[]\n", 0)
    assert "no change to follow" in unchanged_result.stderr
    assert "may hold secrets" in run_edit_command(tmp_path, OLD_TEXT, NEW_TEXT, name=".env").stderr
    assert "over 500 kB" in run_edit_command(tmp_path, OLD_TEXT, NEW_TEXT * 6000).stderr


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_edit_command_renames_only_the_variable_and_needs_no_model(tmp_path, line_end):
    text = '\ufeffdef f(%s):\n\treturn re.split(r"\\s+é", s)\n'.replace("\n", line_end)
    result = run_edit_command(tmp_path, text % "s", text % "text", "--json", "--model", str(tmp_path / "missing"))
    expected_range = {"start": {"line": 1, "character": 26}, "end": {"line": 1, "character": 27}}
    assert json.loads(result.stdout) == [{"range": expected_range, "newText": "text"}]
