"""Merges a new copy of a head's runs into the earlier one, without losing any of its content."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

BACKUP_DIRECTORY = ".replaced"
_SUMMARY_FILE = "summary.json"
_HISTORY_PATTERNS = (_SUMMARY_FILE, "*.jsonl", "checkpoints/*.safetensors")
_CHUNK_BYTES = 1 << 20


def read_summary(run_directory: Path) -> dict[str, Any]:
    """Return the run's summary, which is empty if the file is missing or corrupt."""
    try:
        summary = json.loads((run_directory / _SUMMARY_FILE).read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return summary if isinstance(summary, dict) else {}


def merge_copy(source: Path, destination: Path) -> dict[Path, Path]:
    """Move the entries of `source` into `destination`.

    A file is overwritten only by a continuation of it (see `_is_continuation`). Any other file is
    moved to a backup first, as is an entire run whose summary, logs or checkpoints have diverged.

    Returns:
        The backup's path for each path that was backed up.
    """
    backup_root = destination / BACKUP_DIRECTORY / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
    backups = {}

    def merge_directory(new_directory: Path, old_directory: Path) -> None:
        for new in list(new_directory.iterdir()):
            old = old_directory / new.name
            if _is_directory(new) and _is_directory(old) and not _has_diverged(new, old):
                merge_directory(new, old)
                continue
            if old.exists(follow_symlinks=False) and not _is_continuation(new, old):
                backups[old] = backup_root / old.relative_to(destination)
                backups[old].parent.mkdir(parents=True, exist_ok=True)
                old.rename(backups[old])
            new.replace(old)

    merge_directory(source, destination)
    return backups


def _is_directory(path: Path) -> bool:
    return path.is_dir(follow_symlinks=False)


def _has_diverged(new_directory: Path, old_directory: Path) -> bool:
    """Return whether `old_directory` is a run whose history conflicts with `new_directory`."""
    if not (old_directory / _SUMMARY_FILE).exists():
        return False
    pairs = [
        (new_directory / old.relative_to(old_directory), old)
        for pattern in _HISTORY_PATTERNS
        for old in old_directory.glob(pattern)
    ]
    return any(new.exists() and not _is_continuation(new, old) for new, old in pairs)


def _is_continuation(new: Path, old: Path) -> bool:
    """Return whether `new` starts with the content of `old`, or is a summary at no earlier step."""
    if new.is_symlink() and old.is_symlink():
        return new.readlink() == old.readlink()
    if not (new.is_file(follow_symlinks=False) and old.is_file(follow_symlinks=False)):
        return False
    if new.samefile(old):
        return True
    if new.name == _SUMMARY_FILE:
        new_steps, old_steps = (read_summary(path.parent).get("steps") for path in (new, old))
        if isinstance(new_steps, int) and isinstance(old_steps, int):
            return new_steps >= old_steps
    with new.open("rb") as new_file, old.open("rb") as old_file:
        while chunk := old_file.read(_CHUNK_BYTES):
            if new_file.read(len(chunk)) != chunk:
                return False
    return True
