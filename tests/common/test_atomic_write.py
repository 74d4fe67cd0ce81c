import pytest

from fim_lsp.common.atomic_write import atomic_path, write_atomically
from fim_lsp.common.errors import UserError


def test_failed_write_keeps_the_old_content_and_leaves_no_temporary_file(tmp_path):
    path = tmp_path / "output"
    write_atomically(path, b"old")
    with pytest.raises(UserError, match="output: disk full"), atomic_path(path) as temporary_path:
        temporary_path.write_bytes(b"partial")
        raise OSError("disk full")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_fixed_temporary_directory_discards_the_files_of_a_killed_writer(tmp_path):
    path = tmp_path / "output"
    (tmp_path / "output.new/output/stale").mkdir(parents=True)
    with atomic_path(path, tmp_path / "output.new") as temporary_path:
        (temporary_path / "current").mkdir(parents=True)
    assert sorted(tmp_path.rglob("*")) == [path, path / "current"]
