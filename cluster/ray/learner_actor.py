"""The Ray actor that hosts a `Trainer`. Its imports are lazy, so the driver loads no PyTorch."""

from functools import partial

import numpy as np

from cluster.monitoring.records import LearnerReport
from cluster.ray.actor_pool import RolloutActorPool
from cluster.ray.resources import ResourceAllocation
from cluster.storage.checkpoint_format import Checkpoint
from cluster.training.run_spec import RunSpec


class LearnerActor:
    """Owns the rollout actors, so Ray terminates them if it dies."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name

    def start(
        self, run_spec: RunSpec, allocation: ResourceAllocation, *checkpoints: Checkpoint | None
    ) -> str:
        """Build the trainer, and return a description of its device.

        This is not in the constructor, whose exceptions Ray would report as the actor's death.
        """
        # Start the actors first, so that they import PyTorch while this process does.
        pool = RolloutActorPool(run_spec, allocation)
        from cluster.ray.request_queue import RayRolloutSource
        from cluster.training.trainer import Trainer

        self._trainer = Trainer(
            run_spec, allocation.device, partial(RayRolloutSource, pool), *checkpoints
        )
        return str(self._trainer.learner.device_context)

    def run_updates(self, until_step: int) -> LearnerReport:
        return self._trainer.run_updates(until_step)

    def export_state(self) -> dict[str, np.ndarray]:
        return self._trainer.export_state()

    def close(self) -> None:
        """Close the environments, which killing this actor would not."""
        self._trainer.source.close()
