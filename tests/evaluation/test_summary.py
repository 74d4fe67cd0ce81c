from dataclasses import replace

from fim_lsp.evaluation.summary import Estimate, estimate_grouped_mean, estimate_mean, summarize_scores


def test_estimate_mean_uses_the_wilson_interval_for_booleans():
    assert estimate_mean([False] * 10) == Estimate(0, 0, 27.8, 10)


def test_estimate_mean_uses_the_normal_interval_for_floats():
    assert estimate_mean([0.25, 0.75] * 50) == Estimate(50, 45.1, 54.9, 100)


def test_summarize_scores_estimates_the_paired_difference():
    scores = [{"exact": index % 2 == 0} for index in range(100)]
    versus_scores = [{"exact": index % 4 == 0} for index in range(100)]
    assert summarize_scores(scores, versus_scores)["exact"]["difference"] == Estimate(25, 16.5, 33.5, 100)


def test_grouped_estimate_treats_a_group_of_equal_values_as_one_observation():
    values = [1.0] * 30 + [0.0] * 50
    groups = [[value] * 5 for value in values]
    assert estimate_grouped_mean(groups) == replace(estimate_mean(values), count=400)
