"""The real server with a fake engine that produces both ghost text and next edits, and the sources to edit."""

import sys

from fim_lsp.lsp.server import serve
from tests.fakes.ground_truth_engine import GroundTruthEngine
from tests.fakes.rewriting_engine import RewritingEngine
from tests.fakes.scripted_engine import READY_STATUS

CHAIN_SERVER_COMMAND = [sys.executable, "-m", "tests.editors.chain_server"]
# The fake engine accepts the deletion of `(radius):`, so only the edit history can prevent that suggestion.
REPLACEMENTS = {r"\bwidth\b": "size", r"area\(radius\):": "area"}
# The first three continue the lines of SOURCE at the positions where a jump or an accept leaves the cursor.
GHOST_TEXTS = [
    "    first = width + 1",
    "    first = size + 1",
    "    return size + 1",
    "def volume(size, length",
    "total = price * count",
    "print(len(plums))",
    "check(len(items), 3) or fail()",
    "def double(x):\n    return twice(x)",
]
SOURCE = "def area(width, height):\n    first = width\n\n    check(width, height)\n\n    return width\n"
CIRCLE_SOURCE = "def circle_area(radius):\n    return radius * radius\n\n"


class ChainEngine(GroundTruthEngine):
    def generate(self, request):
        if request.skip_prefix_cache_write:  # set only by next-edit requests
            return RewritingEngine(REPLACEMENTS).generate(request)
        return super().generate(request)


def start_engine(options, on_status):
    on_status(READY_STATUS)
    return ChainEngine(GHOST_TEXTS)


if __name__ == "__main__":
    serve({}, start_engine)
