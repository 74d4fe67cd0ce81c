"""Accuracy evaluation: repository infill, HumanEval-Infilling, the next-edit baseline, and confidence intervals."""
