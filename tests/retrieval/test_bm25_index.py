import pytest

from fim_lsp.retrieval import bm25_index
from fim_lsp.retrieval.bm25_index import Bm25Index
from fim_lsp.retrieval.project import ProjectRegistry
from tests.support.projects import write_files


@pytest.fixture(autouse=True)
def disable_scan_interval(monkeypatch):
    monkeypatch.setattr(bm25_index, "MIN_SCAN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(bm25_index, "SCAN_INTERVAL_FACTOR", 0)


def scan_and_search(index, name):
    index.wait_for_scan()
    return sorted(
        (path.rpartition("/")[2], rows.start) for path, rows in index.search_chunks({name: 1}, "", "python", 9)
    )


def test_index_tracks_file_changes_and_rereads_only_changed_files(tmp_path, monkeypatch):
    write_files(tmp_path, {"a.py": "heron = 1", "b.py": "heron = 2", "c.py": "\n" * 50 + "größe = heron"})
    index = Bm25Index(tmp_path, print)
    assert scan_and_search(index, "heron") == [("a.py", 0), ("b.py", 0), ("c.py", 48)]
    read_paths = []
    read_source = bm25_index.read_source
    monkeypatch.setattr(bm25_index, "read_source", lambda path: read_paths.append(path) or read_source(path))
    write_files(tmp_path, {"a.py": "badger = 1", "d.py": "heron = 4"})
    (tmp_path / "b.py").unlink()
    assert scan_and_search(index, "heron") == [("c.py", 48), ("d.py", 0)]
    assert (scan_and_search(index, "badger"), scan_and_search(index, "größe")) == ([("a.py", 0)], [("c.py", 48)])
    assert read_paths == [str(tmp_path / "a.py"), str(tmp_path / "d.py")]


def test_index_stops_at_the_file_limit_and_warns_once(tmp_path, monkeypatch):
    monkeypatch.setattr(bm25_index, "MAX_INDEXED_FILES", 2)
    write_files(tmp_path, {f"{n}.py": "heron = 1" for n in range(5)})
    warnings = []
    index = Bm25Index(tmp_path, warnings.append)
    assert len(scan_and_search(index, "heron")) == len(scan_and_search(index, "heron")) == 2
    assert len(warnings) == 1 and "more than 2 source files" in warnings[0]


def test_non_utf8_file_is_reported_and_indexing_continues(tmp_path):
    (tmp_path / "a.py").write_bytes(b"heron = '\xff'")
    (tmp_path / "b\udcff.py").write_bytes(b"badger = 1")
    (tmp_path / "d.py").write_text("otter = 1", "utf-16")
    write_files(tmp_path, {"0.py": "sign = '\ufffd'", "c.py": "heron = 2"})
    warnings = []
    assert scan_and_search(Bm25Index(tmp_path, warnings.append), "heron") == [("a.py", 0), ("c.py", 0)]
    assert len(warnings) == 1 and warnings[0].startswith(f"{tmp_path / 'a.py'} is not UTF-8")


def test_project_root_is_the_nearest_repository_or_workspace_folder_but_never_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files(tmp_path, {".git/HEAD": "", "work/repo/.git/HEAD": ""})
    projects = ProjectRegistry(lambda: [str(tmp_path), str(tmp_path / "work")])
    roots = [
        projects.get_project(str(tmp_path / name)).root for name in ("work/repo/src/a.py", "work/a.py", "notes/a.py")
    ]
    assert roots == [tmp_path / "work/repo", tmp_path / "work", None]
    assert projects.get_project("Untitled-1").root is None


def test_referenced_project_is_reused_after_lru_eviction(tmp_path):
    projects = ProjectRegistry(lambda: [str(tmp_path / str(n)) for n in range(20)])
    first, *_ = (projects.get_project(str(tmp_path / f"{n}/a.py")) for n in range(20))
    assert projects.get_project(str(tmp_path / "0/b.py")) is first
