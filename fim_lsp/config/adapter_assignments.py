"""The user's LoRA adapters and their assignment to workspaces. No file in a workspace can affect an assignment."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from msgspec import MsgspecError, json
from msgspec.structs import replace

from fim_lsp.common.atomic_write import write_atomically
from fim_lsp.common.errors import UserError
from fim_lsp.common.paths import find_repository_root, is_repository
from fim_lsp.common.storage import get_data_directory, remove_directories
from fim_lsp.config.settings import Settings
from fim_lsp.engine.backends.registry import LARGE_MODEL, SMALL_MODEL
from fim_lsp.models.lora import LoraAdapter
from fim_lsp.models.shards import list_converted_directories


def get_adapters_directory() -> Path:
    return get_data_directory() / "adapters"


def get_assignments_path() -> Path:
    return get_data_directory() / "adapters.json"


def list_adapter_names() -> list[str]:
    return sorted(path.name for path in get_adapters_directory().glob("[!.]*") if path.is_dir())


def load_assignments() -> dict[str, str]:
    """Return the adapter names by workspace path."""
    path = get_assignments_path()
    try:
        return json.decode(path.read_bytes(), type=dict[str, str])
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, MsgspecError) as error:
        raise UserError(f"Cannot read {path}: {error}. Delete it, which disables all adapters.") from error


def assign_adapter(workspace: Path, adapter_name: str | None) -> None:
    """Assign `adapter_name` to `workspace`, or remove the workspace's assignment if it is None."""

    def apply_assignment(assignments: dict[str, str]) -> dict[str, str]:
        updated_assignments = assignments | {str(workspace): adapter_name}
        return {path: name for path, name in updated_assignments.items() if name}

    _update_assignments(apply_assignment)


def remove_adapter(adapter_name: str, cache_directory: Path) -> None:
    """Delete the adapter, its assignments, and the converted model weights that it is merged into."""
    _update_assignments(lambda assignments: {path: name for path, name in assignments.items() if name != adapter_name})
    adapter_directory = get_adapters_directory() / adapter_name
    remove_directories([*list_converted_directories(adapter_directory, cache_directory), adapter_directory])


def remove_converted_weights(adapter_name: str, cache_directory: Path) -> None:
    """Delete the adapter's converted weights. Each copy is as large as the model, and can be regenerated."""
    for directory in list_converted_directories(get_adapters_directory() / adapter_name, cache_directory):
        shutil.rmtree(directory, ignore_errors=True)


def find_workspace_root(directory: Path) -> Path:
    """Return the root of the repository that contains `directory`, or else `directory`, with symlinks resolved."""
    resolved_directory = directory.resolve()
    return find_repository_root(resolved_directory) or resolved_directory


def find_assigned_workspace(path: str) -> Path | None:
    """Return the workspace that contains `path`, if it has an adapter. A nested repository is a separate workspace."""
    if not os.path.isabs(path):
        return None
    assignments = load_assignments()
    if not assignments:
        return None
    real_path = Path(os.path.realpath(path))
    for directory in (real_path, *real_path.parents):
        if str(directory) in assignments:
            return directory
        if is_repository(directory):
            break
    return None


def resolve_adapter(path: str, settings: Settings) -> Settings:
    """Return `settings` with `adapter = "auto"` replaced by the adapter for `path`, if there is a compatible one."""
    if settings.adapter != "auto":
        return settings
    workspace = find_assigned_workspace(path)
    if workspace is None:
        return settings
    adapter_name = load_assignments().get(str(workspace), "")
    adapter = LoraAdapter.from_directory(get_adapters_directory() / adapter_name)
    if get_incompatibility_reason(adapter, settings):
        return settings
    return replace(settings, adapter=str(adapter.directory), model=adapter.base_model_name)


def get_incompatibility_reason(adapter: LoraAdapter, settings: Settings) -> str | None:
    """Return why `adapter` is not used with `settings` even where it is assigned, or None if it is used."""
    if settings.engine_url:
        return "No adapter is used while `engine.url` is set."
    if settings.adapter != "auto":
        return "It is used only where the setting `adapter` is auto."
    possible_models = (settings.model,) if settings.model else (SMALL_MODEL, LARGE_MODEL)
    if adapter.base_model_name not in possible_models:
        return f"It is used only where the setting `model` is {adapter.base_model_name}."
    return None


def _update_assignments(transform: Callable[[dict[str, str]], dict[str, str]]) -> None:
    """Replace the stored assignments with the result of `transform`, under a file lock."""
    path = get_assignments_path()
    lock = FileLock(path.with_suffix(".lock"))
    with suppress(OSError):  # the write then fails too, with an error that names the cause
        lock.acquire()
    try:
        write_atomically(path, json.format(json.encode(transform(load_assignments()))))
    finally:
        lock.release()
