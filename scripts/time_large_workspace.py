"""Time indexing, retrieval and keystrokes in a large workspace, with a fake engine that responds immediately.

python -m scripts.time_large_workspace FILE_COUNT DIRECTORY...
"""

import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from fim_lsp.benchmarks.lsp_client import LspClient
from fim_lsp.completion.window.selector import WindowSelector
from fim_lsp.config.settings import Settings
from fim_lsp.datasets.replay_samples import select_replay_samples
from fim_lsp.retrieval.project import ProjectRegistry
from fim_lsp.retrieval.retriever import MAX_INDEX_CHUNKS, ContextRetriever
from fim_lsp.retrieval.similar_code import CursorIdentifiers
from fim_lsp.retrieval.source_files import iterate_source_files, read_source
from fim_lsp.syntax.languages import detect_language
from fim_lsp.syntax.tree import SyntaxTree
from tests.fakes.scripted_engine import build_server_command
from tests.support.projects import write_files

SAMPLE_COUNT = 200
KEYSTROKE_COUNT = 40
KEYSTROKE_INTERVAL_SECONDS = 0.12
INDEX_POLL_INTERVAL_SECONDS = 0.05
LONG_IDENTIFIER_END = re.compile(r"(?<=\w{12})\b")


def populate_workspace(root, file_count, directories):
    """Write `file_count` files to `root` by copying `directories` repeatedly.

    Long identifiers get a different suffix in each copy, so that the vocabulary of the index grows too.
    """
    sources = [
        (Path(path).relative_to(directory.parent), LONG_IDENTIFIER_END.split(read_source(path)))
        for directory in directories
        for path, _ in iterate_source_files(directory)
    ]
    copies = (
        (f"{copy_index}/{relative_path}", f"V{copy_index}".join(segments))
        for copy_index in itertools.count()
        for relative_path, segments in sources
    )
    for relative_path, text in itertools.islice(copies, file_count):
        write_files(root, {relative_path: text})


def format_percentiles(durations_seconds):
    median_ms, p95_ms = 1000 * np.percentile(durations_seconds, [50, 95])
    return f"median {median_ms:.1f} ms, 95th percentile {p95_ms:.1f} ms"


def time_keystrokes(root, sample):
    uri = Path(sample.path).as_uri()
    row = sample.text_above.count("\n")
    with LspClient(build_server_command("x"), stderr=subprocess.DEVNULL) as client:
        client.initialize(folders=[root])
        start_time = time.perf_counter()
        client.open_document(uri, sample.text_above + sample.text_below)
        client.wait_for_items(client.request_inline_completion(uri, (row, 0)))
        print(f"first suggestion: {(time.perf_counter() - start_time) * 1000:.0f} ms")
        durations = []
        for column in range(KEYSTROKE_COUNT):
            time.sleep(KEYSTROKE_INTERVAL_SECONDS)
            start_time = time.perf_counter()
            client.change_document(uri, (row, column), (row, column), "q")
            client.wait_for_items(client.request_inline_completion(uri, (row, column + 1)))
            durations.append(time.perf_counter() - start_time)
        print("keystrokes during indexing:", format_percentiles(durations))


def time_indexing(root, path):
    """Index the project that contains `path`, and return it."""
    process = psutil.Process()
    start_time = time.perf_counter()
    initial_rss = process.memory_info().rss
    peak_rss = initial_rss
    project = ProjectRegistry(lambda: [str(root)]).get_project(path)
    while not project.wait_until_indexed(INDEX_POLL_INTERVAL_SECONDS).index.is_complete:
        peak_rss = max(peak_rss, process.memory_info().rss)
    final_mb = (process.memory_info().rss - initial_rss) / 1e6
    peak_mb = (peak_rss - initial_rss) / 1e6
    print(f"indexing: {time.perf_counter() - start_time:.0f} s, {final_mb:.0f} MB, peak {peak_mb:.0f} MB")
    return project


def time_index_searches(project, samples):
    durations = []
    for sample in samples:
        lines = (sample.text_above + sample.text_below).split("\n")
        start_time = time.perf_counter()
        identifiers = CursorIdentifiers.from_lines(lines, sample.text_above.count("\n"), "")
        language_group = detect_language(sample.path).language_group
        project.index.search_chunks(identifiers.weights, sample.path, language_group, MAX_INDEX_CHUNKS)
        durations.append(time.perf_counter() - start_time)
    print("index search:", format_percentiles(durations))


def time_retrieval(project, samples):
    durations = []

    class TimedRetriever(ContextRetriever):
        def retrieve_snippets(self, query):
            start_time = time.perf_counter()
            snippets = super().retrieve_snippets(query)
            durations.append(time.perf_counter() - start_time)
            return snippets

    for sample in samples:
        language = detect_language(sample.path)
        retriever = TimedRetriever(project, sample.path, language, Settings())
        selector = WindowSelector(language, Settings(), SyntaxTree(language), retriever)
        selector.select_window(sample.text_above, sample.text_below)
    print("full retrieval after a cursor jump:", format_percentiles(durations))


def main(file_count, *directories):
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory).resolve()
        populate_workspace(root, int(file_count), [Path(directory).resolve() for directory in directories])
        print(f"{sum(size for _, (_, size) in iterate_source_files(root)) / 1e6:.0f} MB")
        samples = select_replay_samples([root], SAMPLE_COUNT, seed=0)
        time_keystrokes(root, samples[0])
        project = time_indexing(root, samples[0].path)
        time_index_searches(project, samples)
        time_retrieval(project, samples)


if __name__ == "__main__":
    main(*sys.argv[1:])
