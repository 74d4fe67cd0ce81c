import pytest

from fim_lsp.evaluation.trial import InfillExample, score_automatic_completion


@pytest.mark.parametrize(
    ("inserted_text", "expected_scores"),
    [
        ("", {"shown": False, "blocks shown": False}),
        ("a =", {"shown": True, "blocks shown": False, "right": True}),
        ("a = 1\nc", {"shown": True, "blocks shown": True, "right": False, "blocks right": False}),
    ],
)
def test_automatic_completion_is_correct_if_it_is_a_prefix_of_the_masked_text(inserted_text, expected_scores):
    example = InfillExample("block", "a.py", "", "a = 1\nb = 2", "\n")
    assert score_automatic_completion(example, inserted_text + "\n") == expected_scores
