import json
import os
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]


def test_wheel_contains_every_package_file_and_completes_code_outside_the_checkout(granite, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    site_directory = tmp_path / "site"
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY_ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site_directory, *tmp_path.glob("*.whl")], check=True)
    package_paths = [
        path.relative_to(REPOSITORY_ROOT)
        for path in (REPOSITORY_ROOT / "fim_lsp").rglob("*.*")
        if "__pycache__" not in path.parts
    ]
    assert [path for path in package_paths if not (site_directory / path).exists()] == []

    (tmp_path / "área.py").write_text("import math\n\ndef diagonal(w, h):\n    return math.hypot()\n")
    command = [site_directory / "bin/fim-lsp", "complete", "área.py:4:23", "--json", "--device", "cpu"]
    environment = os.environ | {"PYTHONPATH": str(site_directory)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert json.loads(result.stdout)["text"].startswith("w, h)")
