"""Run a metrics writer on a thread, so that its errors and delays cannot affect the run."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import numpy as np

MAX_QUEUED_CALLS = 10_000
CLOSE_TIMEOUT_SECONDS = 60.0


class MetricsWriter(Protocol):
    def write_scalars(self, step: int, values: dict[str, float]) -> None: ...

    def write_image(self, step: int, tag: str, rgb: np.ndarray) -> None: ...

    def discard_after(self, step: int) -> None:
        """Discard the values after `step`, if the service can."""

    def close(self, *, has_failed: bool) -> None: ...


class BackgroundWriter:
    """The first error is logged and disables the writer. A full queue drops new calls."""

    def __init__(self, name: str, writer: MetricsWriter, log: Callable[[str], None]) -> None:
        self._name, self._writer, self._log = name, writer, log
        self._calls: queue.Queue[Callable[[MetricsWriter], None]] = queue.Queue(MAX_QUEUED_CALLS)
        self._has_failed = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def submit(self, call: Callable[[MetricsWriter], None]) -> None:
        with suppress(queue.Full, queue.ShutDown):
            self._calls.put_nowait(call)

    def close(self, *, has_failed: bool) -> None:
        self._has_failed = has_failed
        self._calls.shutdown()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)
        if self._thread.is_alive():
            self._log(f"{self._name} did not finish in {CLOSE_TIMEOUT_SECONDS:g} s.")

    def _run(self) -> None:
        try:
            with suppress(queue.ShutDown):
                while True:
                    self._calls.get()(self._writer)
            self._writer.close(has_failed=self._has_failed)
        except Exception as error:
            self._calls.shutdown(immediate=True)
            self._log(f"{self._name} logging stopped ({error!r}). metrics.jsonl is unaffected.")
