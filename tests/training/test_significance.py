import pytest

from fim_lsp.models.lora import TrainingRecord
from fim_lsp.training.significance import assess_improvement


@pytest.mark.parametrize(
    ("loss_after", "win_count", "loss_count", "expected"),
    [
        (0.9, 5, 0, True),
        (0.9, 30, 17, True),
        (0.9, 4, 0, False),
        (0.9, 20, 17, False),
        (0.9, 0, 0, False),
        (1.1, 30, 0, False),
        (float("nan"), 30, 0, False),
    ],
)
def test_improvement_requires_a_lower_loss_and_a_significant_sign_test(loss_after, win_count, loss_count, expected):
    both_exact = [True, True]
    first_exact = [True, False]
    second_exact = [False, True]
    tie_count = 50
    new_matches = [both_exact] * win_count + [first_exact] * loss_count + [second_exact] * tie_count
    baseline_matches = [first_exact] * win_count + [both_exact] * loss_count + [first_exact] * tie_count
    record = TrainingRecord(1, "base", "", "", 1.0, loss_after, 0)
    is_improvement, _ = assess_improvement(record, new_matches, baseline_matches)
    assert is_improvement is expected
