"""Which files may reach a model, and the redaction of secrets in those that do."""
