import pytest

from fim_lsp.datasets.next_edit_cases import sample_next_edit_cases
from fim_lsp.evaluation.next_edit import suggest_by_find_and_replace
from fim_lsp.next_edit.edit_suggestion import EditSuggestion
from tests.datasets.sample_projects import create_rename_repository


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    repository = create_rename_repository(tmp_path_factory.mktemp("history"))
    return sample_next_edit_cases([repository], 100, seed=0)


def test_next_edit_case_applies_only_the_first_hunk_of_a_commit(cases):
    assert len(cases) == 12
    assert cases[0].kind == "renames"
    assert cases[0].snapshot.text.count("size") == 1


def test_edit_suggestion_is_correct_only_if_it_equals_a_later_hunk(cases):
    case = cases[0]
    correct, _, wrong_row = suggest_by_find_and_replace(case)
    wrong_text = EditSuggestion(case.snapshot, {3: "x"}, 1)
    assert case.score_suggestion(correct) == {"offered": True, "right": True, "precision": True, "part of a hunk": True}
    assert not case.score_suggestion(wrong_row)["right"]
    assert not case.score_suggestion(wrong_text)["right"]
