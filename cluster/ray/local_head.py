"""The head process of a local cluster. It shuts Ray down and exits when its stdin closes.

`cluster.ray.local_cluster` starts it, with the variables that confine Ray to this machine.
"""

import json
import logging
import os
import shutil
import sys
from pathlib import Path

import ray


def main() -> None:
    home, cpu_count, has_dashboard = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "True"
    # Redirect Ray's output to stderr, so that stdout carries only the response.
    response_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        context = ray.init(
            address="local",
            num_cpus=cpu_count,
            include_dashboard=has_dashboard,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _temp_dir=str(home),
        )
        addresses = {
            "gcs": ray.get_runtime_context().gcs_address,
            "dashboard": context.dashboard_url,
        }
        print(json.dumps(addresses), file=response_pipe, flush=True)
        sys.stdin.read()
    finally:
        ray.shutdown()
        shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    main()
