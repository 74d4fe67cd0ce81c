"""Reconstructs Neovim's screen from `redraw` UI events, for the Neovim latency and screenshot scripts."""


class ScreenGrid:
    def __init__(self, nvim):
        self._nvim = nvim
        self.cells = []
        self.styles = {0: {}}
        self.colors = (0, 0)
        self.cursor = (0, 0)

    def get_row_text(self, index):
        return "".join(text for text, _ in self.cells[index]).rstrip()

    def process_redraws_until(self, condition):
        """Returns at the first flushed frame for which `condition()` is true."""
        while True:
            _, name, batches = self._nvim.next_message()
            if name != "redraw":
                continue
            for event, *calls in batches:
                for arguments in calls:
                    self._apply_event(event, arguments)
            if batches[-1][0] == "flush" and self.cells and condition():
                return

    def _apply_event(self, event, arguments):
        match event, arguments:
            case "grid_resize", [_, width, height]:
                self.cells = [[(" ", 0)] * width for _ in range(height)]
            case "grid_clear", _:
                self.cells = [[(" ", 0)] * len(row) for row in self.cells]
            case "grid_line", [_, row, column, cells, *_]:
                style = 0
                for text, *optional_fields in cells:
                    style = optional_fields[0] if optional_fields else style
                    repeat_count = optional_fields[1] if len(optional_fields) > 1 else 1
                    self.cells[row][column : column + repeat_count] = [(text, style)] * repeat_count
                    column += repeat_count
            case "grid_scroll", [_, top, bottom, left, right, rows, _]:
                previous_cells = [row[left:right] for row in self.cells]
                for row in range(max(top, top - rows), min(bottom, bottom - rows)):
                    self.cells[row][left:right] = previous_cells[row + rows]
            case "grid_cursor_goto", [_, row, column]:
                self.cursor = row, column
            case "hl_attr_define", [style, attributes, *_]:
                self.styles[style] = attributes
            case "default_colors_set", [foreground, background, *_]:
                self.colors = foreground, background
