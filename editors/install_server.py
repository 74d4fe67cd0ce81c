"""Installs the server into a virtual environment, without root: `python3 install_server.py DIRECTORY [SOURCE]`.

The editor plugins run this too. It needs only Python 3.8, because uv downloads a newer one if necessary.
An output line that starts with "? " is a prompt, answered on stdin with y or n. Other lines report progress.
Exit status: 0 installed or up to date, 1 failed, 2 declined.
"""

from __future__ import annotations

import argparse
import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import Request, urlopen

EXIT_FAILED = 1
EXIT_DECLINED = 2
UV_INDEX_URL = "https://pypi.org/simple/uv/"
UV_VERSION = "0.14.0"
PYTHON_REQUIREMENT = ">=3.11"
TORCH_REQUIREMENT = "torch<3"
# Download sizes of the dependencies (including torch) and of the default model, and total disk usage.
CPU_DOWNLOAD_GB = 0.3
CUDA_DOWNLOAD_GB = 3.0
SMALL_MODEL_GB = 0.7
LARGE_MODEL_GB = 3.1
CPU_DISK_GB = 2.5
CUDA_DISK_GB = 9
IS_WINDOWS = sys.platform == "win32"


class InstallError(Exception):
    """An installation step failed. The message is shown to the user."""


def main() -> None:
    parser = argparse.ArgumentParser(description="Install the fim-lsp server into a dedicated virtual environment.")
    parser.add_argument("venv_directory", type=Path)
    parser.add_argument("source", type=Path, nargs="?", default=Path(__file__).parent.parent, help="wheel or checkout")
    options = parser.parse_args()
    try:
        install_server(options.venv_directory.absolute(), options.source.resolve())
    except (InstallError, OSError) as error:
        print_line(f"The install failed: {error}")
        sys.exit(EXIT_FAILED)


def install_server(venv_directory: Path, source: Path) -> None:
    bin_directory = venv_directory / ("Scripts" if IS_WINDOWS else "bin")
    suffix = ".exe" if IS_WINDOWS else ""
    python = bin_directory / f"python{suffix}"
    server = bin_directory / f"fim-lsp{suffix}"
    stamp_file = venv_directory / "installed"
    # A checkout is an editable install, so only its path and its requirements can become stale.
    fingerprint = source.read_bytes() if source.is_file() else bytes(source) + (source / "pyproject.toml").read_bytes()
    # constraints.txt is in a checkout or beside a wheel. Without it, only the wheel's version ranges apply.
    constraints = (source.parent if source.is_file() else source) / "constraints.txt"
    if constraints.exists():
        fingerprint += constraints.read_bytes()
    digest = hashlib.sha256(fingerprint).hexdigest()
    is_upgrade = stamp_file.exists() and python.exists() and server.exists()
    if is_upgrade and stamp_file.read_text() == digest:
        return

    has_gpu = shutil.which("nvidia-smi") is not None
    torch_override = os.environ.get("FIM_LSP_TORCH")
    if not is_upgrade:
        download_gb = CUDA_DOWNLOAD_GB if has_gpu else CPU_DOWNLOAD_GB
        model_size = f"up to {LARGE_MODEL_GB} GB" if has_gpu else f"{SMALL_MODEL_GB} GB"
        disk_gb = CUDA_DISK_GB if has_gpu else CPU_DISK_GB
        confirm_or_exit(
            f"Install the fim-lsp server in {venv_directory}? It downloads about {download_gb} GB, "
            f"and then a model of {model_size}. In all it takes about {disk_gb} GB of disk."
        )
    venv_directory.mkdir(parents=True, exist_ok=True)
    uv = UvRunner(venv_directory)
    if not python.exists():
        print_line("Making a Python environment")
        uv.run("venv", "--allow-existing", "--no-project", "--python", PYTHON_REQUIREMENT, str(venv_directory))
    pip_install = ("pip", "install", "--python", str(python))
    if not is_upgrade:
        print_line("Installing torch")
        install_torch(uv, pip_install, torch_override, has_gpu)
    print_line("Upgrading fim-lsp" if is_upgrade else "Installing fim-lsp")
    package_arguments = [str(source)] if source.is_file() else ["--editable", str(source)]
    if constraints.exists():
        # Pass a relative path, because uv splits this option's value at spaces.
        shutil.copyfile(constraints, venv_directory / constraints.name)
        package_arguments += ["--constraints", constraints.name]
    uv.run(*pip_install, "--compile-bytecode", "--reinstall-package", "fim-lsp", *package_arguments)
    stamp_file.write_text(digest)
    print_line(f"Installed {server}")


def install_torch(uv: UvRunner, pip_install: tuple[str, ...], torch_override: str | None, has_gpu: bool) -> None:
    """Prefers PyTorch's index: PyPI's build is CPU-only on Windows, and includes CUDA on Linux even without a GPU."""
    if torch_override or sys.platform == "darwin":
        uv.run(*pip_install, torch_override or TORCH_REQUIREMENT)
        return
    try:
        uv.run(*pip_install, "--torch-backend", "auto" if has_gpu else "cpu", TORCH_REQUIREMENT)
    except InstallError as error:
        print_line(str(error))
        drawback = "It uses only the CPU." if IS_WINDOWS else f"It is about {CUDA_DOWNLOAD_GB} GB."
        confirm_or_exit(f"Cannot install torch from PyTorch's index. Use PyPI's build instead? {drawback}")
        uv.run(*pip_install, TORCH_REQUIREMENT)


class UvRunner:
    def __init__(self, venv_directory: Path) -> None:
        self._venv_directory = venv_directory
        local_executable = venv_directory / ("uv.exe" if IS_WINDOWS else "uv")
        self._executable = shutil.which("uv") or str(
            local_executable if local_executable.exists() else download_uv(local_executable)
        )

    def run(self, *arguments: str) -> None:
        # Set cwd to the environment, so that a project's uv.toml cannot select the package index.
        process = subprocess.Popen(
            [self._executable, *arguments],
            cwd=self._venv_directory,
            env={**os.environ, "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        assert process.stdout
        lines = []
        for line in filter(None, map(str.strip, process.stdout)):
            lines.append(line)
            if line.startswith("Downloading"):
                print_line(line)
            elif line.startswith("Prepared"):
                print_line("Unpacking and compiling")
        if process.wait():
            raise InstallError(" ".join(lines[-4:]))


def download_uv(target: Path) -> Path:
    """Extracts uv from its wheel to `target`. Uses zipfile, because many systems have Python without pip."""
    print_line("Downloading uv")
    is_arm = platform.machine().lower() in ("arm64", "aarch64")
    system, architecture = {
        "win32": ("win", "arm64" if is_arm else "amd64"),
        "darwin": ("macosx", "arm64" if is_arm else "x86_64"),
    }.get(sys.platform, ("manylinux", "aarch64" if is_arm else "x86_64"))
    files = json.loads(fetch_url(UV_INDEX_URL, "application/vnd.pypi.simple.v1+json"))["files"]
    pattern = f"uv-{UV_VERSION}-*-{system}*{architecture}.whl"
    wheel = next((file for file in files if fnmatch(file["filename"], pattern)), None)
    if wheel is None:
        raise InstallError(f"the index has no uv {UV_VERSION} for this machine. Install uv yourself.")
    content = fetch_url(urljoin(UV_INDEX_URL, wheel["url"]), "*/*")
    if hashlib.sha256(content).hexdigest() != wheel["hashes"]["sha256"]:
        raise InstallError("the SHA-256 digest of the downloaded uv wheel does not match the index.")
    archive = zipfile.ZipFile(io.BytesIO(content))
    member_name = next(name for name in archive.namelist() if name.endswith(f"/scripts/{target.name}"))
    partial_file = target.with_suffix(".part")
    partial_file.write_bytes(archive.read(member_name))
    partial_file.chmod(0o755)
    return partial_file.replace(target)


def fetch_url(url: str, content_type: str) -> bytes:
    try:
        with urlopen(Request(url, headers={"Accept": content_type}), timeout=60) as response:
            return response.read()
    except OSError as error:
        raise InstallError(f"cannot download uv ({error}). Check your connection, or install uv yourself.") from error


def confirm_or_exit(question: str) -> None:
    """Prompts with `question`, and exits with EXIT_DECLINED unless the answer starts with "y"."""
    hint = " [y/n]" if sys.stdin.isatty() else ""
    print_line(f"? {question}{hint}")
    if not sys.stdin.readline().lower().startswith("y"):
        sys.exit(EXIT_DECLINED)


def print_line(line: str) -> None:
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.flush()


if __name__ == "__main__":
    main()
