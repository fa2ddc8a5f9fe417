"""Checkpoints and runs of a few bytes, for storage tests that need no training."""

import json
from dataclasses import replace

import numpy as np

from cluster.monitoring.records import TrainingCounters
from cluster.storage.checkpoint_format import Checkpoint, RunIdentity
from cluster.storage.checkpoints import get_file_name
from cluster.storage.migrations import FORMAT
from cluster.storage.mirror import Mirror
from cluster.storage.recovery import recover_run
from cluster.storage.run_directory import RunDirectory


def make_checkpoint(step, score=0.0, run_id="run", **counters):
    return Checkpoint(
        {"agent.core.weight": np.full(1000, step, np.float32)},
        replace(TrainingCounters(step=step, recent_scores=[score]), **counters),
        run_id and RunIdentity(run_id, f"steps: {step}", {"id": f"env-{step}"}),
    )


def list_steps(directory):
    return sorted(int(path.stem[5:]) for path in directory.glob("checkpoints/*.safetensors"))


def corrupt_arrays(directory, step):
    """Change the last byte, which leaves the header and the file size valid."""
    path = directory / get_file_name(step)
    path.write_bytes(path.read_bytes()[:-1] + b"\x07")


def encode_lines(text):
    """Return a log with a line for each word. `2b` is step 2 of history `b`."""
    records = [{"step": int(word[0]), "history": word[1]} for word in text.split()]
    return "".join(json.dumps(record) + "\n" for record in records).encode()


class SyntheticRun:
    """The driver's storage calls. The constructor starts or resumes the run."""

    def __init__(self, path, mirror_path=None):
        path.mkdir(exist_ok=True)
        self.path, self.directory, self.messages = path, RunDirectory(path), []
        self.mirror = mirror_path and Mirror(str(mirror_path), self.directory, self.messages.append)
        self.run_id, self.checkpoint = recover_run(
            self.directory, self.mirror, lambda _: None, self.messages.append
        )
        self.write_summary(self.checkpoint.counters.step if self.checkpoint else 0)
        if self.mirror:
            self.mirror.start_uploads(b"config")

    def write_summary(self, step):
        self.directory.write_summary(
            {"format": FORMAT, "id": self.run_id, "steps": step, "weights_sha256": None}
        )

    def append_lines(self, text):
        with (self.path / "metrics.jsonl").open("ab") as file:
            file.write(encode_lines(text))

    def save(self, *steps, score=0.0, history="a"):
        for step in steps:
            self.append_lines(f"{step}{history}")
            checkpoint = make_checkpoint(step, score, self.run_id)
            pruned = self.directory.checkpoints.save(checkpoint, keep=2)
            self.write_summary(step)
            if self.mirror:
                self.mirror.add_pruned(pruned)
