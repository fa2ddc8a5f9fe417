"""Atomic file writes: a crash or a full disk never leaves an incomplete file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


def make_partial_name(name: str) -> str:
    """Return a random temporary name, so that no other writer or existing symlink has it."""
    return f".{name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}"


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the context exits without an error."""
    partial_path = path.with_name(make_partial_name(path.name))
    file = partial_path.open("xb")
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
        _sync_directory(path.parent)
    finally:
        partial_path.unlink(missing_ok=True)


def _sync_directory(directory: Path) -> None:
    """Make a rename durable before older files are pruned. Some file systems do not support it."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(path: Path, data: bytes) -> None:
    with open_atomically(path) as file:
        file.write(data)
