"""Plain-text tables for terminal output."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]], *, left_aligned_column_count: int) -> str:
    """Align the first `left_aligned_column_count` columns of `rows` to the left, and the others to the right."""
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.ljust(column_widths[index]) if index < left_aligned_column_count else cell.rjust(column_widths[index])
            for index, cell in enumerate(row)
        ]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
