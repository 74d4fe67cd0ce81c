"""Model runners, one package for each compute library."""
