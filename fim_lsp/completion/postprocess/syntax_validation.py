"""Checks that a completion adds no syntax error to the document."""

from functools import cached_property

from fim_lsp.completion.cache import CompletionCandidate
from fim_lsp.completion.postprocess.replace_range import postprocess_completion
from fim_lsp.completion.window.prompt_window import PromptWindow
from fim_lsp.syntax.errors import find_error_rows
from fim_lsp.syntax.tree import SyntaxTree

# The parser may report an error up to this many rows below its cause.
MAX_ERROR_DISTANCE_ROWS = 20


class SyntaxValidator:
    """Validates completions at one cursor position.

    A document that is being edited often has errors elsewhere. A completion is therefore valid if it does not increase
    the error count and no error can be attributed to it.
    """

    def __init__(self, tree: SyntaxTree, window: PromptWindow, text_before: str, text_after: str) -> None:
        self._tree = tree
        self._window = window
        self._text_before = text_before
        self._text_after = text_after

    def is_syntax_valid(self, candidate: CompletionCandidate) -> bool:
        completion = postprocess_completion(self._window, candidate)
        if completion is None:
            return not self._existing_error_rows
        text_before, text_after = completion.apply_to_text(self._text_before, self._text_after)
        cursor_row = self._text_before.count("\n")
        added_row_count = completion.text.count("\n")
        completion_rows = range(cursor_row, cursor_row + added_row_count + 1)
        error_rows = find_error_rows(self._tree, text_before + text_after, completion_rows)
        if not error_rows:
            return True
        if len(error_rows) > len(self._existing_error_rows):
            return False

        # The row of the first non-whitespace character after the completion, numbered as before the insertion.
        next_code_row = cursor_row + text_after.count("\n", 0, len(text_after) - len(text_after.lstrip()))
        unrelated_error_rows = {row + added_row_count for row in self._existing_error_rows if row > next_code_row}
        last_affected_row = next_code_row + added_row_count + MAX_ERROR_DISTANCE_ROWS
        return not any(cursor_row <= row <= last_affected_row and row not in unrelated_error_rows for row in error_rows)

    @cached_property
    def _existing_error_rows(self) -> list[int]:
        cursor_row = self._text_before.count("\n")
        text = self._text_before + self._text_after
        return find_error_rows(self._tree, text, range(cursor_row, cursor_row + 1)) or []
