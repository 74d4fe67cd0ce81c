import os

import pytest

from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.settings import Settings
from fim_lsp.privacy import exclusion_policy
from fim_lsp.privacy.exclusion_policy import ExclusionPolicy
from fim_lsp.privacy.redaction import redact_secrets
from fim_lsp.prompt.segment_order import render_prompt
from fim_lsp.retrieval.source_files import iterate_source_files
from tests.fakes.scripted_engine import ScriptedEngine, apply_completion

CANARY = "canary7f3q" * 4


@pytest.mark.parametrize(
    ("path", "is_excluded"),
    [("private/a.py", True), ("src/private/a.py", True), ("a.sql", True), ("ok.sql", False), ("a.py", False)],
)
def test_fimignore_with_bom_and_crlf_is_applied(tmp_path, path, is_excluded):
    (tmp_path / ".fimignore").write_bytes(b"\xef\xbb\xbfprivate/\r\n*.sql\r\n!ok.sql\r\n")
    assert bool(ExclusionPolicy(str(tmp_path / path)).get_exclusion_reason()) == is_excluded


def test_nested_fimignore_cannot_reinclude_a_file(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / ".fimignore").write_text("*.sql")
    (tmp_path / "inner/.fimignore").write_text("!*.sql\n!.env")
    assert (
        ExclusionPolicy(str(tmp_path / "inner/a.sql")).get_exclusion_reason()
        and ExclusionPolicy(str(tmp_path / "inner/.env")).get_exclusion_reason()
    )


def test_fimignore_applies_to_an_open_file_and_a_symlink_target(tmp_path):
    (tmp_path / "link.py").symlink_to(tmp_path / "plans.py")
    engine = ScriptedEngine("value")
    pipeline = CompletionPipeline(engine, Settings(), str(tmp_path / "link.py"))
    assert apply_completion(pipeline, "x = $0\n")
    (tmp_path / ".fimignore").write_text("plans.py")
    assert apply_completion(pipeline, "y = $0\n", invoked=True) is None
    assert len(engine.requests) == 1


def test_unreadable_fimignore_excludes_every_file(tmp_path):
    (tmp_path / ".fimignore").write_text("*.sql", "utf-16")
    assert ".fimignore, which cannot be read" in ExclusionPolicy(str(tmp_path / "a.py")).get_exclusion_reason()


def test_source_files_omit_excluded_files_and_symlinks(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    for path in (tmp_path / "outside.py", project / "a.py", project / "listed.py"):
        path.touch()
    (project / ".fimignore").write_text("listed.py")
    os.symlink(tmp_path / "outside.py", project / "link.py")
    os.symlink(tmp_path, project / "up")
    assert [path for path, _ in iterate_source_files(project)] == [str(project / "a.py")]


@pytest.mark.parametrize(
    "line",
    [
        f'token = "ghp_{CANARY}"',
        f"# use sk-{CANARY} here",
        f"API_KEY = '{CANARY}'",
        f'{{"clientSecret": "{CANARY}"}}',
        f"url = 'postgres://app:{CANARY}@db/app'",
        f"url = 'redis://:{CANARY}@db'",
        f"url = 'smtp://me@example.com:{CANARY}@mail'",
        f'API_KEY: str = b"{CANARY}"',
        f'const API_KEY: &\'static str = "{CANARY}";',
        f'var apiKey string = "{CANARY}"',
        f'char key[] = "{CANARY}";',
        f'#define API_KEY "{CANARY}"',
        f'os.environ["TOKEN_FOR_PRODUCTION"] = "{CANARY}"',
    ],
)
def test_secret_before_at_or_after_the_cursor_reaches_no_prompt(line):
    engine = ScriptedEngine("value")
    pipeline = CompletionPipeline(engine, Settings(), "a.py")
    assert apply_completion(pipeline, f"{line}\nx = $0\n{line}\n") == f"{line}\nx = value\n{line}\n"
    middle = line.index("canary") + 20
    assert apply_completion(pipeline, f"{line[:middle]}$0{line[middle:]}\n", invoked=True) is None
    assert apply_completion(pipeline, f"{line} $0\n", invoked=True) == f"{line} value\n"
    assert len(engine.requests) == 2 and "canary" not in str(engine.requests)


def test_parenthesized_secret_below_its_name_is_redacted():
    assert "canary" not in redact_secrets(f'SECRET_KEY = (\n    "{CANARY}"\n)')


@pytest.mark.parametrize("secret", [f'"ghp_{CANARY}"', f'token: "{CANARY}"'])
def test_window_boundary_in_a_long_line_leaks_no_part_of_a_secret(secret):
    engine = ScriptedEngine("value")
    for count in range(0, 400, 3):
        near = "ab, " * count
        far = "ab, " * 1000
        for source in (f"x = [$0{near}{secret}, {far}]\n", f"x = [{far}{secret}, {near}$0]\n"):
            apply_completion(CompletionPipeline(engine, Settings(), "a.py"), source, invoked=True)
    assert engine.requests and not any(
        "7f3q" in render_prompt(request.prompt, request.forced_prefix) for request in engine.requests
    )


def test_fimignore_is_case_insensitive_on_case_insensitive_platforms(tmp_path, monkeypatch):
    monkeypatch.setattr(exclusion_policy, "_fold_case", str.lower)
    (tmp_path / ".fimignore").write_text("Private/")
    assert ExclusionPolicy(str(tmp_path / "PRIVATE/a.py")).get_exclusion_reason()


@pytest.mark.parametrize(
    "line",
    [
        "token = self.tokenizer.next_token_after_whitespace()",
        "key = 'a_rather_long_dictionary_key_name'",
        "class = 'sk-circle-fade-dot-with-a-very-long-name'",
        "url = f'postgres://{user}:{password}@db:5432/app'",
        "digest = 'e3b0c44298fc1c149afbf4c8996fb924'",
    ],
)
def test_ordinary_code_is_not_redacted(line):
    assert redact_secrets(line) == line
