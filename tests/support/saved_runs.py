"""Untrained run directories for the evaluation and video tests."""

from dataclasses import replace

import torch

from cluster.storage.checkpoint_format import encode_checkpoint
from cluster.storage.checkpoints import get_file_name
from cluster.storage.recorder import Recorder
from cluster.storage.recovery import ResumePoint
from cluster.storage.run_directory import RunDirectory, lock_directory
from learner.state import export_state

from harness import LocalRun

SMALL_SETTINGS = {
    "envs": 2,
    "emulator.image_size": 36,
    "emulator.warmup_steps": 64,
    "rollout.unroll": 16,
    "agent.policy_gain": 3.0,  # Makes the untrained policy sensitive to its input.
    "curiosity.width": 16,
    "curiosity.encoder": "small",
    "learner.precision": "float32",
}


def make_saved_run(path, preset, env, scores=None, **settings):
    """Save a calibrated run at each step in `scores`, with that score and distinct weights."""
    run = LocalRun(preset, env=env, **SMALL_SETTINGS | settings)
    directory = RunDirectory(path)
    with lock_directory(directory.path):
        recorder = Recorder(
            directory,
            run.run_spec.config,
            run.run_spec.env_record,
            ResumePoint(path.name, None),
            print,
        )
        for step, score in (scores or {0: None}).items():
            with torch.no_grad():
                run.learner.agent.policy.bias[0] += 0.1
            recent_scores = [] if score is None else [score]
            recorder.counters = replace(
                recorder.counters, step=step, seconds=1, recent_scores=recent_scores
            )
            recorder.save(export_state(run.learner))
    return run


def remove_identities(path):
    """Remove the run id and config from a run's checkpoints, as in those of release 0.1.0."""
    directory = RunDirectory(path)
    for step in directory.checkpoints.list_sizes():
        checkpoint = replace(directory.checkpoints.read_verified(step)[0], identity=None)
        directory.store.write(get_file_name(step), encode_checkpoint(checkpoint))
    summary = directory.read_summary()
    directory.write_summary({key: value for key, value in summary.items() if key != "id"})
