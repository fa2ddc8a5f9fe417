"""The checkpoints of a run directory or a mirror: listing, loading, saving and retention."""

import re
from collections.abc import Callable
from contextlib import suppress

from cluster.storage.checkpoint_format import (
    LENGTH_PREFIX_BYTES,
    Checkpoint,
    CheckpointHeader,
    CorruptCheckpointError,
    decode_checkpoint,
    decode_header,
    encode_checkpoint,
    get_header_size,
)
from cluster.storage.file_store import FileStore
from curiosity.core.atomic_write import PARTIAL_SUFFIX
from curiosity.core.errors import InputError, require

CHECKPOINT_DIRECTORY = "checkpoints"
_HEADER_PREFETCH_BYTES = 2**16

Headers = dict[int, CheckpointHeader | None]
"""By step, in ascending order. None marks a corrupt checkpoint."""


def get_file_name(step: int, suffix: str = "safetensors") -> str:
    return f"{CHECKPOINT_DIRECTORY}/step-{step:012}.{suffix}"


def _find_best_step(headers: Headers) -> int | None:
    """Compare only the scores that average the most episodes, since early ones are noisy."""
    counters = [header.counters for header in headers.values() if header]
    max_count = max((len(saved.recent_scores) for saved in counters), default=0)
    scores = {
        saved.step: saved.score
        for saved in counters
        if saved.score is not None and len(saved.recent_scores) == max_count
    }
    return max(scores, key=scores.__getitem__, default=None)


class CheckpointStore:
    def __init__(self, store: FileStore) -> None:
        self._store = store

    def _get_url(self, step: int) -> str:
        return f"{self._store.url}/{get_file_name(step)}"

    def list_sizes(self) -> dict[int, int]:
        """Return each checkpoint's file size by step, in ascending order."""
        sizes = {
            int(match[1]): size
            for name, size in self._store.list_sizes(CHECKPOINT_DIRECTORY).items()
            if (match := re.fullmatch(r"step-([0-9]{12}|[1-9][0-9]{12,})\.safetensors", name))
        }
        return dict(sorted(sizes.items()))

    def read_headers(self, cached: Headers | None = None) -> Headers:
        """Read all headers, except those in `cached` whose file still has the expected size.

        This detects a truncated file or a corrupt header, but does not verify the arrays.
        """
        headers: Headers = {}
        for step, size in self.list_sizes().items():
            header = (cached or {}).get(step)
            if step in (cached or {}) and (header is None or header.file_size == size):
                headers[step] = header
                continue
            with suppress(FileNotFoundError):  # A live run has pruned it.
                headers[step] = self._read_header(step, size)
        return headers

    def _read_header(self, step: int, size: int) -> CheckpointHeader | None:
        if size <= LENGTH_PREFIX_BYTES:
            return None
        data = self._store.read(get_file_name(step), min(size, _HEADER_PREFETCH_BYTES))
        if len(data) < get_header_size(data) <= size:
            data = self._store.read(get_file_name(step), get_header_size(data))
        try:
            header = decode_header(data, self._get_url(step))
        except CorruptCheckpointError:
            return None
        return header if (header.file_size, header.counters.step) == (size, step) else None

    def read_verified(self, step: int) -> tuple[Checkpoint, bytes]:
        """Return the checkpoint at `step` and its file's content, or raise if it is corrupt."""
        data = self._store.read(get_file_name(step))
        checkpoint = decode_checkpoint(data, self._get_url(step))
        if checkpoint.counters.step != step:
            raise CorruptCheckpointError(
                f"{self._get_url(step)} is corrupt (it contains step {checkpoint.counters.step})."
            )
        return checkpoint, data

    def find_latest(self, log: Callable[[str], None]) -> Checkpoint | None:
        """Return the newest valid checkpoint, if there is one."""
        for step in reversed(self.list_sizes()):
            try:
                return self.read_verified(step)[0]
            except CorruptCheckpointError as error:
                log(str(error))
        return None

    def load(self, selector: int | str | None, log: Callable[[str], None]) -> Checkpoint:
        """Load by `selector`: a step, "best" (by training score) or None (the newest valid)."""
        require(
            selector in (None, "best") or str(selector).isdecimal(),
            f"checkpoint must be a step or `best`, not {selector!r}.",
        )
        directory = f"{self._store.url}/{CHECKPOINT_DIRECTORY}"
        # A live run may prune a file between the listing and the read.
        while True:
            sizes = self.list_sizes()
            require(sizes, f"There is no checkpoint in {directory} yet.")
            try:
                if selector is not None:
                    return self.read_verified(self._select_step(selector, list(sizes)))[0]
                if checkpoint := self.find_latest(log):
                    return checkpoint
                raise InputError(f"Every checkpoint in {directory} is corrupt.")
            except FileNotFoundError:
                if self.list_sizes() == sizes:
                    raise
            except CorruptCheckpointError as error:
                raise InputError(f"{error} Choose another checkpoint.") from error

    def _select_step(self, selector: int | str, steps: list[int]) -> int:
        step = _find_best_step(self.read_headers()) if selector == "best" else int(selector)
        if step is None:
            raise InputError("Cannot select the best checkpoint: none has an episode score.")
        require(
            selector == "best" or step in steps,
            f"There is no checkpoint at step {step}. Saved steps: {', '.join(map(str, steps))}.",
        )
        return step

    def quarantine_after(self, step: int) -> None:
        """Rename the checkpoints after `step`, the newest valid one, to NAME.damaged."""
        for later_step in self.list_sizes():
            if later_step > step:
                name = get_file_name(later_step)
                self._store.write(get_file_name(later_step, "damaged"), self._store.read(name))
                self._store.delete(name)

    def save(self, checkpoint: Checkpoint, keep: int) -> list[CheckpointHeader]:
        """Write `checkpoint`, apply retention and return the headers of the deleted checkpoints.

        Step 0, the newest `keep`, the best and the milestones are retained.
        """
        for name in self._store.list_sizes(CHECKPOINT_DIRECTORY):
            if name.startswith(".step-") and name.endswith(PARTIAL_SUFFIX):
                self._store.delete(f"{CHECKPOINT_DIRECTORY}/{name}")
        self._store.write(get_file_name(checkpoint.counters.step), encode_checkpoint(checkpoint))
        headers = self.read_headers()
        valid_headers = {step: header for step, header in headers.items() if header}
        retained_steps = {
            0,
            checkpoint.counters.step,
            *list(valid_headers)[-keep:],
            _find_best_step(headers),
        }
        pruned = [
            header
            for step, header in valid_headers.items()
            if step not in retained_steps and not header.counters.milestone
        ]
        for header in pruned:
            self._store.delete(get_file_name(header.counters.step))
        return pruned
