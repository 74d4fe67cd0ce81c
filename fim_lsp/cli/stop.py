"""`fim-lsp stop`: stop the running engine daemons."""

from argparse import Namespace

from fim_lsp.engine.daemon.address import stop_daemons


def run(options: Namespace) -> int:
    stopped_count = stop_daemons()
    if stopped_count == 0:
        print("No engine is running.")
    elif stopped_count == 1:
        print("Stopped 1 engine.")
    else:
        print(f"Stopped {stopped_count} engines.")
    return 0
