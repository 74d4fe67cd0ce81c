"""Temporary copies of workspaces, in which a replay can also remove the sampled lines from the files on disk."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fim_lsp.datasets.replay_samples import ReplaySample
from fim_lsp.retrieval.preamble import PREAMBLE_FILE_NAME, read_full_preamble
from fim_lsp.retrieval.source_files import iterate_source_files, read_source


@contextmanager
def copy_workspaces(directories: list[Path]) -> Iterator[list[Path]]:
    """Yield a temporary copy of each of `directories`, with only the files that a model may read."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        copies = []
        for index, directory in enumerate(map(Path.resolve, directories)):
            destination = Path(temporary_directory, str(index), directory.name).resolve()
            destination.mkdir(parents=True)
            for path, _ in iterate_source_files(directory):
                _write_file(destination / Path(path).relative_to(directory), read_source(path))
            if preamble := read_full_preamble(directory):
                _write_file(destination / PREAMBLE_FILE_NAME, preamble)
            copies.append(destination)
        yield copies


@contextmanager
def remove_sample_lines(sample: ReplaySample) -> Iterator[None]:
    """Remove `sample.lines` from the file at `sample.path`, and restore them when the block exits normally."""
    original_text = read_source(sample.path)
    _write_file(Path(sample.path), sample.text_above + sample.text_below)
    yield
    _write_file(Path(sample.path), original_text)


def _write_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
