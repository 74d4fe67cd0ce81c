"""`fim-lsp adapters`: list, assign, unassign and remove LoRA adapters."""

from argparse import Namespace
from pathlib import Path

from fim_lsp.cli.terminal import load_strict_settings, print_warning, validate_directories
from fim_lsp.common.errors import UserError
from fim_lsp.common.tables import format_table
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config import adapter_assignments
from fim_lsp.models.lora import LoraAdapter


def run(options: Namespace) -> int:
    if "name" in options and options.name not in adapter_assignments.list_adapter_names():
        raise UserError(f"There is no adapter {options.name!r}. `fim-lsp adapters` lists them.")
    if options.action == "use":
        _assign_adapter(_load_adapter(options.name), options.directory)
    elif options.action == "off":
        _unassign_adapter(options.directory)
    elif options.action == "remove":
        engine_config = build_engine_config(load_strict_settings({}))
        adapter_assignments.remove_adapter(options.name, Path(engine_config.cache_directory))
        print(f"Removed {options.name}.")
    else:
        _print_adapters()
    return 0


def _load_adapter(name: str) -> LoraAdapter:
    return LoraAdapter.from_directory(adapter_assignments.get_adapters_directory() / name)


def _assign_adapter(adapter: LoraAdapter, directory: Path | None) -> None:
    """Assign `adapter` to the workspace of `directory`, which defaults to the workspace that it was trained on."""
    if directory is None:
        directory = Path(adapter.training_record.workspace) if adapter.training_record else Path()
    validate_directories([directory])
    workspace = adapter_assignments.find_workspace_root(directory)
    adapter_assignments.assign_adapter(workspace, adapter.directory.name)
    print(f"{adapter.directory.name} is switched on for {workspace}.")
    if incompatibility_reason := adapter_assignments.get_incompatibility_reason(adapter, load_strict_settings({})):
        print_warning(incompatibility_reason)


def _unassign_adapter(directory: Path) -> None:
    directory = directory.resolve()
    workspace = adapter_assignments.find_assigned_workspace(str(directory))
    if not workspace:
        raise UserError(f"No adapter is switched on for {directory}. `fim-lsp adapters` lists the workspaces.")
    adapter_assignments.assign_adapter(workspace, None)
    print(f"{workspace} no longer uses an adapter.")


def _print_adapters() -> None:
    assignments = adapter_assignments.load_assignments()
    rows = []
    for name in adapter_assignments.list_adapter_names():
        try:
            adapter = _load_adapter(name)
        except UserError as error:
            print_warning(str(error))
            continue
        workspaces = [workspace for workspace, assigned_name in assignments.items() if assigned_name == name]
        record = adapter.training_record
        loss_change = f"{record.loss_before:.3f} to {record.loss_after:.3f}" if record else ""
        rows.append([name, ", ".join(workspaces) or "off", adapter.base_model_name, loss_change])
    if not rows:
        print("There are no adapters. `fim-lsp train fim PATH` trains one.")
        return
    print(format_table([["adapter", "workspaces", "model", "held-out loss"], *rows], left_aligned_column_count=4))
    print(f"\nStored in {adapter_assignments.get_adapters_directory()}")
