"""A copy of a run in any fsspec store, from which another machine can resume.

A checkpoint is verified whenever it is copied, and the only ones deleted are those that local
retention pruned. docs/reliability.md states the invariants.
"""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from cluster.storage import checkpoints
from cluster.storage.checkpoint_format import (
    CheckpointHeader,
    CorruptCheckpointError,
    decode_header,
)
from cluster.storage.checkpoints import Headers, get_file_name
from cluster.storage.file_store import FileStore, get_local_path
from cluster.storage.mirror_logs import LogReplicator
from cluster.storage.run_directory import (
    CONFIG_FILE,
    SUMMARY_FILE,
    TENSORBOARD_DIRECTORY,
    RunDirectory,
    RunFiles,
    RunState,
    drop_ignored_names,
    parse_summary,
)
from curiosity.core.errors import InputError, RunError, require

_OWNER_PATTERN = re.compile(r"owner\.(\w+)\.[0-9a-f]{16}")
"""An empty file owner.RUN_ID.TOKEN names the one process that may write to the mirror."""


class MirrorConflictError(RunError):
    """Another process or run is using the mirror."""


class Mirror:
    def __init__(self, url: str, directory: RunDirectory, log: Callable[[str], None]) -> None:
        if path := get_local_path(url):
            mirror_path, run_path = path.resolve(), directory.path.resolve()
            require(
                not (mirror_path.is_relative_to(run_path) or run_path.is_relative_to(mirror_path)),
                "mirror must not be the run directory, its subdirectory or its parent.",
            )
        self.url, self._local, self._log = url, directory, log
        self._remote = RunFiles(FileStore(url))
        self._logs = LogReplicator(directory.store, self._remote.store, log)
        self._checked_owners: set[str] = set()
        self._remote_headers: Headers = {}
        self._pruned_checksums: dict[int, str] = {}
        """The checksum of each pruned checkpoint that the mirror may still contain, by step."""

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except ImportError as error:
            raise InputError(
                f"mirror: {error}. For S3 and GCS, install foray-rl[cloud]."
            ) from error
        except Exception as error:  # Each store has its own exception classes.
            raise InputError(f"mirror: cannot use {self.url}: {error}") from error

    def read_state(self) -> RunState:
        with self.translate_errors():
            names = drop_ignored_names(self._remote.store.list_sizes())
            state = self._remote.read_state()
        self._checked_owners = _select_owners(names)
        unknown_names = names - {checkpoints.CHECKPOINT_DIRECTORY, TENSORBOARD_DIRECTORY}
        require(
            state.is_run or not unknown_names or self._checked_owners,
            f"mirror: {self.url} contains something other than a Foray run "
            f"({min(unknown_names, default='')}). Set --mirror to a new directory.",
        )
        owner_run_id = min((name.split(".")[1] for name in self._checked_owners), default=None)
        return replace(state, owner_run_id=owner_run_id)

    def _list_owners(self) -> set[str]:
        return _select_owners(self._remote.store.list_sizes())

    def acquire(self, run_id: str) -> None:
        """Replace the owner seen by `read_state`. If that process runs, its next upload fails."""
        self._run_id, self._owner_name = run_id, f"owner.{run_id}.{secrets.token_hex(8)}"
        self._replace_owners(self._checked_owners)

    def _replace_owners(self, previous_owners: set[str]) -> None:
        # Most stores have no exclusive create. Of two processes that write and then list, at
        # least one sees the other.
        store = self._remote.store
        store.write(self._owner_name, b"")
        if self._list_owners() - previous_owners - {self._owner_name}:
            store.delete(self._owner_name)
            raise MirrorConflictError("another process is acquiring the mirror concurrently")
        for name in previous_owners:
            store.delete(name)

    def fetch(self) -> None:
        """Copy the checkpoints and log lines that are missing or corrupt in the run directory."""
        local_headers = _verify_newest(self._local, self._log)
        self._remote_headers = _verify_newest(self._remote, self._log)
        missing_steps = [
            step
            for step, header in self._remote_headers.items()
            if header and not local_headers.get(step)
        ]
        if missing_steps:
            steps_text = ", ".join(f"{step:,}" for step in missing_steps)
            self._log(f"Fetching the checkpoints at steps {steps_text} from {self.url}.")
        # The logs are copied first, so that they never end before a checkpoint.
        self._logs.fetch(_get_newest_step(local_headers), _get_newest_step(self._remote_headers))
        _copy_longer_files(self._remote, self._local)
        for step in reversed(missing_steps):
            try:
                data = self._remote.checkpoints.read_verified(step)[1]
            except CorruptCheckpointError as error:
                self._remote_headers[step] = None
                self._log(str(error))
            else:
                self._local.store.write(get_file_name(step), data)
        if self._owner_name not in self._list_owners():
            raise MirrorConflictError("another process acquired the mirror during the fetch")

    def start_uploads(self, config: bytes) -> None:
        """Upload the config and logs. Call after `fetch`, once the local logs are truncated."""
        self._config = config
        self._remote.store.write(CONFIG_FILE, config)
        self._logs.reset()

    def add_pruned(self, headers: Iterable[CheckpointHeader]) -> None:
        self._pruned_checksums |= {header.counters.step: header.sha256 for header in headers}

    def upload(self, *, is_final: bool = False) -> None:
        """Update the mirror, and raise unless it then has the newest local checkpoint."""
        try:
            self._upload(is_final)
        except Exception:
            self._remote.store.disconnect()
            raise

    def _upload(self, is_final: bool) -> None:
        self._require_ownership()
        self._local.require_no_symlinks(allow_directories=False)
        summary = self._local.store.read_if_present(SUMMARY_FILE)
        local_headers = self._local.checkpoints.read_headers()
        newest_step = max(local_headers, default=0)
        self._logs.upload(None if is_final else newest_step)
        is_verified = self._upload_checkpoints(
            local_headers, verify_newest=bool(self._pruned_checksums)
        )
        _copy_longer_files(self._local, self._remote)
        self._remote.store.write(CONFIG_FILE, self._config)
        if parse_summary(summary, self._local.store.url):
            self._remote.store.write(SUMMARY_FILE, summary)
        for step, sha256 in list(self._pruned_checksums.items()):
            if is_verified and step < newest_step:
                header = self._remote_headers.get(step)
                if header and header.sha256 == sha256:
                    self._remote.store.delete(get_file_name(step))
                del self._pruned_checksums[step]

    def _require_ownership(self) -> None:
        owners = self._list_owners()
        if owners and self._owner_name not in owners:
            raise MirrorConflictError("another process has acquired the mirror")
        # Without an owner the mirror was emptied or replaced, so the cached headers are stale.
        # A header that decides a deletion is always read again.
        cached = {
            step: header
            for step, header in self._remote_headers.items()
            if owners and step not in self._pruned_checksums
        }
        self._remote_headers = self._remote.checkpoints.read_headers(cached)
        for header in self._remote_headers.values():
            if header and header.identity and header.identity.run_id != self._run_id:
                raise MirrorConflictError(
                    f"the mirror has a checkpoint of run {header.identity.run_id}"
                )
        if not owners:
            self._logs.preserve_remote_lines()
            self._replace_owners(set())

    def _upload_checkpoints(self, local_headers: Headers, *, verify_newest: bool) -> bool:
        """Return whether the mirror's copy of the newest checkpoint was written or verified."""
        newest_step, is_verified = max(local_headers, default=None), False
        newest_error = None
        for step, header in reversed(local_headers.items()):
            remote_header = self._remote_headers.get(step)
            if remote_header and (not header or remote_header.sha256 == header.sha256):
                if not (verify_newest and step == newest_step):
                    continue
                with suppress(CorruptCheckpointError):
                    self._remote.checkpoints.read_verified(step)
                    is_verified = True
                    continue
                self._remote_headers[step] = None
            try:
                self._upload_checkpoint(step)
                is_verified |= step == newest_step
            except CorruptCheckpointError as error:
                newest_error = error if step == newest_step else newest_error
            except FileNotFoundError:
                if step in self._local.checkpoints.list_sizes():
                    raise
        if newest_error:
            raise newest_error
        return is_verified

    def _upload_checkpoint(self, step: int) -> None:
        store, name = self._remote.store, get_file_name(step)
        checkpoint, data = self._local.checkpoints.read_verified(step)
        if checkpoint.identity and checkpoint.identity.run_id != self._run_id:
            raise MirrorConflictError(f"the local {name} is from run {checkpoint.identity.run_id}")
        if diverged_header := self._remote_headers.get(step):
            # Two machines resumed from the same checkpoint, and both reached this step.
            suffix = f"{diverged_header.sha256[:8]}.diverged"
            store.write(get_file_name(step, suffix), store.read(name))
        store.write(name, data)
        if (size := self._remote.checkpoints.list_sizes().get(step)) != len(data):
            raise OSError(f"{name} has {size} bytes after an upload of {len(data)}")
        self._remote_headers[step] = decode_header(data, name)


def _select_owners(names: Iterable[str]) -> set[str]:
    return set(filter(_OWNER_PATTERN.fullmatch, names))


def _get_newest_step(headers: Headers) -> int:
    return max((step for step, header in headers.items() if header), default=-1)


def _verify_newest(files: RunFiles, log: Callable[[str], None]) -> Headers:
    """Return the headers, with None for every checkpoint after the newest valid one."""
    headers, latest = files.checkpoints.read_headers(), files.checkpoints.find_latest(log)
    latest_step = latest.counters.step if latest else -1
    return {step: header if step <= latest_step else None for step, header in headers.items()}


def _copy_longer_files(source: RunFiles, target: RunFiles) -> None:
    target_sizes = target.list_append_only_sizes()
    for name, size in source.list_append_only_sizes().items():
        if size > target_sizes.get(name, 0):
            target.store.write(name, source.store.read(name))
