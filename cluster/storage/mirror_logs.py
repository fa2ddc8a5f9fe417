"""Copy the JSON Lines logs between a run directory and its mirror, losing no line of either."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

from cluster.monitoring.writers.jsonl import LOG_NAMES
from cluster.storage.file_store import FileStore
from cluster.storage.log_files import (
    REWOUND_SUFFIX,
    merge_logs,
    save_removed_lines,
    split_log,
    subtract_lines,
)


class _Fingerprint(NamedTuple):
    size: int
    sha256: bytes


def _compute_fingerprint(data: bytes) -> _Fingerprint:
    return _Fingerprint(len(data), hashlib.sha256(data).digest())


class LogReplicator:
    def __init__(self, local: FileStore, remote: FileStore, log: Callable[[str], None]) -> None:
        self._local, self._remote, self._log = local, remote, log
        self._uploaded: dict[str, _Fingerprint] = {}
        self._warned_names: set[str] = set()

    def fetch(self, local_step: int, remote_step: int) -> None:
        """Merge the mirror's logs into the local ones, given each side's newest checkpoint step.

        The side with the later checkpoint has precedence. Lines of either side that the merge
        omits go to the local NAME.rewound.
        """
        for name in LOG_NAMES:
            local, remote = self._local.read_if_present(name), self._remote.read_if_present(name)
            if remote_step > local_step:
                merged = merge_logs(remote, split_log(local, local_step)[0])
            else:
                merged = merge_logs(local, split_log(remote, remote_step)[0])
            for lines in (
                self._remote.read_if_present(name + REWOUND_SUFFIX),
                subtract_lines(remote, merged),
                subtract_lines(local, merged),
            ):
                save_removed_lines(self._local, name, lines)
            if merged != local:
                self._local.write(name, merged)
                if remote_step <= local_step:
                    self._log(f"Restored missing lines of {name} from {self._remote.url}.")

    def reset(self) -> None:
        """Make the mirror's logs equal to the local ones. Afterwards they only grow."""
        for name in LOG_NAMES:
            self._upload_removed_lines(name)
            self._write(name, self._local.read_if_present(name))

    def preserve_remote_lines(self) -> None:
        """Copy lines that only the mirror has to its NAME.rewound, before they are replaced."""
        for name in LOG_NAMES:
            local, remote = self._local.read_if_present(name), self._remote.read_if_present(name)
            save_removed_lines(self._remote, name, subtract_lines(remote, local))

    def upload(self, max_step: int | None) -> None:
        """Upload the lines up to `max_step`, the newest checkpoint: a resume discards the rest."""
        remote_sizes = self._remote.list_sizes()
        for name in LOG_NAMES:
            self._upload_removed_lines(name)
            data, uploaded = self._local.read_if_present(name), self._uploaded[name]
            is_intact = _compute_fingerprint(data[: uploaded.size]) == uploaded
            data = split_log(data, float("inf") if max_step is None else max_step)[0]
            if not is_intact:
                data = merge_logs(self._remote.read_if_present(name), data)
                if name not in self._warned_names:
                    self._warned_names.add(name)
                    self._log(
                        f"{name} is missing lines. The next resume restores them from the mirror."
                    )
            elif len(data) < uploaded.size or len(data) == uploaded.size == remote_sizes.get(name):
                continue
            self._write(name, data)

    def _upload_removed_lines(self, name: str) -> None:
        lines = self._local.read_if_present(name + REWOUND_SUFFIX)
        if self._uploaded.get(name + REWOUND_SUFFIX) != (
            fingerprint := _compute_fingerprint(lines)
        ):
            save_removed_lines(self._remote, name, lines)
            self._uploaded[name + REWOUND_SUFFIX] = fingerprint

    def _write(self, name: str, data: bytes) -> None:
        self._remote.write(name, data)
        self._uploaded[name] = _compute_fingerprint(data)
