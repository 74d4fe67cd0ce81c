"""`fim-lsp bench`: replay typing through the real server, and report latency and keystrokes saved."""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import msgspec

from fim_lsp.benchmarks.cursor_jumps import CursorJumpSimulator
from fim_lsp.benchmarks.engine_comparison import compare_engines
from fim_lsp.benchmarks.llama_vim_baseline import LlamaVimBaseline
from fim_lsp.benchmarks.metrics import compute_improvement_ratios, compute_metrics, format_metrics_table
from fim_lsp.benchmarks.startup import measure_idle_usage, measure_torch_import_ms, start_timed_server
from fim_lsp.benchmarks.typing_replay import TypingSimulator
from fim_lsp.cli.terminal import load_strict_settings, load_versus_settings, validate_directories
from fim_lsp.common.errors import UserError
from fim_lsp.config.settings import Settings
from fim_lsp.datasets.replay_samples import ReplaySample, select_replay_samples
from fim_lsp.datasets.workspace_copy import copy_workspaces, remove_sample_lines
from fim_lsp.engine.daemon.address import stop_daemons

# Column headings, which are also `--json` keys.
FIM_LSP_COLUMN = "fim-lsp"
VERSUS_COLUMN = "versus"
BASELINE_COLUMN = "llama.vim"
HUMAN_TYPING_COLUMN = "fim-lsp, human typing"
BUSY_CORE_COLUMN = "one core busy"
CURSOR_JUMPS_COLUMN = "visits"
RATIO_COLUMN = "times better"

# Durations, as multiples of --pause-ms. At its default, the cursor is idle for 1 s after a jump, prefetch requests get
# 0.5 s to finish between replays, and idle usage is measured for 10 s.
CURSOR_IDLE_FACTOR = 25 / 3
COOLDOWN_FACTOR = CURSOR_IDLE_FACTOR / 2
IDLE_USAGE_FACTOR = 250 / 3

Simulators = dict[str, TypingSimulator | CursorJumpSimulator]


def run(options: Namespace) -> int:
    settings = load_strict_settings(options.flags)
    _validate_options(options)
    with copy_workspaces(options.directories) as workspace_copies:
        _run_benchmark(options, settings, workspace_copies)
    return 0


def _validate_options(options: Namespace) -> None:
    validate_directories(options.directories)
    if options.places < 2 or min(options.pause_ms, options.peer_chunks) < 0:
        raise UserError("--places must be 2 or more, and --pause-ms and --peer-chunks 0 or more.")
    if options.plot and not (options.plot.parent.is_dir() and options.plot.suffix in (".png", ".svg")):
        raise UserError(f"--plot is {options.plot}, but must be a .png or .svg file in an existing directory.")
    if options.plot and not find_spec("matplotlib"):
        raise UserError("--plot needs matplotlib. Install it into this environment.")


def _run_benchmark(options: Namespace, settings: Settings, workspaces: list[Path]) -> None:
    samples = select_replay_samples(workspaces, options.places, options.seed)
    baseline = LlamaVimBaseline(options.peer, options.pause_ms, options.peer_chunks) if options.peer else None
    pause_seconds = options.pause_ms / 1000
    server_options = _build_initialization_options(settings)
    versus_options = _build_initialization_options(load_versus_settings(options)) if options.versus else None

    with _isolate_daemons(), ExitStack() as stack:
        # The first start downloads and converts the model if necessary, so it is not measured.
        with start_timed_server(server_options, samples[-1], workspaces):
            pass
        stop_daemons()

        # Each scenario has its own client, so that it gets no prefix cache hits from another scenario's replay.
        plain_client, cold_start_ms = stack.enter_context(start_timed_server(server_options, samples[-1], workspaces))
        human_client, warm_start_ms = stack.enter_context(start_timed_server(server_options, samples[-1], workspaces))
        busy_core_client, _ = stack.enter_context(start_timed_server(server_options, samples[-1], workspaces))
        jump_client, _ = stack.enter_context(start_timed_server(server_options, samples[-1], workspaces))

        simulators: Simulators = {FIM_LSP_COLUMN: TypingSimulator(plain_client, pause_seconds)}
        if versus_options:
            versus_client, _ = stack.enter_context(start_timed_server(versus_options, samples[-1], workspaces))
            simulators[VERSUS_COLUMN] = TypingSimulator(versus_client, pause_seconds)
        if baseline:
            simulators[BASELINE_COLUMN] = TypingSimulator(baseline, pause_seconds)
        if not options.plain_only:
            simulators[HUMAN_TYPING_COLUMN] = TypingSimulator(human_client, pause_seconds, simulate_human=True)
            simulators[BUSY_CORE_COLUMN] = TypingSimulator(busy_core_client, pause_seconds)
            cursor_idle_seconds = CURSOR_IDLE_FACTOR * pause_seconds
            simulators[CURSOR_JUMPS_COLUMN] = CursorJumpSimulator(jump_client, pause_seconds, cursor_idle_seconds)
        _replay_samples(simulators, samples, COOLDOWN_FACTOR * pause_seconds)

        startup_metrics = {
            "initialize ms": plain_client.initialize_ms,
            "cold start ms": cold_start_ms,
            "second window ms": warm_start_ms,
            "import torch ms": measure_torch_import_ms(),
        }
        clients = [plain_client, human_client, busy_core_client, jump_client]
        idle_metrics = measure_idle_usage(clients, round(IDLE_USAGE_FACTOR * pause_seconds, 1))

    columns = {name: compute_metrics(simulator.counters) for name, simulator in simulators.items()}
    if baseline and not settings.engine_url:
        engine_metrics, baseline_metrics = compare_engines(samples, settings, baseline)
        columns[FIM_LSP_COLUMN] |= engine_metrics
        columns[BASELINE_COLUMN] |= baseline_metrics
    if baseline:
        columns[RATIO_COLUMN] = compute_improvement_ratios(columns[FIM_LSP_COLUMN], columns[BASELINE_COLUMN])
    columns[FIM_LSP_COLUMN] |= startup_metrics | idle_metrics
    if options.json:
        print(json.dumps({"engine": plain_client.description, "places": len(samples), **columns}, indent=2))
    else:
        print(f"{plain_client.description}; {len(samples)} samples\n\n{format_metrics_table(columns)}")
    if options.plot:
        from fim_lsp.benchmarks.plot import plot_latencies

        plotted_names = [name for name in (FIM_LSP_COLUMN, BASELINE_COLUMN) if name in simulators]
        plot_latencies({name: simulators[name].counters for name in plotted_names}, options.plot)


def _build_initialization_options(settings: Settings) -> dict[str, object]:
    return msgspec.to_builtins(settings) | {"statistics": False}


def _replay_samples(simulators: Simulators, samples: list[ReplaySample], cooldown_seconds: float) -> None:
    """Replay each sample in every simulator before the next sample, so that background load affects all equally."""
    for index, sample in enumerate(samples):
        print(f"Sample {index + 1} of {len(samples)}", file=sys.stderr)
        for name, simulator in simulators.items():
            background_load = _occupy_cpu_core() if name == BUSY_CORE_COLUMN else nullcontext()
            with remove_sample_lines(sample), background_load:
                time.sleep(cooldown_seconds)
                simulator.replay_sample(sample)


@contextmanager
def _isolate_daemons() -> Iterator[None]:
    """Use a temporary runtime directory, so that the daemons of the user's editors are neither shared nor stopped."""
    with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, XDG_RUNTIME_DIR=directory):
        try:
            yield
        finally:
            stop_daemons()


@contextmanager
def _occupy_cpu_core() -> Iterator[None]:
    """Run a busy loop in a subprocess. It exits when its stdin closes, so it cannot outlive a killed benchmark."""
    script = "import sys, _thread; _thread.start_new_thread(exec, ('while True: pass', {})); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-I", "-c", script], stdin=subprocess.PIPE):
        yield
