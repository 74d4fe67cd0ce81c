"""Compares files in the hub cache with the hashes that the hub gave for them. It needs no network."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from huggingface_hub import get_cached_repo_tree
from huggingface_hub.errors import CachedRepoTreeNotFoundError
from platformdirs import user_cache_path

from fim_lsp.common.atomic_write import write_atomically
from fim_lsp.common.errors import UserError

HASH_PATTERN = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n"


def is_download_intact(model: str, path: Path) -> bool:
    """Whether `path`, in a snapshot of `model`, has its expected hash. True if the cache holds no hash for it.

    Hashing takes about a second per GB, so it is repeated only after the file's metadata changes.
    """
    stat = path.stat()
    signature = f"{stat.st_size} {stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}".encode()
    record_path = user_cache_path("fim-lsp", appauthor=False) / "verified" / hashlib.sha256(bytes(path)).hexdigest()
    with suppress(OSError):
        if record_path.read_bytes() == signature:
            return True
    expected_hash = _get_expected_hash(model, path)
    if HASH_PATTERN.fullmatch(expected_hash) and not _has_hash(path, expected_hash):
        return False
    with suppress(UserError):  # a read-only cache only costs time
        write_atomically(record_path, signature)
    return True


def _get_expected_hash(model: str, path: Path) -> str:
    if path.is_symlink():
        # One level only: a blob is named by its hash, but may link on to the shared Xet store.
        return path.readlink().name
    with suppress(CachedRepoTreeNotFoundError):
        entries = get_cached_repo_tree(model, revision=path.parent.name)
        return next((entry.blob_id for entry in entries if entry.path == path.name), "")
    return ""


def _has_hash(path: Path, expected_hash: str) -> bool:
    """`expected_hash` is the SHA-256 of the content, or the git blob id of the content or of its LFS pointer."""
    size = path.stat().st_size
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        pointer = LFS_POINTER.format(sha256=sha256, size=size).encode()
        pointer_id = hashlib.sha1(_get_git_header(len(pointer)) + pointer).hexdigest()
        if expected_hash in (sha256, pointer_id):
            return True
        file.seek(0)
        return hashlib.file_digest(file, lambda: hashlib.sha1(_get_git_header(size))).hexdigest() == expected_hash


def _get_git_header(size: int) -> bytes:
    return b"blob %d\0" % size
