"""Atomic writes: a full disk or a killed process leaves the old file intact."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fim_lsp.common.errors import UserError


@contextmanager
def atomic_path(path: Path, temporary_directory: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path for a new file or directory, and rename it to `path` if the block raises nothing.

    A caller that holds a lock may pass a fixed `temporary_directory`, so that a killed writer's files are removed.
    """
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if temporary_directory:
            shutil.rmtree(temporary_directory, ignore_errors=True)
            temporary_directory.mkdir(mode=0o700)
        else:
            temporary_directory = Path(tempfile.mkdtemp(prefix=".draft-", dir=path.parent))
        try:
            yield temporary_directory / path.name
            (temporary_directory / path.name).replace(path)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
    except FileExistsError as error:
        raise UserError(f"Cannot write {path}: {error.filename} is not a directory.") from error
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content)
