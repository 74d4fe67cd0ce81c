"""`fim-lsp status`: list the running engine daemons."""

from argparse import Namespace
from contextlib import suppress

import psutil

from fim_lsp.engine.daemon.address import list_running_daemons


def run(options: Namespace) -> int:
    daemons = list_running_daemons()
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            resident_mb = psutil.Process(daemon.pid).memory_info().rss / 1e6
            model = f"{daemon.model}, {daemon.device}" if daemon.model else "loading"
            clients = "1 client" if daemon.windows == 1 else f"{daemon.windows} clients"
            print(f"{model}: {clients}, {resident_mb:,.0f} MB, process {daemon.pid}, fim-lsp {daemon.version}")
    if not daemons:
        print("No engine is running.")
    return 0
