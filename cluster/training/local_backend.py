"""Run the trainer and the environments on the calling thread, without Ray."""

from contextlib import ExitStack
from functools import partial

import torch

from cluster.training.controller import RunController
from cluster.training.rollout_source import LocalRolloutSource
from cluster.training.trainer import Trainer


def run_in_process(controller: RunController) -> None:
    """Train, then restore the caller's PyTorch thread count, cuDNN mode and CPU random state."""
    run_spec, cudnn = controller.run_spec, torch.backends.cudnn
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
        trainer = Trainer(
            run_spec,
            run_spec.config.learner.device,
            LocalRolloutSource,
            controller.recorder.checkpoint,
            controller.source_checkpoint,
        )
        stack.callback(trainer.source.close)
        controller.run(
            lambda method, *arguments: partial(getattr(trainer, method), *arguments),
            str(trainer.learner.device_context),
        )
