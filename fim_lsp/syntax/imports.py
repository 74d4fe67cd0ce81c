"""Extracts names from import statements. Modules are identified by file name, so no build configuration is read."""

import re
from functools import lru_cache
from pathlib import PurePath

IMPORT_PATTERN = re.compile(
    r"\s*(<\?php|(@?import|from|use|using|package|#\s*include|require\w*|source|extern crate)\b|.*=\s*require\b)"
)
# Everything in an import statement except the imported names: paths, comments, qualifiers and keywords.
_IMPORT_SYNTAX = re.compile(
    r"""(["']).*?\1|(#|//|\bpackage\b|\bfrom __future__).*|\bfrom \S+|\b\w+(\.|::|\\| as )"""
    r"|\b(import|use|using|type|static|require|const|let|var|local|namespace|pub|php)\b"
)
# A file with one of these stems is imported by the name of its directory.
_DIRECTORY_MODULE_STEMS = {"__init__", "index", "mod", "init", "lib"}


def extract_imported_names(statement: str) -> set[str]:
    return set(re.findall(r"\w\w+", _IMPORT_SYNTAX.sub(" ", statement)))


@lru_cache(1024)
def get_module_name(path: str) -> str:
    """Return the normalized name by which the file at `path` is imported."""
    file = PurePath(path)
    stem = file.name.partition(".")[0]
    # Go imports whole directories.
    is_directory_module = stem in _DIRECTORY_MODULE_STEMS or file.suffix == ".go"
    return _normalize_name(file.parent.name if is_directory_module else stem)


def extract_module_names(text: str) -> set[str]:
    """Return the words of `text`, normalized as in `get_module_name`, so that `FileReader` matches `file_reader.rb`."""
    return set(map(_normalize_name, re.findall(r"\w[\w-]+", text)))


def _normalize_name(name: str) -> str:
    return name.replace("-", "").replace("_", "").lower()
