"""Record the server's suggestions for seeded holes, or compare them with an earlier recording.

    python scripts/record_suggestions.py PROJECT... --output before.json
    python scripts/record_suggestions.py PROJECT... --compare before.json

A location is a run of consecutive lines in one file. Those lines are deleted from a temporary copy of the project, and
then restored in the editor's buffer one at a time. Each line has one hole, from a seeded column to the end of the line.
The script uses only LSP over stdio, so it works across changes to the package's internals.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

COMMAND = [sys.executable, "-m", "fim_lsp"]
LANGUAGE_IDS = {".py": "python", ".go": "go", ".cc": "cpp", ".cpp": "cpp", ".c": "c", ".ts": "typescript"}
LANGUAGE_IDS |= {".js": "javascript", ".rs": "rust", ".java": "java"}
HOLES_PER_LOCATION = 10
MIN_PREFIX_LINES = 30
MAX_FILE_BYTES = 100_000
MAX_LINE_LENGTH = 120
INDEX_IDLE_SECONDS = 1.0
INDEX_TIMEOUT_SECONDS = 300
SETTINGS = {"work_ahead": "never", "statistics": False, "follow_ups": False, "adapter": "none", "max_tokens": 48}
COMMENT_OR_IMPORT = re.compile(r"\s*(#|//|/\*|\*|\"\"\"|import\b|from\b)")

JsonObject = dict[str, Any]


class RecordingError(Exception):
    pass


@dataclass(frozen=True)
class Hole:
    line: int
    character: int
    invoked: bool


@dataclass(frozen=True)
class Location:
    project: Path
    relative_path: Path
    lines: list[str]
    holes: list[Hole]

    def build_text(self, hole: Hole | None) -> str:
        """Return the file with the location's lines restored up to `hole`, or with none of them if it is None."""
        suffix = self.lines[self.holes[-1].line + 1 :]
        if hole is None:
            return "\n".join(self.lines[: self.holes[0].line] + suffix)
        return "\n".join([*self.lines[: hole.line], self.lines[hole.line][: hole.character], *suffix])


class LspClient:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._stdin, self._stdout = process.stdin, process.stdout
        self._process = psutil.Process(process.pid)
        self._request_id = 0
        self.status: JsonObject = {}

    def send_notification(self, method: str, params: JsonObject | None) -> None:
        self._write_message({"method": method, "params": params})

    def send_request(self, method: str, params: JsonObject | None) -> Any:
        self._request_id += 1
        self._write_message({"id": self._request_id, "method": method, "params": params})
        while True:
            message = self._read_message()
            if "method" not in message and message["id"] == self._request_id:
                if "error" in message:
                    raise RecordingError(f"{method} failed: {message['error']}")
                return message["result"]

    def wait_until_ready(self) -> None:
        while self.status.get("state") != "ready":
            self._read_message()

    def wait_for_index(self) -> None:
        """Wait until the server stops using the CPU. The protocol does not report the end of indexing."""
        deadline = time.monotonic() + INDEX_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            cpu_seconds = self._get_cpu_seconds()
            time.sleep(INDEX_IDLE_SECONDS)
            if self._get_cpu_seconds() - cpu_seconds < 0.015:
                return
        raise RecordingError(f"The server was still indexing after {INDEX_TIMEOUT_SECONDS} s.")

    def _get_cpu_seconds(self) -> float:
        cpu_times = self._process.cpu_times()
        return cpu_times.user + cpu_times.system

    def _write_message(self, message: JsonObject) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self._stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._stdin.flush()

    def _read_message(self) -> JsonObject:
        content_length = 0
        while (header := self._stdout.readline()) != b"\r\n":
            if not header:
                raise RecordingError("The server exited before it responded.")
            if header.lower().startswith(b"content-length:"):
                content_length = int(header.partition(b":")[2])
        message: JsonObject = json.loads(self._stdout.read(content_length))
        if message.get("method") == "fim-lsp/status":
            self.status = message["params"]
        # After an error the server responds with no items, which must not be recorded as a result.
        if message.get("method") == "window/logMessage" and message["params"]["type"] == 1:
            raise RecordingError(f"The server reported an error: {message['params']['message']}")
        return message


def is_code_line(line: str) -> bool:
    has_identifier = re.search(r"[A-Za-z]{2}", line) is not None
    # In ASCII, string indexes equal the protocol's UTF-16 columns.
    return has_identifier and line.isascii() and len(line) <= MAX_LINE_LENGTH and not COMMENT_OR_IMPORT.match(line)


def select_holes(lines: list[str], generator: random.Random) -> list[Hole]:
    """Return holes on `HOLES_PER_LOCATION` nearly consecutive code lines, or none if `lines` has no such run."""
    code_lines = [index for index in range(MIN_PREFIX_LINES, len(lines)) if is_code_line(lines[index])]
    runs = [code_lines[start : start + HOLES_PER_LOCATION] for start in range(len(code_lines) - HOLES_PER_LOCATION + 1)]
    runs = [run for run in runs if run[-1] - run[0] < 1.5 * HOLES_PER_LOCATION]
    if not runs:
        return []
    invoked_index = generator.randrange(HOLES_PER_LOCATION)
    holes = []
    for index, line in enumerate(generator.choice(runs)):
        columns = [match.start() for match in re.finditer(r"\w+", lines[line])]
        # One hole in three is inside an identifier, which exercises token healing.
        column = min(generator.choice(columns) + generator.choice([0, 0, 2]), len(lines[line].rstrip()) - 1)
        holes.append(Hole(line, column, invoked=index == invoked_index))
    return holes


def iterate_locations(project: Path, seed: int) -> Iterator[Location]:
    """Yield at most one location for each source file, in an order that depends only on `seed` and the files."""
    generator = random.Random(f"{seed} {project.name}")
    paths = sorted(path.relative_to(project) for path in project.rglob("*") if path.suffix in LANGUAGE_IDS)
    generator.shuffle(paths)
    for relative_path in paths:
        path = project / relative_path
        is_hidden = any(part.startswith(".") for part in relative_path.parts)
        if is_hidden or path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            continue
        lines = path.read_text("utf-8", errors="replace").split("\n")
        if holes := select_holes(lines, generator):
            yield Location(project, relative_path, lines, holes)


def select_locations(projects: list[Path], location_count: int, seed: int) -> list[Location]:
    iterators = [iterate_locations(project, seed) for project in projects]
    locations = []
    for index in range(location_count):
        location = next(iterators[index % len(projects)], None)
        if location is None:
            raise RecordingError(
                f"{projects[index % len(projects)]} has too few files for --locations {location_count}."
            )
        locations.append(location)
    return sorted(locations, key=lambda location: projects.index(location.project))


@contextmanager
def start_server(directory: Path, workspaces: list[Path], settings: JsonObject) -> Iterator[LspClient]:
    """Start a server that has its own daemon and ignores the user's config file and stored data."""
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    for variable in ("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        (directory / variable).mkdir(mode=0o700)
        environment[variable] = str(directory / variable)
    with subprocess.Popen(
        [*COMMAND, "serve"], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            client = LspClient(process)
            params = {
                "processId": os.getpid(),
                "capabilities": {"textDocument": {"inlineCompletion": {}}, "experimental": {"fimLspStatus": True}},
                "workspaceFolders": [{"uri": path.as_uri(), "name": path.name} for path in workspaces],
                "initializationOptions": settings,
            }
            client.send_request("initialize", params)
            client.send_notification("initialized", {})
            client.wait_until_ready()
            yield client
        finally:
            process.kill()
            subprocess.run([*COMMAND, "stop"], env=environment, stdout=subprocess.DEVNULL)


def record_location(client: LspClient, location: Location, path: Path, *, wait_for_index: bool) -> JsonObject:
    document = {"uri": path.as_uri()}
    contents = {"languageId": LANGUAGE_IDS[path.suffix], "version": 0, "text": location.build_text(None)}
    client.send_notification("textDocument/didOpen", {"textDocument": document | contents})
    if wait_for_index:
        # The first cursor move in a project starts its index.
        start = {"line": 0, "character": 0}
        client.send_notification("fim-lsp/didMoveCursor", {"textDocument": document, "position": start})
        client.wait_for_index()
    results = {}
    for version, hole in enumerate(location.holes, 1):
        # A change without a range is not treated as typing, so the server starts no request of its own.
        client.send_notification(
            "textDocument/didChange",
            {"textDocument": {**document, "version": version}, "contentChanges": [{"text": location.build_text(hole)}]},
        )
        params = {
            "textDocument": document,
            "position": {"line": hole.line, "character": hole.character},
            "context": {"triggerKind": 1 if hole.invoked else 2},
        }
        items = client.send_request("textDocument/inlineCompletion", params)["items"]
        hole_id = f"{location.project.name}/{location.relative_path.as_posix()}:{hole.line + 1}:{hole.character + 1}"
        results[hole_id] = {
            "invoked": hole.invoked,
            "line_prefix": location.lines[hole.line][: hole.character],
            "deleted_text": location.lines[hole.line][hole.character :],
            "items": [
                {"text": item["insertText"], "range": item["range"], "replaced_at": item["data"]["replacedAt"]}
                for item in items
            ],
        }
    client.send_notification("textDocument/didClose", {"textDocument": document})
    return results


def record_suggestions(projects: list[Path], locations: list[Location], settings: JsonObject) -> JsonObject:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name).resolve()
        copies = {project: directory / "projects" / project.name for project in projects}
        for project, copy in copies.items():
            shutil.copytree(project, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        for location in locations:
            (copies[location.project] / location.relative_path).write_text(location.build_text(None), "utf-8")
        holes: JsonObject = {}
        indexed_projects: set[Path] = set()
        with start_server(directory, list(copies.values()), settings) as client:
            for number, location in enumerate(locations, 1):
                print(f"Location {number} of {len(locations)}: {location.relative_path}", file=sys.stderr)
                path = copies[location.project] / location.relative_path
                holes |= record_location(
                    client, location, path, wait_for_index=location.project not in indexed_projects
                )
                indexed_projects.add(location.project)
            return {"model": client.status["model"], "settings": settings, "holes": holes}


def print_differences(expected: JsonObject, actual: JsonObject) -> int:
    """Print each hole that differs or is in only one of the recordings, and return their count."""
    hole_ids = sorted(expected.keys() | actual.keys())
    differing_ids = [hole_id for hole_id in hole_ids if expected.get(hole_id) != actual.get(hole_id)]
    for hole_id in differing_ids:
        print(hole_id)
        print(f"  expected: {json.dumps(expected.get(hole_id))}")
        print(f"  actual:   {json.dumps(actual.get(hole_id))}")
    print(f"{len(differing_ids)} of {len(hole_ids)} holes differ.")
    return len(differing_ids)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("projects", nargs="+", type=Path, metavar="PROJECT", help="a directory; it is not modified")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write the recording to this JSON file")
    parser.add_argument("--compare", type=Path, metavar="FILE", help="list the differences, and exit with 1 on any")
    parser.add_argument("--locations", type=int, default=20, help=f"each has {HOLES_PER_LOCATION} holes (default 20)")
    parser.add_argument("--seed", type=int, default=0, help="selects the holes (default 0)")
    parser.add_argument("--model", default="", help="a hub id or a directory (default: the device's default)")
    arguments = parser.parse_args()
    arguments.projects = [project.resolve() for project in arguments.projects]
    if not (arguments.output or arguments.compare):
        parser.error("give --output, --compare or both")
    if arguments.output and not arguments.output.parent.is_dir():
        parser.error(f"the directory of --output {arguments.output} does not exist")
    if arguments.locations < 1:
        parser.error(f"--locations is {arguments.locations}, but must be at least 1")
    if len({project.name for project in arguments.projects if project.is_dir()}) < len(arguments.projects):
        parser.error("each PROJECT must be a directory with a distinct name")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    try:
        expected = json.loads(arguments.compare.read_text("utf-8")) if arguments.compare else None
        locations = select_locations(arguments.projects, arguments.locations, arguments.seed)
        recording = record_suggestions(arguments.projects, locations, SETTINGS | {"model": arguments.model})
        if arguments.output:
            arguments.output.write_text(json.dumps(recording, indent=1) + "\n", "utf-8")
    except (RecordingError, OSError, json.JSONDecodeError) as error:
        print(f"record_suggestions: {error}", file=sys.stderr)
        return 2
    holes = recording["holes"]
    print(f"{sum(bool(hole['items']) for hole in holes.values())} of {len(holes)} holes have a suggestion.")
    if expected is not None and print_differences(expected["holes"], holes):
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
