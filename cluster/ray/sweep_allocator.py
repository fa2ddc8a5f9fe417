"""Divides the resources of one Ray cluster among the runs of a sweep."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from cluster.config import RunConfig
from cluster.ray.connection import connect
from cluster.training.callbacks import Callback
from cluster.training.run_spec import RunSpec
from cluster.training.threads import choose_learner_thread_count, count_usable_cores

LEARNERS_PER_GPU = 4


@dataclass(frozen=True)
class SweepResourceAllocator:
    slot_count: int
    """The maximum number of concurrent runs."""
    gpu_count: int
    is_local_cluster: bool
    """Whether the cluster is a local one."""

    def apply_resource_limits(self, config: RunConfig) -> RunConfig:
        """Set the unset actor count, thread count and GPU fraction from one slot's resources."""
        core_count = max(1, count_usable_cores() // self.slot_count)
        learners_per_gpu = math.ceil(self.slot_count / max(1, self.gpu_count))
        # Rounded down, since Ray's resource precision is 0.0001.
        gpu_fraction = config.cluster.gpu_share or (10_000 // learners_per_gpu) / 10_000
        return replace(
            config,
            actors=config.actors
            or min(config.group_count, core_count if self.is_local_cluster else config.group_count),
            learner=replace(
                config.learner, threads=choose_learner_thread_count(config, core_count)
            ),
            cluster=replace(config.cluster, gpu_share=gpu_fraction),
        )

    def has_capacity(self, configs: Sequence[RunConfig]) -> bool:
        """Return whether these results of `apply_resource_limits` can run concurrently.

        A single run always can, with the resources that are available.
        """
        import ray

        actor_count = sum(config.actors or 0 for config in configs)
        gpu_configs = [
            config for config in configs if self.gpu_count and config.learner.device != "cpu"
        ]
        return len(configs) == 1 or (
            len(configs) <= self.slot_count
            and actor_count <= ray.cluster_resources().get("CPU", 0)
            and sum(config.cluster.gpu_share or 1 for config in gpu_configs)
            <= self.gpu_count + 1e-9
        )

    def request_resources(self, configs: Sequence[RunConfig]) -> None:
        """Request CPUs from the autoscaler, which sees no demand from runs that are queued."""
        from ray.autoscaler.sdk import request_resources

        if not self.is_local_cluster:
            request_resources(sum(config.actors or 0 for config in configs[: self.slot_count]))


def count_slots(
    configs: Sequence[RunConfig], *, core_count: int, gpu_count: int, is_local_cluster: bool
) -> int:
    """Return the number of concurrent runs. Locally, each learner and actor needs a core."""
    actor_count = max(config.actors or config.group_count for config in configs)
    # In an existing cluster the actors run on any node, but CPU learners on the driver's.
    if is_local_cluster:
        cpu_limit = core_count // (actor_count + 1)
    else:
        cpu_limit = len(configs) if gpu_count else core_count // 2
    return max(1, min(len(configs), cpu_limit, LEARNERS_PER_GPU * gpu_count or cpu_limit))


@contextmanager
def connect_sweep(
    run_specs: Sequence[RunSpec], callback: Callback, parallel: int | None
) -> Iterator[SweepResourceAllocator]:
    configs = [run_spec.config for run_spec in run_specs]
    parallel = parallel and min(parallel, len(configs))
    with connect(run_specs, callback, parallel_run_count=parallel or 1) as is_local_cluster:
        import ray

        needs_gpu = any(config.learner.device != "cpu" for config in configs)
        gpu_count = int(ray.cluster_resources().get("GPU", 0)) if needs_gpu else 0
        slot_count = parallel or count_slots(
            configs,
            core_count=count_usable_cores(),
            gpu_count=gpu_count,
            is_local_cluster=is_local_cluster,
        )
        allocator = SweepResourceAllocator(slot_count, gpu_count, is_local_cluster)
        try:
            yield allocator
        finally:
            allocator.request_resources([])
