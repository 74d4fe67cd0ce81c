"""The last step of `fim-lsp train fim`: evaluate the new adapter, and assign it if it beats the current setup."""

import asyncio
from pathlib import Path

from msgspec.structs import replace
from tqdm import tqdm

from fim_lsp.cli.terminal import load_strict_settings, open_engine, print_warning
from fim_lsp.common.errors import UserError
from fim_lsp.common.tables import format_table
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config import adapter_assignments
from fim_lsp.config.settings import Settings
from fim_lsp.evaluation.sequential_infill import InfillSequence, evaluate_exact_matches
from fim_lsp.evaluation.summary import estimate_grouped_mean, format_estimate
from fim_lsp.models.lora import LoraAdapter
from fim_lsp.retrieval.preamble import read_full_preamble
from fim_lsp.retrieval.preamble_generator import generate_preamble
from fim_lsp.retrieval.project import Project
from fim_lsp.training.run import TrainingRun
from fim_lsp.training.significance import ExactMatches, assess_improvement

# The names of the evaluated variants, which are the row labels of the table.
BASE_MODEL_VARIANT = "model alone"
PREAMBLE_VARIANT = "primer alone"
CURRENT_ADAPTER_VARIANT = "adapter in use"
NEW_ADAPTER_VARIANT = "new adapter"


def validate_adapter(
    training_run: TrainingRun, adapter: LoraAdapter, sequences: list[InfillSequence], settings: Settings
) -> None:
    record = adapter.training_record
    assert record
    name = adapter.directory.name
    current_adapter = _load_current_adapter(training_run, adapter)
    baseline_adapter = None
    if current_adapter and current_adapter.base_model_name == training_run.base_model.name:
        baseline_adapter = current_adapter
    matches_by_variant, baseline_variant = _evaluate_variants(
        training_run, baseline_adapter, adapter, sequences, settings
    )
    loss_change = f"from {record.loss_before:.3f} to {record.loss_after:.3f}"
    print(f"\nAfter {record.tokens:,} tokens, the held-out infilling loss went {loss_change}.\n")
    print(f"{_format_results(matches_by_variant, baseline_variant)}\n")

    baseline_matches = matches_by_variant[baseline_variant] if baseline_variant else None
    is_better, reason = assess_improvement(record, matches_by_variant[NEW_ADAPTER_VARIANT], baseline_matches)
    if current_adapter and not baseline_adapter:
        is_better = False
        reason = f"{current_adapter.directory.name} is on, for another model"
    if is_better:
        adapter_assignments.assign_adapter(training_run.workspace, name)
        print(f"{name} is switched on for {training_run.workspace}: {reason}.")
    else:
        print(f"{name} is left off: {reason}.\nTo use it anyway: fim-lsp adapters use {name}")

    unused_adapter = current_adapter if is_better else adapter
    if unused_adapter and unused_adapter.directory.name not in adapter_assignments.load_assignments().values():
        cache_directory = Path(build_engine_config(settings).cache_directory)
        adapter_assignments.remove_converted_weights(unused_adapter.directory.name, cache_directory)
    if incompatibility_reason := adapter_assignments.get_incompatibility_reason(adapter, load_strict_settings({})):
        print(incompatibility_reason)


def _load_current_adapter(training_run: TrainingRun, new_adapter: LoraAdapter) -> LoraAdapter | None:
    """Return the workspace's adapter, or None if it has none, has `new_adapter`, or has one that no longer loads."""
    base_model = training_run.base_model
    try:
        name = adapter_assignments.load_assignments().get(str(training_run.workspace))
        if name is None or name == new_adapter.directory.name:
            return None
        adapter = LoraAdapter.from_directory(adapter_assignments.get_adapters_directory() / name)
        if adapter.base_model_name == base_model.name:
            adapter.validate_base_model(base_model.name, base_model.directory)
    except UserError:
        print_warning("The workspace's current adapter is incompatible with this model's files, so it is not compared.")
        return None
    return adapter


def _evaluate_variants(
    training_run: TrainingRun,
    baseline_adapter: LoraAdapter | None,
    new_adapter: LoraAdapter,
    sequences: list[InfillSequence],
    settings: Settings,
) -> tuple[dict[str, ExactMatches], str | None]:
    """Return the exact matches of each variant, and the variant that the workspace uses now, if it was evaluated."""
    has_preamble = bool(read_full_preamble(training_run.workspace))
    generated_preamble = "" if has_preamble else generate_preamble(training_run.training_paths, settings.primer_tokens)
    if not (has_preamble or generated_preamble):
        print_warning(
            "The project has no .fimprimer, and its files share too little to generate one, "
            f"so the table has no row {PREAMBLE_VARIANT!r}."
        )
    project = Project(training_run.workspace, list, print_warning, preamble_override=generated_preamble)
    project.wait_until_indexed()

    with_preamble = replace(settings, model=training_run.base_model.name, adapter="none")
    without_preamble = replace(with_preamble, primer_tokens=0)
    workspace_settings = with_preamble if has_preamble else without_preamble
    settings_by_variant = {}
    # A model whose FIM tokens were added for training cannot infill without an adapter.
    if not training_run.base_model.added_token_ids:
        settings_by_variant[BASE_MODEL_VARIANT] = without_preamble
        if has_preamble or generated_preamble:
            settings_by_variant[PREAMBLE_VARIANT] = with_preamble
    for variant, adapter in ((CURRENT_ADAPTER_VARIANT, baseline_adapter), (NEW_ADAPTER_VARIANT, new_adapter)):
        if adapter:
            settings_by_variant[variant] = replace(workspace_settings, adapter=str(adapter.directory))

    matches_by_variant = {}
    for variant, variant_settings in settings_by_variant.items():
        label = f"{variant}, generated" if variant == PREAMBLE_VARIANT and generated_preamble else variant
        matches_by_variant[variant] = asyncio.run(_evaluate_sequences(sequences, variant_settings, project, label))

    if baseline_adapter:
        return matches_by_variant, CURRENT_ADAPTER_VARIANT
    baseline_variant = PREAMBLE_VARIANT if has_preamble else BASE_MODEL_VARIANT
    return matches_by_variant, baseline_variant if baseline_variant in matches_by_variant else None


async def _evaluate_sequences(
    sequences: list[InfillSequence], settings: Settings, project: Project, progress_label: str
) -> ExactMatches:
    async with open_engine(settings) as engine:
        return [
            await evaluate_exact_matches(sequence, engine, settings, project)
            for sequence in tqdm(sequences, progress_label, unit="sequence", mininterval=1)
        ]


def _format_results(matches_by_variant: dict[str, ExactMatches], baseline_variant: str | None) -> str:
    rows = [["", "exact, % (95% interval)", f"gain over the {baseline_variant}" if baseline_variant else ""]]
    for variant, matches in matches_by_variant.items():
        gain = ""
        if baseline_variant and variant != baseline_variant:
            gain = _format_gain(matches, matches_by_variant[baseline_variant])
        rows.append([variant, format_estimate(estimate_grouped_mean(matches)), gain])
    return format_table(rows, left_aligned_column_count=1)


def _format_gain(matches: ExactMatches, baseline_matches: ExactMatches) -> str:
    differences = [
        [is_match - is_baseline_match for is_match, is_baseline_match in zip(sequence, baseline_sequence, strict=True)]
        for sequence, baseline_sequence in zip(matches, baseline_matches, strict=True)
    ]
    return format_estimate(estimate_grouped_mean(differences, signed=True))
