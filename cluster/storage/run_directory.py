"""The files of a run, in its directory or in its mirror, and the directory's lock."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import filelock
from ruamel.yaml import YAML
from ruamel.yaml.resolver import VersionedResolver

from cluster.config import RunConfig
from cluster.monitoring.writers.jsonl import LOG_NAMES
from cluster.monitoring.writers.wandb import WANDB_ID_FILE
from cluster.storage import checkpoints
from cluster.storage.checkpoint_format import RunIdentity, require_known_format
from cluster.storage.file_store import FileStore
from cluster.storage.log_files import REWOUND_SUFFIX
from curiosity.core.atomic_write import PARTIAL_SUFFIX
from curiosity.core.errors import InputError, require

LOCK_FILE, CONFIG_FILE, SUMMARY_FILE = ".lock", "config.yaml", "summary.json"
TENSORBOARD_DIRECTORY = "tensorboard"
# These do not make a directory non-empty: file managers and new file systems create them.
_IGNORED_FILES = {LOCK_FILE, ".DS_Store", "lost+found"}


class _QuotingResolver(VersionedResolver):
    """Quotes the strings that YAML 1.1 parses as other types, such as `no` and `1:30`."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        is_string = tag == self.DEFAULT_SCALAR_TAG
        return VersionedResolver((1, 1)).resolve(kind, value, implicit) if is_string else tag


def serialize_config(config: RunConfig) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.allow_unicode = False  # Unescaped line separators such as U+0085 do not read back.
    yaml.Resolver = _QuotingResolver
    # Without `out`, the file can start another run, and the directory can be moved.
    yaml.dump({name: value for name, value in asdict(config).items() if name != "out"}, text)
    return text.getvalue()


def drop_ignored_names(names: Iterable[str]) -> set[str]:
    return {name for name in names if not name.endswith(PARTIAL_SUFFIX)} - _IGNORED_FILES


def list_output_directory(directory: Path) -> set[str]:
    """Return the entry names of an output directory, which need not exist."""
    try:
        return drop_ignored_names(entry.name for entry in directory.iterdir())
    except FileNotFoundError:
        return set()
    except NotADirectoryError:
        raise InputError(
            f"{directory} or one of its parents is a file. Set --out to a directory."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from error


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold its exclusive lock."""
    lock = filelock.FileLock(directory / LOCK_FILE, blocking=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{directory} is in use by another run. Choose another --out.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def parse_summary(data: bytes, location: str) -> dict[str, Any] | None:
    """Return None unless `data` is a run's summary."""
    try:
        summary = json.loads(data)
    except ValueError:
        return None
    if not isinstance(summary, dict) or not {"format", "weights_sha256"} <= summary.keys():
        return None
    require_known_format(summary["format"], f"{location}/{SUMMARY_FILE}")
    return summary


@dataclass(frozen=True)
class RunState:
    """The metadata of one copy of a run, read without loading any checkpoint's arrays."""

    location: str
    headers: checkpoints.Headers
    summary: dict[str, Any]
    """Empty if summary.json is missing or corrupt."""
    config_file: bytes
    """Empty if config.yaml is missing."""
    owner_run_id: str | None = None
    """In a mirror, the run id in its owner file."""

    @property
    def is_run(self) -> bool:
        return bool(self.headers or self.summary)

    @property
    def has_progress(self) -> bool:
        return bool(self.headers or self.summary.get("steps"))

    @property
    def identities(self) -> list[RunIdentity]:
        """The identities stored in the checkpoints, oldest first."""
        return [header.identity for header in self.headers.values() if header and header.identity]

    @property
    def run_ids(self) -> set[str]:
        # A summary at step 0 may predate checkpoints that were fetched from a mirror.
        uses_summary = self.summary.get("steps") or (self.headers and not self.identities)
        summary_id = self.summary.get("id") if uses_summary else None
        run_ids = [*(identity.run_id for identity in self.identities), summary_id]
        return set(map(str, [*filter(None, run_ids)] or filter(None, [self.owner_run_id])))

    @property
    def trained_config(self) -> bytes:
        """The config that the newest checkpoint records, and otherwise config.yaml."""
        return self.identities[-1].config.encode() if self.identities else self.config_file

    @property
    def trained_env(self) -> dict[str, Any]:
        """The environment's id and settings, as in `RunIdentity.env`. Empty if unknown."""
        return self.identities[-1].env if self.identities else self.summary.get("env", {})


class RunFiles:
    def __init__(self, store: FileStore) -> None:
        self.store, self.checkpoints = store, checkpoints.CheckpointStore(store)

    def read_summary(self) -> dict[str, Any] | None:
        try:
            return parse_summary(self.store.read_if_present(SUMMARY_FILE), self.store.url)
        except NotADirectoryError, IsADirectoryError:
            return None

    def read_state(self) -> RunState:
        headers, summary = self.checkpoints.read_headers(), self.read_summary() or {}
        config_file = self.store.read_if_present(CONFIG_FILE) if headers or summary else b""
        return RunState(self.store.url, headers, summary, config_file)

    def list_append_only_sizes(self) -> dict[str, int]:
        """Return the sizes of TensorBoard's event files and of the W&B id, by name."""
        sizes = {
            name: size for name, size in self.store.list_sizes().items() if name == WANDB_ID_FILE
        }
        return sizes | {
            f"{TENSORBOARD_DIRECTORY}/{name}": size
            for name, size in self.store.list_sizes(TENSORBOARD_DIRECTORY).items()
            if re.fullmatch(r"events\.out\.tfevents\.[\w.-]+", name)
        }


class RunDirectory(RunFiles):
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config_path = self.path / CONFIG_FILE
        super().__init__(FileStore(str(self.path)))

    def require_run(self) -> RunState:
        state = self.read_state() if self.path.is_dir() else None
        if not (state and state.is_run):
            raise InputError(
                f"{self.path} is not a run directory: "
                f"it has no valid {SUMMARY_FILE} and no checkpoint."
            )
        return state

    def require_run_or_empty(self) -> RunState:
        names, state = list_output_directory(self.path), self.read_state()
        require(
            not names or state.is_run,
            f"{self.path} contains something other than a Foray run ({min(names, default='')}). "
            "Set --out to a new or empty directory.",
        )
        return state

    def require_no_symlinks(self, *, allow_directories: bool) -> None:
        """Reject symlinks: training would write to the target, and a mirror would upload it."""
        names = [
            CONFIG_FILE,
            SUMMARY_FILE,
            *LOG_NAMES,
            *(name + REWOUND_SUFFIX for name in LOG_NAMES),
        ]
        names += [*self.list_append_only_sizes()]
        names += map(checkpoints.get_file_name, self.checkpoints.list_sizes())
        names += (
            [] if allow_directories else [checkpoints.CHECKPOINT_DIRECTORY, TENSORBOARD_DIRECTORY]
        )
        for name in names:
            require(
                not (self.path / name).is_symlink(),
                f"{self.path / name} is a symbolic link. Replace it with a copy of its target.",
            )

    def write_config(self, config: RunConfig) -> None:
        self.store.write(CONFIG_FILE, serialize_config(config).encode())

    def write_summary(self, summary: dict[str, Any]) -> None:
        self.store.write(SUMMARY_FILE, f"{json.dumps(summary, indent=2)}\n".encode())
