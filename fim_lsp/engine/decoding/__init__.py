"""Greedy decoding, token healing, stop strings, next-character prediction and scoring."""
