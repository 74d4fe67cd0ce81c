"""install_server.py, with a fake uv that records its arguments."""

import subprocess
import sys
from pathlib import Path

import pytest

INSTALLER_PATH = Path(__file__).parents[2] / "editors/install_server.py"
FAKE_UV_SCRIPT = f"""#!{sys.executable}
import os, pathlib, sys
print(*sys.argv[1:], file=open(os.environ["CALLS"], "a"))
if os.environ.get("FAILING_ARGUMENT", "?") in sys.argv:
    sys.exit("error: the index is unreachable")
pathlib.Path("bin").mkdir(exist_ok=True)
pathlib.Path("bin/python" if sys.argv[1] == "venv" else "bin/fim-lsp").touch()
"""


@pytest.fixture
def run_installer(tmp_path):
    def run(answers="", **environment):
        calls = tmp_path / "calls"
        calls.write_text("")
        result = subprocess.run(
            [sys.executable, INSTALLER_PATH, tmp_path / "server", tmp_path / "fim_lsp.whl"],
            env={"PATH": str(tmp_path), "CALLS": str(calls), **environment},
            input=answers,
            capture_output=True,
            text=True,
        )
        return result.returncode, result.stdout, calls.read_text()

    (tmp_path / "uv").write_text(FAKE_UV_SCRIPT)
    (tmp_path / "uv").chmod(0o755)
    (tmp_path / "fim_lsp.whl").write_text("one")
    return run


def test_declined_install_changes_nothing(run_installer, tmp_path):
    exit_code, output, calls = run_installer("n\n")
    assert (exit_code, calls) == (2, "") and not (tmp_path / "server").exists()
    assert output.startswith("? ") and "0.3 GB" in output


@pytest.mark.parametrize(("has_gpu", "backend", "size"), [(False, "cpu", "0.3 GB"), (True, "auto", "3.0 GB")])
def test_torch_backend_matches_gpu_availability(run_installer, tmp_path, has_gpu, backend, size):
    if has_gpu:
        (tmp_path / "nvidia-smi").touch(0o755)
    exit_code, output, calls = run_installer("y\n")
    assert exit_code == 0 and size in output and f"--torch-backend {backend} torch" in calls


def test_current_install_is_silent_and_upgrade_needs_no_confirmation(run_installer, tmp_path):
    run_installer("y\n")
    assert run_installer() == (0, "", "")
    (tmp_path / "fim_lsp.whl").write_text("two")
    exit_code, output, calls = run_installer()
    assert exit_code == 0 and "? " not in output
    assert "fim_lsp.whl" in calls and "torch" not in calls.replace(str(tmp_path), "")


@pytest.mark.parametrize(("answer", "exit_code"), [("y", 0), ("n", 2)])
def test_fallback_to_pypi_torch_needs_second_confirmation(run_installer, answer, exit_code):
    actual_exit_code, output, _ = run_installer(f"y\n{answer}\n", FAILING_ARGUMENT="--torch-backend")
    assert actual_exit_code == exit_code and "PyPI's build instead? It is about 3.0 GB" in output


def test_failed_install_reports_cause_and_can_be_retried(run_installer):
    exit_code, output, _ = run_installer("y\n", FAILING_ARGUMENT="--reinstall-package")
    assert exit_code == 1 and output.endswith("The install failed: error: the index is unreachable\n")
    assert "fim_lsp.whl" in run_installer("y\n")[2]


def test_constraints_beside_the_wheel_are_applied(run_installer, tmp_path):
    (tmp_path / "constraints.txt").write_text("numpy==2.4.6\n")
    exit_code, _, calls = run_installer("y\n")
    assert exit_code == 0 and "--constraints constraints.txt" in calls
    assert (tmp_path / "server/constraints.txt").read_text() == "numpy==2.4.6\n"
