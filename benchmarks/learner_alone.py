"""Measure the training loop on recorded rollouts, including decoding, copying and weight export.

python benchmarks/learner_alone.py --config examples/large-cluster.yaml learner.cuda_graphs=false

It needs no Ray. A few rollouts of the config's environment are recorded first, and then repeated.
"""

import argparse
import gc
import itertools
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch

import foray
from actors.worker import RolloutWorker
from cluster.config import RunConfig
from cluster.training.builder import make_worker
from cluster.training.prefetcher import RolloutPrefetcher
from cluster.training.rollout_source import DecodedRollout, SourceContext, SourceStatus
from cluster.training.run_spec import make_run_spec
from cluster.training.serialization import encode_message
from cluster.training.trainer import Trainer

RECORDED_ROLLOUT_COUNT = 3
# On a GPU the first update runs eagerly, and the second captures the graphs.
WARMUP_UPDATE_COUNT = 3


class RecordedRolloutSource:
    """A `RolloutSource` with the Ray source's learner-side work, but no actors to wait for."""

    def __init__(self, context: SourceContext) -> None:
        self._context, self._is_warmup = context, True
        self._prefetcher = RolloutPrefetcher(context.device_context)
        self._sender = ThreadPoolExecutor(1)
        self._pending: deque[Future[DecodedRollout]] = deque()
        with closing(make_worker(context.run_spec, 1)) as worker:
            self._warmup_response = self._record_response(worker, restart_index=0)
            self._responses = itertools.cycle(
                [self._record_response(worker, 1) for _ in range(RECORDED_ROLLOUT_COUNT)]
            )

    @staticmethod
    def _record_response(worker: RolloutWorker, restart_index: int) -> Future[bytes]:
        response: Future[bytes] = Future()
        response.set_result(encode_message(worker.collect_rollout(0, restart_index, None, None)))
        return response

    def publish_weights(self, policy_version: int, weights: torch.Tensor) -> None:
        self._is_warmup = False
        self._sender.submit(self._context.device_context.to_host, weights)

    def request_rollouts(self, groups: Iterable[int]) -> None:
        allocate = np.empty if self._is_warmup else self._context.allocate
        for group in groups:
            response = self._warmup_response if self._is_warmup else next(self._responses)
            future = self._sender.submit(lambda response=response: response)
            self._pending.append(self._prefetcher.prefetch(future, group, 0, allocate))

    def get_rollouts(self, count: int, timeout: float) -> list[DecodedRollout]:
        return [self._pending.popleft().result() for _ in range(count)]

    def get_active_actors(self) -> list[int]:
        return [0]

    def get_status(self) -> SourceStatus:
        return SourceStatus([])

    def close(self) -> None:
        self._sender.shutdown()
        self._prefetcher.close()


@dataclass(frozen=True)
class LearnerMeasurement:
    steps_per_second: float
    wait_fraction: float
    """The fraction of wall time spent waiting for rollouts to be decoded."""
    gpu_gigabytes: float | None
    """The allocator's peak, plus the CUDA context."""


def measure_learner(config: RunConfig, seconds: float) -> LearnerMeasurement:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    config = replace(config, steps=10**15, emulator=replace(config.emulator, warmup_steps=64))
    trainer = Trainer(make_run_spec(config), config.learner.device, RecordedRolloutSource)
    learner = trainer.learner
    with closing(trainer.source):
        while learner.updates < WARMUP_UPDATE_COUNT:
            trainer.run_updates(WARMUP_UPDATE_COUNT * config.steps_per_update)
        start_time, updates = time.perf_counter(), []
        while not updates or time.perf_counter() - start_time < seconds:
            updates += trainer.run_updates(config.steps).updates
        elapsed = time.perf_counter() - start_time
    gpu_gigabytes = None
    if learner.device_context.is_cuda:
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        context_bytes = total_bytes - free_bytes - torch.cuda.memory_reserved()
        gpu_gigabytes = (torch.cuda.max_memory_reserved() + context_bytes) / 1e9
    return LearnerMeasurement(
        len(updates) * config.steps_per_update / elapsed,
        sum(update.wait_seconds for update in updates) / elapsed,
        gpu_gigabytes,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="SETTING=VALUE")
    parser.add_argument("--preset")
    parser.add_argument("--config", metavar="FILE.yaml")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    settings = dict(argument.split("=", 1) for argument in options.settings)
    config = foray.make_config(options.preset, options.config, **settings)
    result = measure_learner(config, options.seconds)
    memory = f", {result.gpu_gigabytes:.1f} GB of GPU memory" if result.gpu_gigabytes else ""
    print(f"{result.steps_per_second:,.0f} steps/s, {result.wait_fraction:.0%} waiting{memory}")


if __name__ == "__main__":
    main()
