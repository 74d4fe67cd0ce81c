"""Time the requests that the engine can batch: the prefetch after a request, and the alternatives of an invoked one.

    python scripts/time_branches.py PROJECT...

The script uses only LSP over stdio, and starts the fim_lsp of the current directory. To measure another commit, run
this file from a checkout of that commit. The projects are not modified.

The server has no invoked request without alternatives. Its closest equivalent is an automatic request for one line with
`min_probability` 0, so the comparison includes only holes at which both requests return the same first completion.
The ratio is an upper bound, since an invoked request may generate further lines before it selects that completion.
Each kind of request has its own server and daemon, so that none reuses another's cached predictions.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import psutil
from record_suggestions import (
    LANGUAGE_IDS,
    SETTINGS,
    Hole,
    JsonObject,
    Location,
    LspClient,
    RecordingError,
    select_locations,
    start_server,
)

INVOKED_TRIGGER_KIND = 1
AUTOMATIC_TRIGGER_KIND = 2
# At this distance from the first hole, the prefetch retrieves new context and prefills the whole prompt.
CONTEXT_REFRESH_LINE_COUNT = 4
IDLE_POLL_SECONDS = 0.1
IDLE_TIMEOUT_SECONDS = 120


class Measurement(NamedTuple):
    texts: list[str]
    latency_ms: float
    # The engine's CPU time from the response until the engine is idle.
    prefetch_cpu_ms: float


def select_nearby_holes(location: Location) -> list[Hole]:
    return [hole for hole in location.holes if hole.line - location.holes[0].line < CONTEXT_REFRESH_LINE_COUNT]


def select_mid_line_holes(location: Location) -> list[Hole]:
    """Omit holes on a blank line, where an invoked request generates several statements even without alternatives."""
    return [hole for hole in location.holes if location.lines[hole.line][: hole.character].strip()]


def find_engine_process(directory: Path) -> psutil.Process:
    """Return the daemon of the server that was started in `directory`."""
    for path in directory.glob("XDG_RUNTIME_DIR/fim-lsp*/*.json"):
        return psutil.Process(json.loads(path.read_text("utf-8"))["pid"])
    raise RecordingError(f"The daemon wrote no discovery file under {directory}.")


def get_cpu_ms(process: psutil.Process) -> float:
    cpu_times = process.cpu_times()
    return (cpu_times.user + cpu_times.system) * 1000


def measure_cpu_until_idle(process: psutil.Process) -> float:
    """Return the CPU milliseconds that `process` uses until it uses none for IDLE_POLL_SECONDS."""
    deadline = time.monotonic() + IDLE_TIMEOUT_SECONDS
    start_cpu_ms = get_cpu_ms(process)
    while time.monotonic() < deadline:
        cpu_ms = get_cpu_ms(process)
        time.sleep(IDLE_POLL_SECONDS)
        if get_cpu_ms(process) == cpu_ms:
            return cpu_ms - start_cpu_ms
    raise RecordingError(f"The engine was still busy after {IDLE_TIMEOUT_SECONDS} s.")


def measure_location(
    client: LspClient, engine: psutil.Process, location: Location, holes: list[Hole], trigger_kind: int
) -> Iterator[Measurement]:
    """Yield a measurement for each of `holes` but the first, which only prefills the prompt."""
    path = location.project / location.relative_path
    document = {"uri": path.as_uri()}
    contents = {"languageId": LANGUAGE_IDS[path.suffix], "version": 0, "text": location.build_text(None)}
    client.send_notification("textDocument/didOpen", {"textDocument": document | contents})
    for index, hole in enumerate(holes):
        change = {"text": location.build_text(hole)}
        client.send_notification(
            "textDocument/didChange", {"textDocument": {**document, "version": index + 1}, "contentChanges": [change]}
        )
        params = {
            "textDocument": document,
            "position": {"line": hole.line, "character": hole.character},
            "context": {"triggerKind": trigger_kind if index else AUTOMATIC_TRIGGER_KIND},
        }
        start_time = time.perf_counter()
        items = client.send_request("textDocument/inlineCompletion", params)["items"]
        latency_ms = (time.perf_counter() - start_time) * 1000
        prefetch_cpu_ms = measure_cpu_until_idle(engine)
        if index:
            yield Measurement([item["insertText"] for item in items], latency_ms, prefetch_cpu_ms)
    client.send_notification("textDocument/didClose", {"textDocument": document})


def measure_requests(
    locations: list[Location], settings: JsonObject, select_holes: Callable[[Location], list[Hole]], trigger_kind: int
) -> list[Measurement]:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name).resolve()
        with start_server(directory, [], settings) as client:
            engine = find_engine_process(directory)
            return [
                measurement
                for location in locations
                for measurement in measure_location(client, engine, location, select_holes(location), trigger_kind)
            ]


def print_alternatives_comparison(single_results: list[Measurement], invoked_results: list[Measurement]) -> None:
    pairs = [
        (single, invoked)
        for single, invoked in zip(single_results, invoked_results, strict=True)
        if single.texts and single.texts == invoked.texts[:1]
    ]
    if not pairs:
        print("Alternatives: no hole has the same first completion for both requests. Raise --locations.")
        return
    single_ms = fmean(single.latency_ms for single, _ in pairs)
    invoked_ms = fmean(invoked.latency_ms for _, invoked in pairs)
    completion_count = fmean(len(invoked.texts) for _, invoked in pairs)
    print(
        f"Alternatives: {invoked_ms:.0f} ms for {completion_count:.1f} completions, {single_ms:.0f} ms for one: "
        f"{invoked_ms / single_ms:.2f}x (means of {len(pairs)} holes)"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("projects", nargs="+", type=Path, metavar="PROJECT", help="a directory of source files")
    parser.add_argument("--locations", type=int, default=4, help="each has up to 9 timed holes (default 4)")
    parser.add_argument("--seed", type=int, default=0, help="selects the holes (default 0)")
    parser.add_argument("--model", default="", help="a hub id or a directory (default: the device's default)")
    arguments = parser.parse_args()
    if arguments.locations < 1:
        parser.error(f"--locations is {arguments.locations}, but must be at least 1")
    if not all(project.is_dir() for project in arguments.projects):
        parser.error("each PROJECT must be a directory")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    projects = [project.resolve() for project in arguments.projects]
    # Without `other_files`, no indexing competes with the engine for the CPU.
    settings = SETTINGS | {"model": arguments.model, "other_files": False}
    try:
        locations = select_locations(projects, arguments.locations, arguments.seed)
        prefetch_results = measure_requests(
            locations, settings | {"work_ahead": "always"}, select_nearby_holes, AUTOMATIC_TRIGGER_KIND
        )
        single_line_settings = settings | {"min_probability": 0, "blocks": False}
        single_results = measure_requests(
            locations, single_line_settings, select_mid_line_holes, AUTOMATIC_TRIGGER_KIND
        )
        invoked_results = measure_requests(locations, single_line_settings, select_mid_line_holes, INVOKED_TRIGGER_KIND)
    except (RecordingError, OSError) as error:
        print(f"time_branches: {error}", file=sys.stderr)
        return 2
    if not prefetch_results:
        print("time_branches: no location has holes on nearby lines. Raise --locations.", file=sys.stderr)
        return 2
    prefetch_cpu_ms = fmean(result.prefetch_cpu_ms for result in prefetch_results)
    print(f"Prefetch: {prefetch_cpu_ms:.0f} ms of engine CPU time (mean of {len(prefetch_results)} holes)")
    print_alternatives_comparison(single_results, invoked_results)
    return 0


if __name__ == "__main__":
    sys.exit(main())
