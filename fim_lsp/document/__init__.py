"""Open documents: their text, positions, syntax tree, exclusion policy and edit history."""
