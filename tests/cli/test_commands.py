import ast
import json
import re

import pytest
from msgspec.structs import replace

from fim_lsp.cli import complete, demo, doctor
from fim_lsp.cli.main import main
from tests.fakes.scripted_engine import READY_STATUS

SOURCE = "import math\n\ndef diagonal(w, h):\n    return math.hypot()\n"


def test_complete_prints_the_text_range_and_prompt_as_json(granite, tmp_path, capsys):
    path = tmp_path / "naïve: area.py"
    path.write_text(SOURCE)
    assert main(["complete", f"{path}:4:23", "--json", "--show-prompt", "--device", "cpu"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["text"] == "w, h)"
    assert (result["line"], result["start_column"], result["end_column"]) == (4, 23, 24)
    assert result["prompt"].endswith("<|fim_middle|>" + SOURCE.removesuffix(")\n"))


def test_complete_normalizes_crlf_and_removes_the_bom(tmp_path):
    (tmp_path / "a.py").write_bytes(("\ufeff" + SOURCE.replace("\n", "\r\n")).encode())
    assert complete.split_file_at_position(str(tmp_path / "a.py"), 1, 7) == ("import", SOURCE.removeprefix("import"))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["complete", "a.py"], "is not PATH:LINE:COLUMN"),
        (["complete", "absent.py:1:1"], "Cannot read absent.py: No such file"),
        (["complete", "a.py:9:1"], "has lines 1 to 5, not 9"),
        (["complete", "a.py:1:0"], "has columns 1 to 12, not 0"),
        (["complete", "latin.py:1:1"], "is not UTF-8"),
        (["complete", ".env:1:1", "--show-prompt"], "may hold secrets"),
        (["complete", "a.py:1:1", "--threads", "-1"], "Bad setting `threads` in flags"),
        (["complete", "a.py:1:1", "--model", "./nowhere"], "no such directory"),
        (["complete", "a.py:1:1", "--model", "a/b/c"], "must start with /"),
        (["bench", "nowhere"], "is not a directory"),
        (["bench", "."], "too few places"),
    ],
)
def test_invalid_input_is_reported_with_its_cause(tmp_path, monkeypatch, capsys, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text(SOURCE)
    (tmp_path / ".env").write_text("A=1")
    (tmp_path / "latin.py").write_bytes(b"caf\xe9 = 1")
    assert main(arguments) == 1
    captured = capsys.readouterr()
    assert expected_message in captured.err
    assert captured.out == ""


def test_doctor_passes_every_check_with_the_default_model(granite, capsys):
    assert main(["doctor", "--device", "cpu"]) == 0
    subjects = re.findall(r"(?m)^ok +(\S+)", capsys.readouterr().out)
    assert subjects == ["settings", "grammars", "model", "prompt", "device", "self-test"]


def test_doctor_self_test_fails_for_a_model_with_random_weights(tiny_model, capsys):
    assert main(["doctor", "--model", str(tiny_model)]) == 1
    assert "FAIL self-test" in capsys.readouterr().out


def test_doctor_reports_a_gpu_that_torch_does_not_use(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert doctor.get_unused_gpu_advice(READY_STATUS) is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA GeForce RTX 4070 (UUID: GPU-1)'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert re.search("RTX 4070 is unused.*CPU build.*driver", doctor.get_unused_gpu_advice(READY_STATUS))
    assert doctor.get_unused_gpu_advice(replace(READY_STATUS, device="cuda")) is None


def test_demo_examples_reconstruct_their_sample_files_without_mask_tags():
    texts_by_path = {}
    for example in demo.load_demo_examples():
        text = example.prefix + example.middle + example.suffix
        assert "mask" not in text
        assert texts_by_path.setdefault(example.path, text) == text
    ast.parse(texts_by_path["orders.py"])


def test_demo_prints_a_completion_for_every_example(granite, capsys):
    assert main(["demo", "--device", "cpu"]) == 0
    sections = capsys.readouterr().out.split("\n== ")[1:]
    assert len(sections) == len(demo.load_demo_examples()) == 5
    assert all(re.search(r"\[\[\s*[^\]\s].*\]\].* \d+ ms", section, re.DOTALL) for section in sections)
