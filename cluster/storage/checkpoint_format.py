"""Checkpoint serialization: safetensors with checksums, so that loading never runs code."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from cluster.monitoring.records import TrainingCounters
from cluster.storage.migrations import (
    FORMAT,
    FORMAT_1_NETWORK_PREFIXES,
    migrate_arrays,
    migrate_counters,
)
from curiosity.core.errors import InputError, require
from learner import NETWORK_PREFIXES

LENGTH_PREFIX_BYTES = 8
"""A safetensors file starts with the length of its JSON header."""


class CorruptCheckpointError(Exception):
    """A checkpoint file is truncated, malformed or fails its checksum."""


@dataclass(frozen=True)
class RunIdentity:
    run_id: str
    config: str
    """The text of config.yaml."""
    env: dict[str, Any]
    """The environment's id and settings, with its backend's defaults filled in."""


@dataclass(frozen=True)
class Checkpoint:
    arrays: Mapping[str, np.ndarray]
    counters: TrainingCounters
    identity: RunIdentity | None = None
    """None in a checkpoint of release 0.1.0."""
    stored_weights_sha256: str | None = None
    """The hash covers tensor names, so a migrated checkpoint keeps the one in its summary.json."""

    @property
    def weights_sha256(self) -> str:
        return self.stored_weights_sha256 or _hash_weights(self.arrays)


@dataclass(frozen=True)
class CheckpointHeader:
    counters: TrainingCounters
    identity: RunIdentity | None
    sha256: str
    """The checksum of the arrays and counters as stored, before any migration."""
    file_size: int
    format: int


def require_known_format(saved_format: object, location: object) -> None:
    require(
        isinstance(saved_format, int) and saved_format <= FORMAT,
        f"{location} has format {saved_format}, but this version of Foray supports formats up to "
        f"{FORMAT}. Upgrade Foray.",
    )


def encode_checkpoint(checkpoint: Checkpoint) -> bytes:
    counters = json.dumps(asdict(checkpoint.counters))
    metadata = {
        "format": str(FORMAT),
        "progress": counters,
        "sha256": _hash_arrays(checkpoint.arrays, counters),
    }
    if checkpoint.identity:
        metadata["identity"] = json.dumps(asdict(checkpoint.identity))
        metadata["header_sha256"] = _hash_metadata(metadata)
    return safetensors.numpy.save(dict(checkpoint.arrays), metadata)


def get_header_size(data: bytes) -> int:
    return LENGTH_PREFIX_BYTES + int.from_bytes(data[:LENGTH_PREFIX_BYTES], "little")


def decode_header(data: bytes, location: str) -> CheckpointHeader:
    """Parse the header from at least the first `get_header_size(data)` bytes of a file."""
    with _translate_decode_errors(location):
        metadata, file_size = _parse_header(data)
        saved_format = int(metadata["format"])
        require_known_format(saved_format, location)
        if saved_format < 1:
            raise ValueError(f"invalid format {saved_format}")
        identity = None
        if "identity" in metadata or "header_sha256" in metadata:
            if _hash_metadata(metadata) != metadata["header_sha256"]:
                raise ValueError("header checksum mismatch")
            identity = RunIdentity(**json.loads(metadata["identity"]))
        saved_counters = dict(json.loads(metadata["progress"]))
        counters = TrainingCounters(**migrate_counters(saved_counters, saved_format))
        return CheckpointHeader(counters, identity, metadata["sha256"], file_size, saved_format)


def decode_checkpoint(data: bytes, location: str) -> Checkpoint:
    """Verify the checksums of the stored content, then migrate it to the current format."""
    header = decode_header(data, location)
    with _translate_decode_errors(location):
        arrays = safetensors.numpy.load(data)
        if _hash_arrays(arrays, _parse_header(data)[0]["progress"]) != header.sha256:
            raise ValueError("checksum mismatch")
        is_migrated = header.format < FORMAT
        stored_weights_sha256 = _hash_weights(arrays, header.format) if is_migrated else None
        migrated = migrate_arrays(arrays, header.format)
    return Checkpoint(migrated, header.counters, header.identity, stored_weights_sha256)


def _parse_header(data: bytes) -> tuple[dict[str, str], int]:
    """Return the metadata, and the file size that the tensors' offsets imply."""
    header_size = get_header_size(data)
    tensors = dict(json.loads(data[LENGTH_PREFIX_BYTES:header_size]))
    metadata = tensors.pop("__metadata__")
    data_size = max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
    return metadata, header_size + data_size


@contextmanager
def _translate_decode_errors(location: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
        raise CorruptCheckpointError(f"{location} is corrupt ({error}).") from error


def _hash_weights(arrays: Mapping[str, np.ndarray], saved_format: int = FORMAT) -> str:
    prefixes = FORMAT_1_NETWORK_PREFIXES if saved_format == 1 else NETWORK_PREFIXES
    return _hash_arrays({n: a for n, a in arrays.items() if n.startswith(prefixes)})


def _hash_arrays(arrays: Mapping[str, np.ndarray], prefix: str = "") -> str:
    digest = hashlib.sha256(prefix.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _hash_metadata(metadata: Mapping[str, str]) -> str:
    text = "".join(metadata[key] for key in ("identity", "progress", "sha256"))
    return hashlib.sha256(text.encode()).hexdigest()
