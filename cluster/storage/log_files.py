"""Truncate and merge the JSON Lines logs, whose lines are in ascending order of `step`."""

import json
from collections import Counter

from cluster.storage.file_store import FileStore

REWOUND_SUFFIX = ".rewound"
"""The suffix of the file that keeps the lines removed from a log."""


def _parse_step(line: bytes) -> float | None:
    """Return None for a corrupt or incomplete line."""
    try:
        return float(json.loads(line)["step"]) if line.endswith(b"\n") else None
    except ValueError, KeyError, TypeError:
        return None


def split_log(data: bytes, step: float) -> tuple[bytes, bytes]:
    """Split after the last valid line whose step is at most `step`."""
    end = len(data)
    while end:
        start = data.rfind(b"\n", 0, end - 1) + 1
        if (line_step := _parse_step(data[start:end])) is not None and line_step <= step:
            break
        end = start
    return data[:end], data[end:]


def _count_lines(data: bytes) -> Counter[bytes]:
    return Counter(line + b"\n" for line in data.splitlines())


def subtract_lines(data: bytes, removed: bytes) -> bytes:
    if removed.startswith(data) and data.endswith(b"\n"):
        return b""
    return b"".join((_count_lines(data) - _count_lines(removed)).elements())


def append_missing_lines(data: bytes, other: bytes) -> bytes:
    missing = subtract_lines(other, data)
    return data + b"\n" * bool(missing and data and not data.endswith(b"\n")) + missing


def merge_logs(primary: bytes, secondary: bytes) -> bytes:
    """Return `primary`, with its missing lines restored from `secondary`.

    If `secondary` lacks some of its lines, the two may be different histories of the run, so
    only the steps before and after the range of `primary` are taken from `secondary`.
    """
    if primary.startswith(secondary):
        return primary
    primary_lines, secondary_lines = _parse_lines(primary), _parse_lines(secondary)
    if Counter(primary_lines) <= Counter(secondary_lines):
        return b"".join(line for _, line in secondary_lines)
    first_step, last_step = primary_lines[0][0], primary_lines[-1][0]
    before = [line for step, line in secondary_lines if step < first_step]
    after = [line for step, line in secondary_lines if step > last_step]
    return b"".join([*before, *(line for _, line in primary_lines), *after])


def _parse_lines(data: bytes) -> list[tuple[float, bytes]]:
    lines = [(_parse_step(line), line) for line in data.splitlines(keepends=True)]
    return [(step, line) for step, line in lines if step is not None]


def save_removed_lines(store: FileStore, name: str, lines: bytes) -> None:
    """Add `lines` to the log's NAME.rewound, except those already in it."""
    existing = store.read_if_present(name + REWOUND_SUFFIX) if lines else b""
    if (extended := append_missing_lines(existing, lines)) != existing:
        store.write(name + REWOUND_SUFFIX, extended)


def truncate_log(store: FileStore, name: str, step: int) -> None:
    """Move the lines after `step`, and an incomplete last line, to NAME.rewound."""
    kept, removed = split_log(store.read_if_present(name), step)
    if removed:
        save_removed_lines(store, name, removed)
        store.write(name, kept)
