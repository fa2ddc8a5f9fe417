"""The wire format of a rollout: one checksummed zstd frame.

Its content is the header's length, a msgpack header with every field but the frames, and then the
raw frames of each observation key. Frames are environment-major, so that consecutive frames of
one environment are adjacent and compress well.
"""

import math
import struct
from collections.abc import Callable
from compression import zstd
from typing import Any

import msgpack
import numpy as np

from curiosity.data.trajectory import RolloutMessage, Trajectory

MAX_BYTES = 2**31
# Frames are decompressed in chunks that fit the CPU cache.
CHUNK_BYTES = 2**19
HEADER_LENGTH = struct.Struct("<Q")
COMPRESSION_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}

type Allocator = Callable[[tuple[int, ...], np.dtype], np.ndarray]


class CorruptMessageError(ValueError):
    """The bytes are not a complete rollout message of at most `MAX_BYTES`."""


def _pack_array(value: object) -> object:
    if not isinstance(value, np.ndarray):
        raise TypeError(
            f"Episode metrics must be built-in Python values, not {type(value).__name__}"
        )
    return {b"dtype": value.dtype.str, b"shape": value.shape, b"data": value.tobytes()}


def _unpack_array(fields: dict[Any, Any]) -> Any:
    if b"dtype" not in fields:
        return fields
    return np.frombuffer(fields[b"data"], fields[b"dtype"]).reshape(fields[b"shape"])


def encode_message(message: RolloutMessage) -> bytes:
    frames = {key: array.swapaxes(0, 1) for key, array in message.trajectory.frames.items()}
    layouts = {key: (array.shape, array.dtype.str) for key, array in frames.items()}
    fields = vars(message) | {"trajectory": vars(message.trajectory) | {"frames": layouts}}
    header = msgpack.packb(fields, default=_pack_array)
    compressor = zstd.ZstdCompressor(options=COMPRESSION_OPTIONS)
    chunks = [compressor.compress(HEADER_LENGTH.pack(len(header)) + header)]
    for array in frames.values():
        chunks += [compressor.compress(env_frames.tobytes()) for env_frames in array]
    return b"".join([*chunks, compressor.flush()])


def decode_message(data: bytes, allocate: Allocator = np.empty) -> RolloutMessage:
    """Decode `data`, writing the frames into arrays from `allocate(shape, dtype)`."""
    try:
        return _decode_message(data, allocate)
    except (zstd.ZstdError, struct.error, EOFError, ValueError, TypeError, KeyError) as error:
        raise CorruptMessageError(f"Corrupt rollout message: {error}") from error


def _decode_message(data: bytes, allocate: Allocator) -> RolloutMessage:
    decompressor = zstd.ZstdDecompressor()
    (header_length,) = HEADER_LENGTH.unpack(decompressor.decompress(data, HEADER_LENGTH.size))
    _check_size(header_length)
    header = decompressor.decompress(b"", header_length)
    fields = msgpack.unpackb(header, object_hook=_unpack_array, strict_map_key=False)
    frames, byte_count = {}, header_length
    for key, (shape, dtype) in dict(fields["trajectory"]["frames"]).items():
        byte_count += math.prod(shape) * np.dtype(dtype).itemsize
        _check_size(byte_count)
        array = allocate(tuple(shape), np.dtype(dtype))
        _decompress_into(decompressor, array.reshape(-1).view(np.uint8))
        frames[key] = array.swapaxes(0, 1)
    # Reaching the end of the zstd frame verifies its checksum.
    excess = b"" if decompressor.eof else decompressor.decompress(b"", 1)
    if excess or not decompressor.eof or decompressor.unused_data:
        raise ValueError("its length does not match its header")
    trajectory = Trajectory(**fields["trajectory"] | {"frames": frames})
    return RolloutMessage(**fields | {"trajectory": trajectory})


def _decompress_into(decompressor: zstd.ZstdDecompressor, output: np.ndarray) -> None:
    for start in range(0, len(output), CHUNK_BYTES):
        chunk = output[start : start + CHUNK_BYTES]
        chunk[:] = np.frombuffer(decompressor.decompress(b"", len(chunk)), np.uint8, len(chunk))


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise ValueError(f"it declares {byte_count:,} bytes, and the limit is {MAX_BYTES:,}")
