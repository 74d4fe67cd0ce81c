"""The completions that the editor shows, as the text that they would give the document."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ShownCompletions:
    row: int
    # For each alternative, the text from the start of `row` to the end of the completion.
    texts: list[str]

    def get_texts_from_row(self, row: int) -> list[str]:
        """Return `texts` without the lines above `row`, or an empty list if `row` is above the completions."""
        if row < self.row:
            return []
        return ["\n".join(text.split("\n")[row - self.row :]) for text in self.texts]
