"""Startup time, and CPU and memory usage while idle."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from fim_lsp.benchmarks.fim_lsp_client import FimLspClient
from fim_lsp.benchmarks.lsp_client import LspClient
from fim_lsp.benchmarks.metrics import Metrics
from fim_lsp.datasets.replay_samples import ReplaySample
from fim_lsp.engine.daemon.address import list_running_daemons


@contextmanager
def start_timed_server(
    settings: dict[str, object], sample: ReplaySample, workspace_folders: list[Path]
) -> Iterator[tuple[FimLspClient, float]]:
    """Start a server. Yield its client, and the milliseconds from process start to the first completion response."""
    start_time = time.perf_counter()
    with LspClient() as lsp_client:
        client = FimLspClient(lsp_client, settings, workspace_folders)
        client.open_sample(sample, sample.text_above)
        client.request_completion(sample.text_above, sample.text_below, accepted=False)
        yield client, (time.perf_counter() - start_time) * 1000


def measure_torch_import_ms() -> float:
    """Time `import torch` in a new process. Only the second of two runs counts, so that the page cache is warm."""
    for _ in range(2):
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-P", "-c", "import torch, os; os._exit(0)"], check=True)
    return (time.perf_counter() - start_time) * 1000


def measure_idle_usage(clients: list[FimLspClient], idle_seconds: float) -> Metrics:
    servers = [psutil.Process(client.pid) for client in clients]
    daemons = [psutil.Process(daemon.pid) for daemon in list_running_daemons()]
    initial_cpu_ms = _get_total_cpu_ms(servers + daemons)
    time.sleep(idle_seconds)
    return {
        f"CPU ms in {idle_seconds:g} idle seconds": _get_total_cpu_ms(servers + daemons) - initial_cpu_ms,
        "windows": len(servers),
        "engines": len(daemons),
        "largest server, MB": max(process.memory_info().rss for process in servers) / 1e6,
        "resident MB": sum(process.memory_info().rss for process in [servers[0], *daemons]) / 1e6,
    }


def _get_total_cpu_ms(processes: list[psutil.Process]) -> float:
    cpu_times = [process.cpu_times() for process in processes]
    return 1000 * sum(times.user + times.system for times in cpu_times)
