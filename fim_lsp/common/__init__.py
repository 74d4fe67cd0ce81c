"""Errors, text, paths and storage that every layer uses."""
