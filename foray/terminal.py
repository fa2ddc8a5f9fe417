"""Guards for stdout and stderr: write errors, redirection and untrusted text."""

import ctypes
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any


def escape_control_characters(text: str) -> str:
    """Replace control characters other than newline and tab with escapes, such as \\x1b."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


class _GuardedStream:
    def __init__(self, stream: Any, on_broken_pipe: Callable[[], None]) -> None:
        self._stream: Any = stream._stream if isinstance(stream, _GuardedStream) else stream
        self._on_broken_pipe = on_broken_pipe

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discard_on_error():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discard_on_error():
            self._stream.flush()

    @contextmanager
    def _discard_on_error(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError:
            pass
        except OSError as error:
            # Otherwise the buffered text raises again at every flush, including the one at exit.
            null_descriptor = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null_descriptor, self._stream.fileno())
            os.close(null_descriptor)
            if isinstance(error, BrokenPipeError):
                self._on_broken_pipe()


@contextmanager
def guard_output(on_broken_pipe: Callable[[], None]) -> Iterator[None]:
    """Discard any write to `sys.stdout` or `sys.stderr` that fails, instead of raising."""
    stdout: Any = sys.stdout and _GuardedStream(sys.stdout, on_broken_pipe)
    stderr: Any = sys.stderr and _GuardedStream(sys.stderr, on_broken_pipe)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            yield
        finally:
            if stdout:
                stdout.flush()


@contextmanager
def redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect the output of Python code, of C extensions and of subprocesses."""
    sys.stdout.flush()
    saved_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)
