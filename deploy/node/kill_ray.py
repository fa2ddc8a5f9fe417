"""Kills the Ray processes that Foray's scripts started on this machine, and their descendants.

`ray stop` would also kill the user's other Ray processes, such as those of a local run.
"""

import sys
import time
from contextlib import suppress

import psutil

TIMEOUT_SECONDS = 30


def list_cluster_processes() -> set[psutil.Process]:
    """Return the Ray processes that inherited FORAY_CLUSTER from settings.env."""
    current = psutil.Process()
    excluded = {current, *current.parents()}
    processes = set()
    for process in set(psutil.process_iter()) - excluded:
        with suppress(psutil.Error):
            if (
                process.uids().real == current.uids().real
                and "FORAY_CLUSTER" in process.environ()
                and any("/ray/" in argument for argument in process.cmdline())
            ):
                # Ray's workers overwrite their environment when they set their process title.
                processes |= {process, *process.children(recursive=True)}
    return processes - excluded


def main() -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while processes := list_cluster_processes():
        if time.monotonic() > deadline:
            sys.exit(f"These Ray processes remain: {[process.pid for process in processes]}.")
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.2)


if __name__ == "__main__":
    main()
