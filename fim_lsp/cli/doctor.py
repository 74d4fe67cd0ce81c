"""`fim-lsp doctor`: check the settings, the grammars, the model and the device, and run a self-test."""

import asyncio
import shutil
import subprocess
import time
from argparse import Namespace
from collections.abc import Mapping
from importlib.metadata import version

from fim_lsp.cli.terminal import open_engine
from fim_lsp.common.errors import UserError
from fim_lsp.common.storage import get_config_path
from fim_lsp.completion.context import CompletionContext, Trigger
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.completion.prompt_builder import PromptBuilder
from fim_lsp.config.settings import Settings, load_settings
from fim_lsp.engine.protocol import Engine, ReadyStatus
from fim_lsp.prompt.templates import load_templates
from fim_lsp.syntax.languages import LANGUAGES
from fim_lsp.syntax.tree import load_grammar

SELF_TEST_PREFIX = "import math\n\n\ndef circle_area(radius):\n    return math."


class DoctorReport:
    def __init__(self) -> None:
        self.has_failed = False

    def print_success(self, subject: str, text: str) -> None:
        self._print_line("ok", subject, text)

    def print_note(self, subject: str, text: str) -> None:
        self._print_line("note", subject, text)

    def print_failure(self, subject: str, text: str) -> None:
        self.has_failed = True
        self._print_line("FAIL", subject, text)

    def _print_line(self, level: str, subject: str, text: str) -> None:
        print(f"{level:<5}{subject:<11}{text}", flush=True)


def run(options: Namespace) -> int:
    report = DoctorReport()
    settings = _check_settings(report, options.flags)
    _check_grammars(report)
    asyncio.run(_check_engine(report, settings))
    return int(report.has_failed)


def _check_settings(report: DoctorReport, flags: Mapping[str, str]) -> Settings:
    settings, errors = load_settings(flags=flags)
    for error in errors:
        report.print_failure("settings", error)
    if not errors:
        path = get_config_path()
        report.print_success("settings", str(path) if path.exists() else f"{path} (not found; using the defaults)")
    return settings


def _check_grammars(report: DoctorReport) -> None:
    loaded_names = []
    for language in LANGUAGES:
        try:
            load_grammar(language)
            loaded_names.append(language.name)
        except (ImportError, ValueError) as error:
            package_name = "tree-sitter-" + language.grammar.partition(":")[0].replace("_", "-")
            command = f"pip install --force-reinstall {package_name}"
            report.print_failure("grammars", f"{language.name}: {error}. Run `{command}`.")
    report.print_success("grammars", ", ".join(loaded_names))


async def _check_engine(report: DoctorReport, settings: Settings) -> None:
    start_time = time.perf_counter()
    async with open_engine(settings) as engine:
        try:
            status = await engine.wait_until_ready()
            report.print_success("model", f"{status.display_name}, ready in {time.perf_counter() - start_time:.1f} s")
            _check_prompt_template(report, status, settings)
            _check_device(report, status, settings)
            await _run_self_test(report, engine, settings)
        except UserError as error:
            report.print_failure("model", str(error))


def _check_prompt_template(report: DoctorReport, status: ReadyStatus, settings: Settings) -> None:
    builder = PromptBuilder.for_model(status, settings)
    report.print_success("prompt", f"family {builder.family_name}, layout {builder.order}")
    for name, template in load_templates(settings.families).items():
        missing_tokens = sorted(set(template.sentinels) - set(status.special_tokens))
        if name in settings.families and missing_tokens:
            report.print_note("prompt", f"Your family {name} is not used: this model lacks {' '.join(missing_tokens)}.")


def _check_device(report: DoctorReport, status: ReadyStatus, settings: Settings) -> None:
    description = f"{status.backend_name} on {status.device}"
    if status.device == "cpu":
        description += f", {status.thread_count} threads"
    if not settings.engine_url:
        description += f", torch {version('torch')}"
    report.print_success("device", description)
    for note in status.notes:
        report.print_note("device", note)
    if settings.device == "auto" and not settings.engine_url and (advice := get_unused_gpu_advice(status)):
        report.print_failure("device", advice)


def get_unused_gpu_advice(status: ReadyStatus) -> str | None:
    """Return troubleshooting advice if `nvidia-smi` lists a GPU but the engine is not using CUDA."""
    nvidia_smi = shutil.which("nvidia-smi")
    if status.device == "cuda" or not nvidia_smi:
        return None
    result = subprocess.run([nvidia_smi, "-L"], capture_output=True, text=True)
    if result.returncode or not result.stdout.startswith("GPU"):
        return None
    gpu_name = result.stdout.partition(" (UUID")[0].partition(": ")[2].strip()
    return (
        f"The {gpu_name} is unused. torch is {version('torch')}. If that is a CPU build, install a CUDA build into "
        "this environment: https://pytorch.org/get-started/locally/ gives the command. Otherwise update the NVIDIA "
        "driver, and check CUDA_VISIBLE_DEVICES. Then run `fim-lsp stop`. To stay on the CPU, set `device` to cpu."
    )


async def _run_self_test(report: DoctorReport, engine: Engine, settings: Settings) -> None:
    pipeline = CompletionPipeline(engine, settings, "self_test.py")
    start_time = time.perf_counter()
    completion = (await pipeline.complete(CompletionContext(SELF_TEST_PREFIX, "\n", Trigger.INVOKED))).completion
    latency_ms = (time.perf_counter() - start_time) * 1000
    text = completion.text if completion else ""
    first_line = text.partition("\n")[0]
    result = f"`return math.` was completed with `{first_line}` in {latency_ms:.0f} ms"
    if "pi" in text:
        report.print_success("self-test", result)
    else:
        advice = "Try `fim-lsp models tune`, or another `model`."
        report.print_failure("self-test", f"{result}, but the area of a circle was expected. {advice}")
