"""Downloads a model's files into the hub cache, and explains a failure."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import constants, model_info, snapshot_download
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, OfflineModeIsEnabled, RepositoryNotFoundError
from huggingface_hub.file_download import repo_folder_name
from tqdm.auto import tqdm

from fim_lsp.common.errors import DownloadError, iterate_causes
from fim_lsp.models.progress import LoadingStatus, ProgressCallback

DIRECTORY_HINT = "A directory path must start with /, ~ or a dot"
TOKEN_ADVICE = "set HF_TOKEN in the environment that starts the editor or the command, or run `hf auth login`"
OFFLINE_ADVICE = "Without a network, copy the model into a directory and set `model` to that directory"
MAX_CAUSE_WORDS = 30


def download_files(
    model: str, patterns: list[str], report_progress: ProgressCallback, *, overwrite_revision: str | None = None
) -> Path:
    """Return the snapshot directory. With `overwrite_revision`, cached files of that commit are downloaded again."""

    class ProgressReporter(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: Any, **options: Any) -> None:
            options.update(file=io.StringIO(), disable=False, mininterval=0.5)
            options.pop("name", None)
            super().__init__(*args, **options)

        def display(self, *_: Any, **__: Any) -> None:
            if self.unit == "B" and self.total and self.n:
                message = f"Downloading {model}: {self.n / 1e6:.0f} of {self.total / 1e6:.0f} MB"
                percent = min(100, int(100 * self.n / self.total))
                report_progress(LoadingStatus(message, is_downloading=True, percent=percent))

    report_progress(LoadingStatus(f"Downloading {model}", is_downloading=True))
    remove_partial_files(model)
    try:
        # snapshot_download makes this request with no timeout, and hides its error if some files are cached.
        model_info(model, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
        snapshot = snapshot_download(
            model,
            revision=overwrite_revision,
            force_download=overwrite_revision is not None,
            allow_patterns=patterns,
            tqdm_class=ProgressReporter,
        )
    except MemoryError:
        raise
    except Exception as error:  # the hub client propagates the errors of its HTTP library and of the file system
        raise DownloadError(f"the download failed: {_describe_failure(model, error)}") from error
    return Path(snapshot)


def remove_partial_files(model: str) -> int:
    """Delete the partial files of killed downloads, which the hub client never resumes. Return the bytes freed."""
    cache_directory = Path(constants.HF_HUB_CACHE)
    repository = repo_folder_name(repo_id=model, repo_type="model")
    freed_bytes = 0
    for path in (cache_directory / repository / "blobs").glob("*.incomplete"):
        # A running download holds this lock. filelock's Timeout is an OSError.
        lock_path = cache_directory / ".locks" / repository / f"{path.name.partition('.')[0]}.lock"
        with suppress(OSError), FileLock(lock_path, blocking=False):
            size = path.stat().st_size
            path.unlink()
            freed_bytes += size
    return freed_bytes


def _describe_failure(model: str, error: Exception) -> str:
    """Return the cause, and a remedy that works in an editor and in a shell."""
    causes = list(iterate_causes(error))
    for cause in causes:
        if isinstance(cause, GatedRepoError):
            return f"the model is gated. Accept its terms at {constants.ENDPOINT}/{model}, then {TOKEN_ADVICE}"
        if isinstance(cause, HfHubHTTPError):
            return _describe_http_error(cause)
        if isinstance(cause, OfflineModeIsEnabled):
            return f"HF_HUB_OFFLINE is set. Unset it and restart the editor or the command. {OFFLINE_ADVICE}"
    root_cause = causes[-1]
    detail = " ".join(str(root_cause).split()[:MAX_CAUSE_WORDS]).rstrip(".") or type(root_cause).__name__
    # The HTTP library wraps the errors of its sockets, so a bare errno comes from the file system.
    if isinstance(error, OSError) and error.errno:
        return f"{detail}. Make {constants.HF_HUB_CACHE} writable and free some disk space, or set HF_HOME"
    return f"{detail}. Check the connection to {constants.ENDPOINT}. The next request tries again. {OFFLINE_ADVICE}"


def _describe_http_error(error: HfHubHTTPError) -> str:
    status_code = error.response.status_code
    if isinstance(error, RepositoryNotFoundError) or status_code == 404:
        return (
            f"the hub has no public model with this id (HTTP {status_code}). Check the spelling, and set `model` to a "
            f"hub id or a directory. {DIRECTORY_HINT}. For a private model, {TOKEN_ADVICE}"
        )
    if status_code in (401, 403):
        return f"the hub denied access (HTTP {status_code}). Check the `model` setting, or {TOKEN_ADVICE}"
    return f"the hub answered HTTP {status_code}. The next request tries again. {OFFLINE_ADVICE}"
