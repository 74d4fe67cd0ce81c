"""Stop rules, truncation and the replace range of a completion."""
