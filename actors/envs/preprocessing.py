"""Convert observations of any supported Gymnasium space to the agent's arrays."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from actors.config import EnvConfig, ObservationType
from actors.envs.categories import OneHotEncoder
from actors.envs.frame_stack import push_frames
from actors.envs.image_format import ImageFormat, has_image_rank, infer_image_format
from actors.envs.images import resize_image
from actors.envs.mission import MissionEncoder
from actors.envs.vector_env import Frames
from curiosity.core.errors import InputError, require

SUPPORTED_SPACES = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
MAX_VECTOR_LENGTH = 100_000

KeyPath = tuple[str | int, ...]


def _iterate_leaves(
    space: spaces.Space, path: KeyPath = ()
) -> Iterator[tuple[KeyPath, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        for key, subspace in space.spaces.items():
            yield from _iterate_leaves(subspace, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, subspace in enumerate(space.spaces):
            yield from _iterate_leaves(subspace, (*path, index))
    else:
        yield path, space


def _format_path(path: KeyPath) -> str:
    return "".join(f"[{key!r}]" for key in path)


def _format_key(path: KeyPath) -> str:
    """Return the name of a subspace in the config."""
    return ".".join(map(str, path)) or "observation"


def _select_leaves(space: spaces.Space, config: EnvConfig) -> dict[KeyPath, spaces.Space]:
    """Return the leaves under `observation_keys`, in the order of `space`."""
    leaves = dict(_iterate_leaves(space))
    if config.observation_keys:
        prefixes = {
            path: {_format_key(path[: depth + 1]) for depth in range(len(path) or 1)}
            for path in leaves
        }
        _require_known_keys("keys", config.observation_keys, set().union(*prefixes.values()))
        selected = set(config.observation_keys)
        leaves = {path: leaf for path, leaf in leaves.items() if prefixes[path] & selected}
    _require_known_keys("types", config.observation_types or (), set(map(_format_key, leaves)))
    return leaves


def _require_known_keys(field_suffix: str, keys: Iterable[str], known_keys: set[str]) -> None:
    for key in keys:
        require(
            key in known_keys,
            f"emulator.observation_{field_suffix} names {key!r}, but the available observation "
            f"keys are {', '.join(sorted(known_keys))}.",
        )


class ObservationPreprocessor:
    """Converts an observation to one image and one vector, which are always copies."""

    def __init__(self, space: spaces.Space, config: EnvConfig) -> None:
        self._image_size, self._repeat_pixels = config.image_size, config.preprocessing_version != 1
        self._images: list[tuple[KeyPath, spaces.Box, ImageFormat]] = []
        self._vectors: list[tuple[KeyPath, spaces.Space]] = []
        self._categories: list[tuple[KeyPath, spaces.Space, OneHotEncoder]] = []
        """Declared category arrays. They follow `_vectors` in each frame of the vector."""
        self.unused_observations: tuple[str, ...] = ()
        for path, leaf in _select_leaves(space, config).items():
            declared_type = (config.observation_types or {}).get(_format_key(path))
            self._add_leaf(path, leaf, declared_type, config)
        self._discrete_encoders = {
            path: OneHotEncoder.from_space(_format_key(path), leaf)
            for path, leaf in self._vectors
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
        }
        is_uint8 = all(image_format.is_uint8 for *_, image_format in self._images)
        self._image_dtype = np.uint8 if is_uint8 else np.float32
        self.vector_stack = 1 if config.preprocessing_version == 1 else config.frame_stack or 1
        one_hot_length = sum(encoder.length for *_, encoder in self._categories)
        frame_length = sum(spaces.flatdim(leaf) for _, leaf in self._vectors) + one_hot_length
        self.vector_length = frame_length * self.vector_stack
        """Including all stacked frames."""
        require(
            self._images or self.vector_length,
            f"The observation space {space} has no supported subspace. Wrap the environment so "
            "that it returns Box, Discrete, MultiDiscrete or MultiBinary observations.",
        )
        require(
            config.image_layout is None
            or any(has_image_rank(leaf) for _, leaf in _iterate_leaves(space)),
            f"emulator.image_layout applies to a Box of 2 to 4 axes, and {space} has none.",
        )
        require(
            self.vector_length <= MAX_VECTOR_LENGTH,
            f"The observation flattens to {self.vector_length:,} values; the limit is "
            f"{MAX_VECTOR_LENGTH:,}. Wrap the environment to return fewer, lower "
            "emulator.frame_stack, or set emulator.image_layout if it is an image.",
        )
        self.image_shape: tuple[int, int, int] | None = None
        if self._images:
            channels = sum(
                self._convert_image(np.zeros(leaf.shape, np.uint8), image_format).shape[2]
                for _, leaf, image_format in self._images
            )
            self.image_shape = (self._image_size, self._image_size, channels)
        self.spec_fields: dict[str, Any] = {
            "image": self.image_shape,
            "stack": (config.frame_stack or 1) if self.image_shape else 1,
            "vector": self.vector_length,
            "one_hot_ranges": _list_one_hot_ranges(one_hot_length, frame_length, self.vector_stack),
            "unused_observations": self.unused_observations,
        }
        """The fields of `EnvSpec` that describe observations."""

    def _add_leaf(
        self,
        path: KeyPath,
        leaf: spaces.Space,
        declared_type: ObservationType | None,
        config: EnvConfig,
    ) -> None:
        key, is_supported = _format_key(path), isinstance(leaf, SUPPORTED_SPACES)
        mismatch = f"emulator.observation_types: {key} is {leaf}, so it cannot be {declared_type}."
        if declared_type == "mission":
            is_bytes = leaf.dtype == np.uint8 and len(leaf.shape or ()) == 1
            require(is_bytes or np.dtype(leaf.dtype).kind == "U", mismatch)
            self._categories.append((path, leaf, MissionEncoder(key)))
        elif not is_supported:
            require(declared_type is None, mismatch)
            self.unused_observations += (
                f"observation{_format_path(path)}, a {type(leaf).__name__} space",
            )
        elif declared_type not in (None, "image", "vector"):
            counts = None if isinstance(declared_type, str) else declared_type
            self._categories.append((path, leaf, OneHotEncoder.from_space(key, leaf, counts)))
        elif (
            declared_type != "vector"
            and isinstance(leaf, spaces.Box)
            and (image_format := infer_image_format(leaf, config, is_declared=bool(declared_type)))
        ):
            self._images.append((path, leaf, image_format))
        else:
            require(declared_type != "image", f"{mismatch} An image is a Box of 2 to 4 axes.")
            self._vectors.append((path, leaf))

    def __call__(self, observation: Any) -> Frames:
        """Return one frame per key, without a batch axis. See `stack_vectors`."""
        frames = {}
        if self._images:
            frames["image"] = self._convert_images(observation)
        if self.vector_length:
            vectors = [
                _flatten_leaf(_extract_leaf(observation, path, leaf), leaf)
                for path, leaf in self._vectors
            ]
            for path, leaf, encoder in self._categories:
                vectors.append(encoder(_extract_leaf(observation, path, leaf)[None])[0])
            frames["vector"] = (
                np.concatenate(vectors, dtype=np.float32)
                if len(vectors) > 1
                else vectors[0].astype(np.float32)  # Faster than concatenating one array.
            )
        return frames

    def convert_batch(self, observations: Any, batch_size: int) -> Frames:
        """As a call per observation, for a native vector environment's leaves [B, ...]."""
        frames = {}
        if self._images:
            rows = (index_batch(observations, index) for index in range(batch_size))
            frames["image"] = np.array([self._convert_images(row) for row in rows])
        if self.vector_length:
            vectors = []
            for path, _ in self._vectors:
                values, encoder = _get_item(observations, path), self._discrete_encoders.get(path)
                vectors.append(encoder(values) if encoder else values.reshape(batch_size, -1))
            for path, _, encoder in self._categories:
                vectors.append(encoder(_get_item(observations, path)))
            frames["vector"] = np.concatenate(vectors, axis=1, dtype=np.float32)
        return frames

    def stack_vectors(
        self, frames: Frames, previous: Frames | None, first_indices: list[int]
    ) -> Frames:
        """Return `frames` with its vectors [B, D] replaced by stacks [B, stack × D].

        Args:
            previous: The preceding result. It may be None if all episodes are starting.
            first_indices: The environments that are at the start of an episode.
        """
        if self.vector_stack == 1 or "vector" not in frames:
            return frames
        vectors = frames["vector"]
        output = np.empty((len(vectors), self.vector_stack, vectors.shape[1]), np.float32)
        stacks = previous["vector"] if previous else output
        push_frames(stacks, vectors, first_indices, output=output)
        return frames | {"vector": output.reshape(len(vectors), -1)}

    def render_image(self, observation: Any) -> np.ndarray:
        """Return the first image at its original size, as uint8 RGB. Other dtypes are rescaled."""
        path, leaf, image_format = self._images[0]
        image = _move_channels_last(_extract_leaf(observation, path, leaf), image_format)
        if leaf.dtype != np.uint8:
            image = image.astype(np.float32)
            image = 255 * (image - image.min()) / (np.ptp(image) or 1)
        if image.shape[2] != 3:
            image = image.mean(2, keepdims=True).repeat(3, 2)
        return image.astype(np.uint8)

    def _convert_images(self, observation: Any) -> np.ndarray:
        images = [
            self._convert_image(_extract_leaf(observation, path, leaf), image_format)
            for path, leaf, image_format in self._images
        ]
        return np.concatenate(images, axis=2)

    def _convert_image(self, image: np.ndarray, image_format: ImageFormat) -> np.ndarray:
        converted = np.ascontiguousarray(image, self._image_dtype)
        if image.dtype != converted.dtype == np.uint8 and (converted != image).any():
            raise InputError(
                "The environment returned an image with non-integers or values outside 0 to 255, "
                "which its observation_space excludes. Declare the space as float32."
            )
        image = _move_channels_last(converted, image_format)
        return resize_image(
            image, self._image_size, image_format.to_grayscale, repeat_pixels=self._repeat_pixels
        )


def batch_frames(frames: list[Frames]) -> Frames:
    # np.array is faster than np.stack on small arrays.
    return {key: np.array([frame[key] for frame in frames]) for key in frames[0]}


def index_batch(batch: Any, index: int) -> Any:
    """Return row `index` of an array, or of each array in nested dicts."""
    if isinstance(batch, dict):
        return {key: index_batch(values, index) for key, values in batch.items()}
    return batch[index]


def _list_one_hot_ranges(
    one_hot_length: int, frame_length: int, stack: int
) -> tuple[tuple[int, int], ...]:
    """Return the ranges of the last `one_hot_length` values of each stacked frame."""
    if not one_hot_length:
        return ()
    if one_hot_length == frame_length:
        return ((0, frame_length * stack),)
    stops = range(frame_length, frame_length * stack + 1, frame_length)
    return tuple((stop - one_hot_length, stop) for stop in stops)


def _get_item(observation: Any, path: KeyPath) -> Any:
    for key in path:
        observation = observation[key]
    return observation


def _move_channels_last(image: np.ndarray, image_format: ImageFormat) -> np.ndarray:
    image = np.moveaxis(image, image_format.axes, (0, 1))
    return np.ascontiguousarray(image).reshape(*image.shape[:2], -1)


def _extract_leaf(observation: Any, path: KeyPath, space: spaces.Space) -> np.ndarray:
    """Return the value at `path`, validated against `space`."""
    try:
        observation = _get_item(observation, path)
        value = np.asarray(observation)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"The environment returned no observation{_format_path(path)} that matches {space} "
            f"in its observation_space ({type(error).__name__}: {error})."
        ) from error
    if value.dtype is space.dtype and value.shape == space.shape:
        return value
    if value.dtype.kind == np.dtype(space.dtype).kind == "U":
        return value
    if value.dtype.kind not in "biuf":
        raise InputError(
            f"The environment returned {observation!r:.80} as observation{_format_path(path)}, "
            f"but its observation_space is {space}."
        )
    if value.shape != space.shape:
        require(
            value.size == math.prod(space.shape or ()) and value.ndim <= 1,
            f"The environment returned an observation{_format_path(path)} of shape {value.shape}, "
            f"but its observation_space has shape {space.shape}.",
        )
        value = value.reshape(space.shape or ())
    # Casting other values to uint8 would truncate them or wrap them around.
    if space.dtype == np.uint8 and value.dtype != np.uint8 and (value != value % 256 // 1).any():
        raise InputError(
            f"The environment's observation{_format_path(path)} has non-integers or values "
            "outside 0 to 255, but its observation_space is uint8. Declare the space as float32."
        )
    return value


def _flatten_leaf(value: np.ndarray, space: spaces.Space) -> np.ndarray:
    if isinstance(space, spaces.Box):
        return value.ravel()
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        value = value.astype(space.dtype)
        # One-hot encoding would wrap a value below the range around to another category.
        if not space.contains(value):
            raise InputError(f"The environment returned {value}, which is not in {space}.")
    return np.asarray(spaces.flatten(space, value))
