"""An in-memory BM25 index of the identifiers in a project's files. It stores their locations, but no source text."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from tantivy import Document, Index, IndexWriter, Occur, Query, Schema, SchemaBuilder, TextAnalyzerBuilder, Tokenizer

from fim_lsp.common.warn_once import WarningDeduplicator
from fim_lsp.privacy.redaction import redact_cross_file_secrets
from fim_lsp.retrieval.similar_code import IDENTIFIER_PATTERN, MAX_LINE_LENGTH
from fim_lsp.retrieval.source_files import FileFingerprint, is_utf8, iterate_source_files, read_source
from fim_lsp.syntax.imports import get_module_name
from fim_lsp.syntax.languages import LANGUAGES, PLAIN_TEXT, detect_language

MAX_INDEXED_FILES = 100_000
MAX_INDEXED_BYTES = 600_000_000
CHUNK_LINE_COUNT = 24
# The interval after a scan is the larger of this minimum and the factor times the scan's CPU time.
MIN_SCAN_INTERVAL_SECONDS = 5.0
SCAN_INTERVAL_FACTOR = 20
COMMIT_INTERVAL_SECONDS = 1.0
PAUSE_SECONDS = 0.05
WRITER_HEAP_BYTES = 15_000_000
NOT_UTF8_WARNING = (
    "is not UTF-8, so the model cannot read all of it. Save such files as UTF-8, or list them in a .fimignore."
)


def _build_schema() -> Schema:
    """Each language group has its own fields, because a filter clause would keep the search from skipping chunks."""
    builder = SchemaBuilder().add_integer_field("row", stored=True)
    builder.add_text_field("path", stored=True, tokenizer_name="raw", index_option="basic")
    for language_group in sorted({language.language_group for language in (PLAIN_TEXT, *LANGUAGES)}):
        builder.add_text_field(f"{language_group}_module", tokenizer_name="raw", index_option="basic")
        builder.add_text_field(language_group, tokenizer_name="identifiers", index_option="freq")
    return builder.build()


_SCHEMA = _build_schema()


class Bm25Index:
    """Scans run in a background thread, and only a lookup starts one, so an idle editor uses no CPU time."""

    def __init__(self, root: Path, warn: Callable[[str], None]) -> None:
        self._root = root
        self._warnings = WarningDeduplicator(warn)
        self._index = Index(_SCHEMA)
        analyzer = TextAnalyzerBuilder(Tokenizer.regex(IDENTIFIER_PATTERN.pattern)).build()
        self._index.register_tokenizer("identifiers", analyzer)
        self._index.config_reader("manual")
        self._fingerprints: dict[str, FileFingerprint] = {}
        self._scan_thread: threading.Thread | None = None
        self._next_scan_time = 0.0
        self._resume_time = 0.0
        # True once the first scan has finished.
        self.is_complete = False

    def start_scan_if_due(self) -> None:
        """Start a scan for changed files, unless one is running or the scan interval has not elapsed."""
        is_scanning = self._scan_thread is not None and self._scan_thread.is_alive()
        if not is_scanning and time.monotonic() >= self._next_scan_time:
            self._scan_thread = threading.Thread(target=self._run_scan, daemon=True)
            self._scan_thread.start()

    def wait_for_scan(self, timeout_seconds: float | None = None) -> None:
        self.start_scan_if_due()
        if self._scan_thread:
            self._scan_thread.join(timeout_seconds)

    def pause_indexing(self) -> None:
        """Pause the scan for `PAUSE_SECONDS`, so that a keystroke does not wait for the GIL."""
        self._resume_time = time.monotonic() + PAUSE_SECONDS

    def search_chunks(
        self, weights: Mapping[str, float], excluded_path: str, language_group: str, limit: int
    ) -> list[tuple[str, range]]:
        """Return the path and rows of the best `limit` chunks outside `excluded_path`. `weights` is by identifier."""
        terms = [
            Query.boost_query(_build_term_query(language_group, identifier, "freq"), weight)
            for identifier, weight in weights.items()
        ]
        excluded_chunk_count = self._index.searcher().doc_freq("path", excluded_path)
        hits = self._search_terms(terms, limit + excluded_chunk_count)
        chunks = ((path, range(row, row + CHUNK_LINE_COUNT)) for path, row in hits if path != excluded_path)
        return list(islice(chunks, limit))

    def search_modules(self, module_names: set[str], language_group: str, limit: int) -> list[str]:
        """Return up to `limit` paths whose module name is in `module_names`, rarest names first."""
        terms = [_build_term_query(f"{language_group}_module", name) for name in sorted(module_names)]
        return [path for path, _ in self._search_terms(terms, limit)]

    def _search_terms(self, terms: list[Query], limit: int) -> Iterator[tuple[str, int]]:
        searcher = self._index.searcher()
        query = Query.boolean_query([(Occur.Should, term) for term in terms])
        documents = (searcher.doc(address) for _, address in searcher.search(query, limit, count=False).hits)
        return ((document["path"][0], document["row"][0]) for document in documents)

    def _run_scan(self) -> None:
        start_cpu_time = time.thread_time()
        with self._index.writer(WRITER_HEAP_BYTES, 1) as writer:
            self._index_changed_files(writer)
        self._index.reload()
        self.is_complete = True
        cpu_seconds = time.thread_time() - start_cpu_time
        self._next_scan_time = time.monotonic() + max(MIN_SCAN_INTERVAL_SECONDS, SCAN_INTERVAL_FACTOR * cpu_seconds)

    def _index_changed_files(self, writer: IndexWriter) -> None:
        removed_paths = set(self._fingerprints)
        total_bytes = 0
        has_uncommitted_changes = False
        next_commit_time = time.monotonic() + COMMIT_INTERVAL_SECONDS
        for file_count, (path, fingerprint) in enumerate(iterate_source_files(self._root), 1):
            self._sleep_while_paused()
            _, file_bytes = fingerprint
            total_bytes += file_bytes
            if file_count > MAX_INDEXED_FILES or total_bytes > MAX_INDEXED_BYTES:
                self._report_warning_once(self._root, _format_limit_warning())
                break
            removed_paths.discard(path)
            if self._fingerprints.get(path) != fingerprint:
                self._index_file(writer, path, fingerprint)
                has_uncommitted_changes = True
            if has_uncommitted_changes and time.monotonic() > next_commit_time:
                self._commit_changes(writer)
                has_uncommitted_changes = False
                next_commit_time = time.monotonic() + COMMIT_INTERVAL_SECONDS
        for path in removed_paths:
            writer.delete_documents_by_term("path", path)
            del self._fingerprints[path]
        if has_uncommitted_changes or removed_paths:
            self._commit_changes(writer)

    def _sleep_while_paused(self) -> None:
        while (remaining_seconds := self._resume_time - time.monotonic()) > 0:
            time.sleep(remaining_seconds)

    def _index_file(self, writer: IndexWriter, path: str, fingerprint: FileFingerprint) -> None:
        if path in self._fingerprints:
            writer.delete_documents_by_term("path", path)
        self._fingerprints[path] = fingerprint
        text = read_source(path)
        if not is_utf8(path, text):
            self._report_warning_once(path, NOT_UTF8_WARNING)
        language_group = detect_language(path).language_group
        lines = redact_cross_file_secrets(text).split("\n")
        for row in range(0, len(lines), CHUNK_LINE_COUNT):
            short_lines = [line for line in lines[row : row + CHUNK_LINE_COUNT] if len(line) <= MAX_LINE_LENGTH]
            document = Document(path=path)
            document.add_integer("row", row)
            document.add_text(language_group, "\n".join(short_lines))
            if row == 0:
                document.add_text(f"{language_group}_module", get_module_name(path))
            writer.add_document(document)

    def _commit_changes(self, writer: IndexWriter) -> None:
        writer.commit()
        self._index.reload()

    def _report_warning_once(self, path: str | Path, warning: str) -> None:
        """Report `warning` only for the first path that causes it."""
        self._warnings.warn_once(f"{path} {warning}", key=warning)


def _format_limit_warning() -> str:
    return (
        f"has more than {MAX_INDEXED_FILES:,} source files or {MAX_INDEXED_BYTES // 10**6} MB of them, "
        "so only a part gives context. Open a smaller workspace folder, or list what you do not need in a .fimignore."
    )


def _build_term_query(field: str, value: str, index_option: str = "basic") -> Query:
    return Query.term_query(_SCHEMA, field, value, index_option)
