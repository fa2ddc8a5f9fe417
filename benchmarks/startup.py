"""Compare the duration of a short local-backend run with that of its third-party imports.

python benchmarks/startup.py
"""

import subprocess
import sys
import tempfile
import time
from statistics import median

ROUND_COUNT = 7
IMPORT_ARGV = ["-c", "import torch, gymnasium, ale_py"]
TRAIN_ARGV = [
    "-m",
    "foray",
    "train",
    "--env=CartPole-v1",
    "--steps=4096",
    "--cluster.backend=local",
]


def measure_seconds(argv: list[str]) -> float:
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        subprocess.run([sys.executable, *argv], cwd=directory, check=True, capture_output=True)
        return time.perf_counter() - start_time


if __name__ == "__main__":
    rounds = [
        (measure_seconds(IMPORT_ARGV), measure_seconds(TRAIN_ARGV)) for _ in range(ROUND_COUNT)
    ]
    import_seconds, train_seconds = map(median, zip(*rounds, strict=True))
    ratios = [train / imports for imports, train in rounds]
    print(f"imports {import_seconds:.2f} s, run {train_seconds:.2f} s")
    print(f"ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
