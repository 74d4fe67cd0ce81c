"""FIM templates, segment orders and token budgets."""
