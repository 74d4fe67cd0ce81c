from hypothesis import given
from hypothesis import strategies as st

from fim_lsp.document.edit_log import EditLog

LINES = st.lists(st.text("abc", max_size=2), max_size=12)


@given(initial_lines=LINES, data=st.data())
def test_reverting_any_sequence_of_replacements_restores_the_checkpoint(initial_lines, data):
    log = EditLog()
    lines = list(initial_lines)
    for _ in range(5):
        start, stop = sorted(data.draw(st.integers(0, len(lines))) for _ in range(2))
        new_lines = data.draw(LINES)
        log.record_replacement(lines, range(start, stop), len(new_lines))
        lines[start:stop] = new_lines
        assert log.revert_edits(lines) == initial_lines
