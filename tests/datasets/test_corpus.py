import pytest

from fim_lsp.datasets.corpus import Corpus
from tests.datasets.sample_projects import MULTIBYTE_SOURCE
from tests.support.projects import write_files


def test_corpus_excludes_and_reports_duplicate_minified_and_non_utf8_files(tmp_path):
    files = {
        "a.py": MULTIBYTE_SOURCE,
        "near.py": MULTIBYTE_SOURCE.replace("    ", "\t") + "extra = 1\n",
        "min.js": "a=1;" * 300,
        "other.py": "replacement = '\ufffd'\n",
    }
    write_files(tmp_path, files)
    (tmp_path / "latin.py").write_bytes("name = 'é'\n".encode("latin-1") + "# \ufffd".encode())
    (tmp_path / "wide.py").write_text("wide = 1", "utf-16-le")
    corpus = Corpus.from_directories([tmp_path], 0)
    assert len(corpus.files) == 2
    assert str(tmp_path / "other.py") in corpus.files
    assert f"not in UTF-8: {tmp_path / 'latin.py'}" in str(corpus)
    assert "as a duplicate" in str(corpus)
    assert f"with null bytes: {tmp_path / 'wide.py'}" in str(corpus)


def test_held_out_split_is_by_file_and_stable_when_a_file_is_added(tmp_path):
    write_files(tmp_path, {f"{index}.py": f"value_number_{index} = {index}\n" for index in range(49)})
    training_paths, held_out_paths = Corpus.from_directories([tmp_path], 0).split_held_out()
    assert (len(training_paths), len(held_out_paths)) == (39, 10)
    assert set(training_paths).isdisjoint(held_out_paths)

    write_files(tmp_path, {"new.py": "something_new = 1\n"})
    _, new_held_out_paths = Corpus.from_directories([tmp_path], 0).split_held_out()
    assert len(set(held_out_paths) & set(new_held_out_paths)) >= 9


@pytest.mark.parametrize("seed", range(6))
def test_file_contained_in_a_training_file_is_not_held_out(tmp_path, seed):
    files = {"part.py": MULTIBYTE_SOURCE[:600], "whole.py": MULTIBYTE_SOURCE, "other.py": "something_else = 1\n"}
    write_files(tmp_path, files)
    training_paths, held_out_paths = Corpus.from_directories([tmp_path], seed).split_held_out()
    assert not (str(tmp_path / "part.py") in held_out_paths and str(tmp_path / "whole.py") in training_paths)
