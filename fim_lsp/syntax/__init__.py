"""Language definitions and syntax analysis: trees, literals, scopes, imports and statement boundaries."""
