import pytest

from fim_lsp.datasets.documentation_edits import sample_documentation_examples
from fim_lsp.evaluation.next_edit import suggest_by_find_and_replace
from fim_lsp.next_edit.edit_suggestion import EditSuggestion
from tests.datasets.sample_projects import create_rename_repository


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return create_rename_repository(tmp_path_factory.mktemp("history"))


def test_documentation_example_from_history_scores_suggestions_against_the_committed_revision(repository):
    example = sample_documentation_examples([repository], 1, seed=0, synthetic=False)[0]
    assert example.revision == {1: ":param size: In metres."}
    assert dict(example.score_suggestions([]))["all blocks exact"] is False
    assert all(value for _, value in example.score_suggestions(suggest_by_find_and_replace(example.case)))
    unrelated_edit = EditSuggestion(example.case.snapshot, {1: '    """Hm.'}, 1)
    assert ("up-to-date sentences left alone", False) in example.score_suggestions([unrelated_edit])


def test_synthetic_documentation_examples_include_removed_parameters_and_changed_defaults(repository):
    revision_prefixes = {
        str(example.revision)[:24]
        for seed in range(4)
        for example in sample_documentation_examples([repository], 100, seed, synthetic=True)
        if example.revision
    }
    assert {"{1: None}", "{2: None}", "{2: ':param height: Defa"} <= revision_prefixes
    assert len(revision_prefixes) > 3
