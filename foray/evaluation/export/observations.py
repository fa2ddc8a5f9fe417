"""The part of `ObservationPreprocessor` that tensor operations reproduce exactly."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from actors.config import EnvConfig
from actors.envs.categories import OneHotEncoder
from actors.envs.image_format import ImageFormat
from actors.envs.mission import MAX_WORD_COUNT, VOCABULARY, MissionEncoder, tokenize_mission
from actors.envs.preprocessing import KeyPath, ObservationPreprocessor
from foray.evaluation.export.tensor_spec import TensorSpec


@dataclass(frozen=True)
class _Leaf:
    """One array of an observation."""

    path: KeyPath
    space: Any
    image_format: ImageFormat | None = None
    needs_opencv: bool = False
    """Whether the caller converts it. OpenCV's rounding depends on its build and on the CPU."""
    encoder: OneHotEncoder | None = None


class ObservationReader:
    """Converts one input per array of the observation space to the agent's frames."""

    def __init__(self, space: spaces.Space, config: EnvConfig) -> None:
        self._preprocessor = preprocessor = ObservationPreprocessor(space, config)
        self._config = config
        self.vector_stack = preprocessor.vector_stack
        leaves = [
            _Leaf(path, leaf, image_format, self._needs_opencv(leaf, image_format))
            for path, leaf, image_format in preprocessor._images
        ]
        leaves += [
            _Leaf(path, leaf, encoder=preprocessor._discrete_encoders.get(path))
            for path, leaf in preprocessor._vectors
        ]
        leaves += [
            _Leaf(path, leaf, encoder=encoder) for path, leaf, encoder in preprocessor._categories
        ]
        self._leaves: dict[str, _Leaf] = {}
        for leaf in leaves:
            name = re.sub(r"\W", "_", "_".join(map(str, ["observation", *leaf.path])), flags=re.A)
            while name in self._leaves:
                name += "_"
            self._leaves[name] = leaf
        self.input_specs = {name: self._make_spec(leaf) for name, leaf in self._leaves.items()}

    def describe_sources(self) -> dict[str, dict[str, Any]]:
        """Return each input's keys in the observation, and the conversion left to the caller."""
        return {
            name: {"path": leaf.path, "conversion": self._describe_conversion(leaf)}
            for name, leaf in self._leaves.items()
        }

    def make_inputs(self, observation: Any) -> dict[str, np.ndarray]:
        """Return the inputs for one observation, without a batch axis."""
        inputs = {}
        for name, leaf in self._leaves.items():
            value, spec = observation, self.input_specs[name]
            for key in leaf.path:
                value = value[key]
            inputs[name] = self._convert(np.asarray(value), leaf).astype(spec.dtype)
            inputs[name] = inputs[name].reshape(spec.shape)
        return inputs

    def read_frames(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the float32 "image" [B, H, W, C] and "vector" [B, D] for `inputs` [B, ...]."""
        parts: dict[str, list[Tensor]] = {}
        for name, leaf in self._leaves.items():
            if leaf.image_format:
                parts.setdefault("image", []).append(self._read_image(inputs[name].float(), leaf))
            else:
                parts.setdefault("vector", []).append(_flatten_leaf(inputs[name], leaf.encoder))
        return {key: torch.cat(tensors, -1) for key, tensors in parts.items()}

    def _needs_opencv(self, space: spaces.Box, image_format: ImageFormat) -> bool:
        sides, size = {space.shape[axis] for axis in image_format.axes}, self._config.image_size
        repeats_pixels = self._config.preprocessing_version != 1 and max(sides) <= size
        return image_format.to_grayscale or not (sides == {size} or repeats_pixels)

    def _convert(self, value: np.ndarray, leaf: _Leaf) -> np.ndarray:
        if leaf.image_format and leaf.needs_opencv:
            return self._preprocessor._convert_image(value, leaf.image_format)
        if isinstance(leaf.encoder, MissionEncoder):
            return np.array(
                tokenize_mission(value.tobytes().decode() if value.ndim else str(value))
            )
        return value

    def _make_spec(self, leaf: _Leaf) -> TensorSpec:
        example = self._convert(np.zeros(leaf.space.shape or (), leaf.space.dtype), leaf)
        source = "observation" + "".join(f"[{key!r}]" for key in leaf.path)
        description = f"The environment's {source}, unchanged."
        if conversion := self._describe_conversion(leaf):
            description = f"The environment's {source} after these steps: {'; '.join(conversion)}."
        return TensorSpec(example.dtype.name, example.shape, description)

    def _describe_conversion(self, leaf: _Leaf) -> list[str]:
        """Return Python statements that convert the array `x`, given `np`, `cv2` and `re`."""
        if isinstance(leaf.encoder, MissionEncoder):
            text = "x.tobytes().decode()" if leaf.space.shape else "str(x)"
            return [
                f"words = {list(VOCABULARY)}",
                f"x = [words.index(w) for w in re.findall('[a-z]+', {text}.lower()) if w in words]",
                f"x = np.array(x + [0] * ({MAX_WORD_COUNT} - len(x)))",
            ]
        if not (leaf.image_format and leaf.needs_opencv):
            return []
        axes, size = leaf.image_format.axes, self._config.image_size
        height, width = (leaf.space.shape[axis] for axis in axes)
        dtype = self._convert(np.zeros(leaf.space.shape, leaf.space.dtype), leaf).dtype
        steps = [f"x = np.moveaxis(x, {axes}, (0, 1))"] if axes != (0, 1) else []
        steps.append(f"x = np.ascontiguousarray(x, '{dtype}').reshape({height}, {width}, -1)")
        if leaf.image_format.to_grayscale:
            grayscale = f"cv2.cvtColor(x.reshape({height}, -1, 3), cv2.COLOR_RGB2GRAY)"
            steps.append(f"x = {grayscale}.reshape({height}, {width}, -1)")
        if self._config.preprocessing_version != 1 and max(height, width) <= size:
            rows, columns = (f"np.arange({size}) * {side} // {size}" for side in (height, width))
            steps += [f"x = x[{rows}][:, {columns}]"] * ((height, width) != (size, size))
        elif (height, width) != (size, size):
            resize = f"cv2.resize(x[..., c:c + 4], ({size}, {size}), interpolation=cv2.INTER_AREA)"
            steps.append(f"x = np.dstack([{resize} for c in range(0, x.shape[2], 4)])")
        return steps

    def _read_image(self, images: Tensor, leaf: _Leaf) -> Tensor:
        if leaf.needs_opencv or not leaf.image_format:
            return images
        images = images.movedim(tuple(axis + 1 for axis in leaf.image_format.axes), (1, 2))
        images, size = images[..., None].flatten(3), self._config.image_size
        for axis in (1, 2):
            if images.shape[axis] != size:
                images = images.index_select(axis, torch.arange(size) * images.shape[axis] // size)
        return images


def _flatten_leaf(values: Tensor, encoder: OneHotEncoder | None) -> Tensor:
    """Return `values` [B, ...] as float32 [B, D], one-hot encoded if there is an `encoder`."""
    values = values[..., None].flatten(1)
    if not encoder:
        return values.float()
    columns = np.repeat(np.arange(len(encoder._counts)), encoder._counts)
    categories = np.arange(encoder.length) + (encoder._starts - encoder._offsets)[columns]
    selected = values.long().index_select(1, torch.tensor(columns))
    return (selected == torch.tensor(categories)).float()
