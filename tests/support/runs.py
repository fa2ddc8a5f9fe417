"""Helpers that start a small run and inspect its run directory and processes."""

import json
import socket
import time
from contextlib import suppress

import numpy as np
import psutil

import foray

# A task that is learned in seconds, with small batches.
QUICK_SETTINGS = {
    "env": "test_envs:Cue-v0",
    "envs": 8,
    "rollout.unroll": 16,
    "emulator.warmup_steps": 64,
    "learner.minibatches": 2,
    "learner.threads": 1,
    "record.log_steps": 256,
}


def train(directory, preset="ppo", **settings):
    return foray.train(
        foray.make_config(preset, out=directory, **QUICK_SETTINGS | settings), quiet=True
    )


def filter_alive(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            alive += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return alive


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def format_flags(settings):
    return [argument for name, value in settings.items() for argument in (f"--{name}", str(value))]


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} s."
        time.sleep(0.05)
    return result


def read_summary(directory):
    path = directory / "summary.json"
    return json.loads(path.read_text()) if path.exists() else {"steps": 0}


def read_jsonl(directory, name="metrics"):
    return [json.loads(line) for line in (directory / f"{name}.jsonl").read_text().splitlines()]


def assert_steps_increase(directory):
    assert (np.diff([line["step"] for line in read_jsonl(directory)]) > 0).all()
    assert (np.diff([line["step"] for line in read_jsonl(directory, "episodes")]) >= 0).all()
    assert len(read_jsonl(directory, "episodes")) == read_summary(directory)["episodes"]


def train_locally(directory, preset="ppo", **settings):
    """Train without Ray. By default, the only checkpoints are at step 0 and at the end."""
    return train(directory, preset, **{"cluster.backend": "local", "steps": 512} | settings)


def read_files(directory):
    """Return the content of each file under `directory`, by relative name."""
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != ".lock"]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}
