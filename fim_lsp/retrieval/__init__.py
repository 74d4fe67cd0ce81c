"""Retrieval of prompt context from outside the window: similar code, signatures, recent edits and the preamble."""
