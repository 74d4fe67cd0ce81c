from pathlib import Path

import pytest

import fim_lsp
from fim_lsp.cli.main import main
from tests.support.projects import ProjectFixture, write_files

PREAMBLE = "# Log with audit(), never with print().\n"
CALLER_TEMPLATE = (
    "from core import audit\n\n\ndef job_N(order):\n    audit(order.id, level=INFO)\n    return own_N(order)\n"
)
PROJECT_FILES = {"core.py": "def audit(key, level):\n    pass\n"} | {
    f"{n}.py": CALLER_TEMPLATE.replace("_N", f"_{n}") for n in range(4)
}


def test_preamble_starts_every_prompt_in_its_repository_and_changes_apply_immediately(tmp_path):
    write_files(tmp_path, {".git/HEAD": "", ".fimprimer": "\ufeff" + PREAMBLE.replace("\n", "\r\n")})
    fixture = ProjectFixture(tmp_path / "src", PROJECT_FILES)
    assert fixture.render_prompt("def job(order):\n    $0\n").startswith("<|fim_prefix|>" + PREAMBLE)
    write_files(tmp_path, {".fimprimer": "# Other."})
    assert fixture.render_prompt("$0").startswith("<|fim_prefix|># Other.\n")
    assert fixture.warnings == []


def test_long_preamble_is_truncated_at_a_line_with_one_warning(tmp_path):
    fixture = ProjectFixture(tmp_path, {".fimprimer": PREAMBLE * 10_000}, primer_tokens=30)
    assert (
        fixture.render_prompt("$0")
        == fixture.render_prompt("$0")
        == f"<|fim_prefix|>{PREAMBLE * 2}<|fim_suffix|><|fim_middle|>"
    )
    assert len(fixture.warnings) == 1 and "primer_tokens" in fixture.warnings[0]


@pytest.mark.parametrize("cause", ["link", "secrets", "decode"])
def test_excluded_or_unreadable_preamble_is_omitted_with_a_warning(tmp_path, cause):
    private_key = "canary\n-----BEGIN PRIVATE KEY-----\n" + "abc1" * 16
    write_files(tmp_path, {"outside": "canary", "project/app.py": ""})
    preamble_path = tmp_path / "project/.fimprimer"
    if cause == "link":
        preamble_path.symlink_to(tmp_path / "outside")
    else:
        preamble_path.write_text(private_key, "utf-16" if cause == "decode" else "utf-8")
    fixture = ProjectFixture(tmp_path / "project", {})
    assert "canary" not in fixture.render_prompt("$0")
    assert cause in fixture.warnings[0]


def test_generated_preamble_has_the_shared_code_and_overwrites_no_file(tmp_path, capsys):
    write_files(tmp_path, {".git/HEAD": ""} | {f"src/{name}": text for name, text in PROJECT_FILES.items()})
    assert main(["primer", str(tmp_path / "src")]) == 0
    assert (tmp_path / ".fimprimer").read_text() == "def audit(key, level):\n\naudit(order.id, level=INFO)\n"
    write_files(tmp_path, {".fimprimer": PREAMBLE})
    assert main(["primer", str(tmp_path)]) == 1
    assert "exists" in capsys.readouterr().err and (tmp_path / ".fimprimer").read_text() == PREAMBLE


def test_generated_preamble_contains_no_secret(tmp_path, capsys):
    shared_line = f"client = make_client(api_token='ghp_{'canary7f3q' * 4}')\n"
    ignored_files = {f"private/{n}.py": "plan = canary_plan(one, two)\n" for n in range(4)} | {".fimignore": "private"}
    write_files(tmp_path, {f"{n}.py": shared_line for n in range(4)} | ignored_files)
    assert main(["primer", str(tmp_path), "--print"]) == 0
    assert capsys.readouterr().out == "client = make_client(api_token='***')\n"


@pytest.mark.parametrize("tokens", [40, 200])
def test_generated_preamble_fits_its_token_budget(vocabulary, capsys, tokens):
    assert main(["primer", str(Path(fim_lsp.__file__).parent), "--print", "--tokens", str(tokens)]) == 0
    assert tokens / 2 < len(vocabulary.encode(capsys.readouterr().out)) <= tokens


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "Found nothing"), (["nowhere"], "not a directory"), (["--tokens", "0"], "1 or more")],
)
def test_primer_command_rejects_invalid_input(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["primer", *arguments]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / ".fimprimer").exists()
