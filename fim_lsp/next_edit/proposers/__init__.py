"""Proposers of next-edit candidates."""
