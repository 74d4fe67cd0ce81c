"""HumanEval-Infilling (Bavarian et al. 2022): a completed program is scored by running its unit tests."""

import gzip
import random
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import DecodeError, Struct, json

from fim_lsp.common.errors import UserError
from fim_lsp.evaluation.trial import InfillExample, Scores, Trial

DATASET_FILES = {
    "single-line": "SingleLineInfilling",
    "multi-line": "MultiLineInfilling",
    "random-span": "RandomSpanInfilling",
    "random-span-light": "RandomSpanInfillingLight",
}
TIME_LIMIT_SECONDS = 5
MEMORY_LIMIT_BYTES = 1 << 30
FILE_LIMIT_BYTES = 1 << 20
# Nonzero, because a program could exit with 0 before its tests run.
PASSED_EXIT_CODE = 73
RUNNER_SCRIPT = f"""
import os, resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({MEMORY_LIMIT_BYTES},) * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, ({FILE_LIMIT_BYTES},) * 2)
exec(sys.stdin.buffer.read(), {{"__name__": "candidate"}})
os._exit({PASSED_EXIT_CODE})
"""


class HumanEvalProblem(Struct):
    """One record of a dataset file. The field names are the dataset's JSON keys."""

    prompt: str
    canonical_solution: str
    suffix: str
    test: str
    entry_point: str


def build_humaneval_trials(dataset_directory: Path, kinds: list[str], sample_size: int, seed: int) -> list[Trial]:
    """Return up to `sample_size` trials for each of `kinds`, which are keys of DATASET_FILES."""
    if not passes_tests(""):
        raise UserError(
            "This system cannot limit the memory of a process, so HumanEval programs are not run. Linux supports it."
        )
    trials = []
    for kind in kinds:
        problems = _read_problems(dataset_directory / f"HumanEval-{DATASET_FILES[kind]}.jsonl.gz")
        sampled_problems = random.Random(seed).sample(problems, min(sample_size, len(problems)))
        trials += [_build_trial(kind, problem) for problem in sampled_problems]
    return trials


def passes_tests(program: str) -> bool:
    """Return whether `program` runs to its end in a subprocess, within the time, memory and file size limits."""
    with tempfile.TemporaryDirectory() as working_directory, suppress(subprocess.TimeoutExpired):
        result = subprocess.run(
            [sys.executable, "-I", "-S", "-c", RUNNER_SCRIPT],
            input=program.encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=working_directory,
            env={},
            timeout=TIME_LIMIT_SECONDS,
        )
        return result.returncode == PASSED_EXIT_CODE
    return False


def _read_problems(path: Path) -> list[HumanEvalProblem]:
    try:
        return json.Decoder(HumanEvalProblem).decode_lines(gzip.decompress(path.read_bytes()))
    except (OSError, EOFError, DecodeError) as error:
        raise UserError(
            f"Cannot read {path}: {error}. The datasets are in data/ of github.com/openai/human-eval-infilling."
        ) from error


def _build_trial(kind: str, problem: HumanEvalProblem) -> Trial:
    middle = problem.canonical_solution
    suffix = problem.suffix
    if kind.endswith("line"):
        # In an editor, the cursor is on an empty line, so the final newline belongs to the suffix.
        middle = middle.removesuffix("\n")
        suffix = "\n" + suffix
    example = InfillExample(kind, "solution.py", problem.prompt, middle, suffix, is_single_line=kind == "single-line")
    return Trial(example, partial(_score_solution, problem))


def _score_solution(problem: HumanEvalProblem, completed_text: str) -> Scores:
    return {"passes": passes_tests(f"{completed_text}\n{problem.test}\ncheck({problem.entry_point})")}
