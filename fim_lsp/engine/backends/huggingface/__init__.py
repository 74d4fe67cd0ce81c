"""Backends that run a model through transformers."""
