"""Decide where a run resumes from, given its directory and its mirror."""

import secrets
from collections.abc import Callable
from typing import NamedTuple

from cluster.monitoring.writers.jsonl import LOG_NAMES
from cluster.storage.checkpoint_format import Checkpoint
from cluster.storage.log_files import truncate_log
from cluster.storage.mirror import Mirror
from cluster.storage.run_directory import RunDirectory, RunState
from curiosity.core.errors import require


class ResumePoint(NamedTuple):
    run_id: str
    checkpoint: Checkpoint | None
    """None for a new run."""


def check_run(
    directory: RunDirectory, mirror: Mirror | None, check_settings: Callable[[RunState], None]
) -> list[RunState]:
    """Return the state of each copy, after checking that all belong to one run. Read-only."""
    states = [directory.require_run_or_empty()]
    directory.require_no_symlinks(allow_directories=mirror is None)
    states += [mirror.read_state()] if mirror else []
    for state in states:
        check_settings(state)
        require(
            len(state.run_ids) <= 1,
            f"{state.location} contains files of multiple runs "
            f"({' and '.join(sorted(state.run_ids))}). "
            "Move the other run's checkpoints out of it.",
        )
    run_ids = [run_id for state in states for run_id in state.run_ids]
    require(
        len(set(run_ids)) <= 1,
        f"{' and '.join(state.location for state in states)} contain different runs "
        f"({' and '.join(run_ids)}). Give each run its own mirror.",
    )
    return states


def recover_run(
    directory: RunDirectory,
    mirror: Mirror | None,
    check_settings: Callable[[RunState], None],
    log: Callable[[str], None],
) -> ResumePoint:
    """Restore the locked `directory` to the newest valid checkpoint of either copy."""
    states = check_run(directory, mirror, check_settings)
    run_id = next((run_id for state in states for run_id in state.run_ids), secrets.token_hex(8))
    require(run_id.isascii() and run_id.isalnum(), f"The run id {run_id!r} is not alphanumeric.")
    if mirror:
        with mirror.translate_errors():
            mirror.acquire(run_id)
            # The previous owner may have written since the first check.
            states = check_run(directory, mirror, check_settings)
            mirror.fetch()
    checkpoint = directory.checkpoints.find_latest(log)
    if not checkpoint:
        _require_no_progress(directory, states)
    step = checkpoint.counters.step if checkpoint else 0
    if (reached_step := max(state.summary.get("steps", 0) for state in states)) > step:
        log(f"The run reached step {reached_step:,}; its newest valid checkpoint is at {step:,}.")
    directory.checkpoints.quarantine_after(step)
    for name in LOG_NAMES:
        truncate_log(directory.store, name, step)
    return ResumePoint(run_id, checkpoint)


def _require_no_progress(directory: RunDirectory, states: list[RunState]) -> None:
    """Reject a run that has lost its checkpoints: a restart would overwrite its results."""
    locations = " and ".join(state.location for state in states)
    remedy = "Restore a checkpoint, or start a new run in another --out"
    remedy += " and --mirror." if len(states) > 1 else "."
    require(
        not any(state.headers for state in states),
        f"Every checkpoint in {locations} is corrupt. {remedy}",
    )
    sizes = directory.store.list_sizes()
    require(
        not any(state.has_progress for state in states) and not any(map(sizes.get, LOG_NAMES)),
        f"The run in {locations} has results but no checkpoint. {remedy}",
    )
