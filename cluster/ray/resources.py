"""The only settings that depend on the machine: actor count, thread counts and device."""

from dataclasses import dataclass

from cluster.config import RunConfig
from cluster.training.threads import choose_learner_thread_count, count_usable_cores

# glibc returns large blocks to the OS at once, and page-faults them in again at the next update.
# Retaining them, in huge pages, avoids that, and memory use stays at one update's peak.
MALLOC_ENV_VARS = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**33),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
BATCH_CONFIG_GROUPS = {"gpu-workstation": 16, "large-cluster": 128}
"""The number of groups in each batch config under examples/."""
WAIT_LOG_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class ResourceAllocation:
    actor_count: int
    env_thread_count: int
    """Per actor."""
    uses_gpu: bool
    """Whether the learner reserves a GPU."""
    device: str
    """The value of `learner.device` for the learner actor."""


def allocate_resources(
    config: RunConfig, *, is_local_cluster: bool, gpu_count: float
) -> ResourceAllocation:
    """Size a run for a local cluster (`private`) or an existing one, which has `gpus` GPUs."""
    uses_gpu = gpu_count >= 1 and config.learner.device != "cpu"
    if is_local_cluster:
        core_count = count_usable_cores()
        actor_count = config.actors or min(config.group_count, core_count)
        env_thread_count = max(1, core_count // actor_count)
        # `auto` is not resolved, so that the learner reports a GPU that Ray failed to detect.
        return ResourceAllocation(actor_count, env_thread_count, uses_gpu, config.learner.device)
    # Requesting one actor per group makes an autoscaler add nodes.
    actor_count = config.actors or config.group_count
    return ResourceAllocation(actor_count, 1, uses_gpu, "cuda" if uses_gpu else "cpu")


def recommend_batch(config: RunConfig, core_count: int, *, has_gpu: bool) -> str | None:
    """Return advice on the batch settings if most cores would be idle, and otherwise None."""
    busy_core_count = config.group_count + (
        1 if has_gpu else choose_learner_thread_count(config, count_usable_cores())
    )
    if 2 * busy_core_count >= core_count:
        return None
    remedy = "raise --envs or lower --rollout.group_size"
    config_name = (
        "gpu-workstation"
        if core_count <= 2 * BATCH_CONFIG_GROUPS["gpu-workstation"]
        else "large-cluster"
    )
    if has_gpu and config.group_count < BATCH_CONFIG_GROUPS[config_name]:
        remedy = f"start a run with --config examples/{config_name}.yaml, from Foray's repository"
    return (
        f"This run's {config.group_count} groups and its learner keep about {busy_core_count} of "
        f"{core_count} cores busy. To use more, {remedy}."
    )


def format_resource_shortage(resource: str) -> str:
    import ray

    free = ray.available_resources().get(resource, 0)
    total = ray.cluster_resources().get(resource, 0)
    return (
        f"It needs a {resource}, and the cluster has {free:g} free of {total:g}. "
        "Add a node or stop another run; cluster.placement_timeout sets how long to wait."
    )
