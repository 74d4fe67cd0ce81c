"""Data for training, evaluation and benchmarks: source corpora, git history, and infill and edit examples."""
