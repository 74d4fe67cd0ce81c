"""Time each command on a small input and on a large one, with the engine daemon running.

python -m scripts.time_commands SMALL_PROJECT LARGE_PROJECT
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

RUN_COUNT = 3
FUNCTION_TEMPLATE = "def area_{0}(width, height):\n    check(height, {0})\n    return width * height\n\n\n"
LINES_PER_FUNCTION = FUNCTION_TEMPLATE.count("\n")
SMALL_FUNCTION_COUNT = 5
# About 500 kB, the maximum file size for next-edit suggestions.
LARGE_FUNCTION_COUNT = 6000


def time_command(*arguments):
    """Return the median wall time of `fim-lsp ARGUMENTS`, formatted for the table."""
    durations = []
    for _ in range(RUN_COUNT):
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-m", "fim_lsp", *map(str, arguments)], capture_output=True, check=True)
        durations.append(time.perf_counter() - start_time)
    return f"{median(durations):.2f} s"


def build_file_commands(directory, function_count):
    """Write two versions of a file to `directory`, and return the arguments of the commands that take files."""
    old_path = directory / f"old{function_count}.py"
    new_path = directory / f"new{function_count}.py"
    middle_index = function_count // 2
    text = "".join(map(FUNCTION_TEMPLATE.format, range(function_count)))
    old_path.write_text(text)
    new_path.write_text(text.replace(f"area_{middle_index}(width", f"area_{middle_index}(size"))
    line_after_function = LINES_PER_FUNCTION * middle_index + 4
    return {"complete": ["complete", f"{old_path}:{line_after_function}:1"], "edit": ["edit", old_path, new_path]}


def build_project_commands(project):
    return {
        "primer": ["primer", project, "--print"],
        "train data": ["train", "data", project],
        "eval repo, 10 examples": ["eval", "repo", project, "--kinds", "rest-of-line", "--sample", 10],
    }


def main(small_project, large_project):
    for name in ("--help", "status", "stats", "adapters", "models", "doctor"):
        print(name, time_command(name), sep=" | ", flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        small_commands = build_file_commands(directory, SMALL_FUNCTION_COUNT) | build_project_commands(small_project)
        large_commands = build_file_commands(directory, LARGE_FUNCTION_COUNT) | build_project_commands(large_project)
        for name in small_commands:
            print(name, time_command(*small_commands[name]), time_command(*large_commands[name]), sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
