"""The model's untruncated output, with its strings and comments located in the context of the window."""

from dataclasses import dataclass, replace
from functools import cached_property
from os.path import commonprefix

from fim_lsp.completion.window.prompt_window import PromptWindow
from fim_lsp.syntax.literals import Literal, find_literals, mask_literals


@dataclass(frozen=True)
class RawCompletion:
    window: PromptWindow
    # Starts at the beginning of the cursor's line. All offsets are relative to this text.
    text: str

    @cached_property
    def cursor_offset(self) -> int:
        """The offset at which new text starts: the cursor's column, unless the model changed the indentation."""
        return len(commonprefix([self.window.line_prefix, self.text]))

    @cached_property
    def literals(self) -> list[Literal]:
        """The strings and comments in `text`. One that was opened on an earlier line has `start` -1."""
        delimiter = self.window.open_literal_delimiter
        return [
            replace(literal, start=max(-1, literal.start - len(delimiter)), end=literal.end - len(delimiter))
            for literal in find_literals(delimiter + self.text, self.window.language)
        ]

    @cached_property
    def masked_text(self) -> str:
        """`text` with its strings and comments masked."""
        return mask_literals(self.text, self.literals)

    def find_enclosing_literal(self, offset: int) -> Literal | None:
        for literal in self.literals:
            # An unclosed literal also contains the offset at its end.
            exclusive_end = literal.end if literal.is_closed else literal.end + 1
            if literal.start < offset < exclusive_end:
                return literal
        return None
