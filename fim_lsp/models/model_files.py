"""Finds a model's files in a directory or the hub cache, and downloads only what is missing or damaged."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError

from fim_lsp.common.errors import DownloadError, UserError
from fim_lsp.models.download import DIRECTORY_HINT, download_files
from fim_lsp.models.download_integrity import is_download_intact
from fim_lsp.models.progress import LoadingStatus, ProgressCallback
from fim_lsp.models.shards import list_weight_files

METADATA_FILES = ["config.json", "tokenizer.json"]
# The README names the licence.
WEIGHT_FILE_PATTERNS = [
    "README.md",
    "tokenizer_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
]


@contextmanager
def translate_model_errors(model: str) -> Iterator[None]:
    """Re-raise an error from reading the files of `model` as a UserError that names it."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"Cannot use the model {model}: its files lack {error}.") from error
    except SafetensorError as error:
        raise UserError(f"Cannot use the model {model}: its weights are damaged ({error}). Copy them again.") from error
    except (UserError, OSError, ValueError) as error:
        error_type = DownloadError if isinstance(error, DownloadError) else UserError
        raise error_type(f"Cannot use the model {model}: {str(error).rstrip('.')}.") from error


def resolve_model_directory(model: str, report_progress: ProgressCallback, *, include_weights: bool) -> Path:
    """Return the directory with the config and tokenizer of `model`, and with its weights if `include_weights`.

    Only an absolute path counts as a directory. Otherwise a directory in a cloned repository could shadow a hub id.
    """
    if Path(model).is_absolute():
        directory = Path(model)
        if not directory.is_dir():
            raise UserError("there is no such directory. Correct the `model` setting")
    else:
        directory = _get_snapshot(model, report_progress, include_weights)
    if missing_names := _find_missing_files(directory, include_weights):
        raise UserError(f"it has no {missing_names[0]}")
    return directory


def _find_missing_files(directory: Path, include_weights: bool) -> list[str]:
    required_paths = [directory / name for name in METADATA_FILES]
    if include_weights:
        required_paths += list_weight_files(directory)
    return [path.name for path in required_paths if not path.exists()]


def _get_snapshot(model: str, report_progress: ProgressCallback, include_weights: bool) -> Path:
    patterns = METADATA_FILES + WEIGHT_FILE_PATTERNS if include_weights else METADATA_FILES
    try:
        config_path = try_to_load_from_cache(model, "config.json")
    except HFValidationError as error:
        raise UserError(f"that is not a hub id. Correct the `model` setting. {DIRECTORY_HINT}") from error
    if isinstance(config_path, str):
        snapshot = Path(config_path).parent
        # First, because `_find_missing_files` parses the shard index.
        _replace_damaged_files(model, snapshot, patterns, report_progress)
        if not _find_missing_files(snapshot, include_weights):
            return snapshot
    snapshot = download_files(model, patterns, report_progress)
    _replace_damaged_files(model, snapshot, patterns, report_progress)
    return snapshot


def _replace_damaged_files(model: str, snapshot: Path, patterns: list[str], report_progress: ProgressCallback) -> None:
    names = _find_damaged_files(model, snapshot, patterns)
    if not names:
        return
    message = f"{', '.join(names)} of {model} is damaged, and is downloaded again"
    report_progress(LoadingStatus(message, is_downloading=True))
    for name in names:
        # huggingface_hub 1.33 replaces only the blob, and leaves a snapshot entry that is not a link to it.
        (snapshot / name).unlink(missing_ok=True)
    try:
        download_files(model, names, report_progress, overwrite_revision=snapshot.name)
    except DownloadError as error:
        raise DownloadError(f"{names[0]} is damaged, and {error}") from error
    if names := _find_damaged_files(model, snapshot, patterns):
        # No DownloadError: each quick retry would transfer the whole file.
        raise UserError(
            f"{names[0]} does not match its checksum after a new download. A proxy or a mirror may be altering it. "
            "Check HF_ENDPOINT and the proxy, or copy the model into a directory and set `model` to that directory"
        )


def _find_damaged_files(model: str, snapshot: Path, patterns: list[str]) -> list[str]:
    paths = [path for pattern in patterns for path in sorted(snapshot.glob(pattern)) if path.name != "README.md"]
    return [path.name for path in paths if path.exists() and not is_download_intact(model, path)]
