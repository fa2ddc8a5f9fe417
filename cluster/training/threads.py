"""The CPU cores that this process may use, and the learner's thread count."""

import os
from pathlib import Path

import psutil

from cluster.config import RunConfig

CPU_QUOTA_PATH = Path("/sys/fs/cgroup/cpu.max")
MAX_LEARNER_THREADS = 16


def count_usable_cores() -> int:
    """Return the minimum of the CPU affinity, the physical core count and the cgroup quota.

    `os.process_cpu_count` gives only the first. It counts hyperthreads, which add little for dense
    kernels, and in a container all of the host's CPUs, even if the quota allows only a few.
    """
    core_count = min(os.process_cpu_count() or 1, psutil.cpu_count(logical=False) or 1)
    return min(core_count, _read_cpu_quota() or core_count)


def _read_cpu_quota() -> int | None:
    if not CPU_QUOTA_PATH.exists():
        return None
    quota, period = CPU_QUOTA_PATH.read_text().split()
    return None if quota == "max" else max(1, int(quota) // int(period))


def choose_learner_thread_count(config: RunConfig, core_count: int) -> int:
    """Return a thread count that is independent of `config.actors`, since it changes rounding."""
    default = max(1, core_count // 2) if config.rollout.lag else core_count
    return config.learner.threads or min(MAX_LEARNER_THREADS, default)
