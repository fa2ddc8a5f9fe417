"""Upload to the mirror on a thread, so that a slow or failing store does not delay training."""

import queue
import threading
from collections.abc import Callable

from cluster.storage.checkpoint_format import CheckpointHeader
from cluster.storage.mirror import Mirror
from curiosity.core.errors import RunError


class MirrorUploader:
    def __init__(self, mirror: Mirror, log: Callable[[str], None]) -> None:
        self._mirror, self._log = mirror, log
        self._requests: queue.SimpleQueue[list[CheckpointHeader]] = queue.SimpleQueue()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="mirror", daemon=True)
        self._thread.start()

    def request_upload(self, pruned: list[CheckpointHeader]) -> None:
        self._requests.put(pruned)

    def close(self) -> None:
        """Stop the thread and run the final upload. Raise `RunError` if that fails."""
        self._is_closing = True
        self.request_upload([])
        self._thread.join()
        self._drain_requests()
        try:
            self._mirror.upload(is_final=True)
        except Exception as error:  # Each store has its own exception classes.
            raise RunError(
                f"The run is saved, but its mirror {self._mirror.url} is out of date: {error}"
            ) from error

    def _drain_requests(self) -> None:
        while not self._requests.empty():
            self._mirror.add_pruned(self._requests.get())

    def _run(self) -> None:
        while not self._is_closing:
            self._mirror.add_pruned(self._requests.get())
            self._drain_requests()
            try:
                if not self._is_closing:
                    self._mirror.upload()
            except Exception as error:
                self._log(f"Mirror upload failed ({error}). Retrying at the next checkpoint.")
