"""Inline completion: from the text around the cursor to an engine request, and from its output to an edit."""
