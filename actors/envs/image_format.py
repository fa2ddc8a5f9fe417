"""Decide whether a Box observation is an image, and infer its axes and dtype."""

import math
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from actors.config import EnvConfig

# A smaller grid is flattened into the vector.
MIN_IMAGE_SIDE = 12
# Without pixel bounds, only a channel axis and this size distinguish an image from a table.
MIN_UNBOUNDED_IMAGE_SIDE = 32
MAX_ASPECT_RATIO = 4


@dataclass(frozen=True)
class ImageFormat:
    axes: tuple[int, int]
    """The height and width axes. The other axes become channels."""
    is_uint8: bool
    """Whether it is stored as uint8 rather than float32."""
    to_grayscale: bool


def has_image_rank(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and 2 <= len(space.shape) <= 4


def infer_image_format(
    space: spaces.Box, config: EnvConfig, *, is_declared: bool = False
) -> ImageFormat | None:
    """Return None if `space` is a vector. `is_declared` makes any Box of 2 to 4 axes an image."""
    if not has_image_rank(space) or (config.image_layout == "flat" and not is_declared):
        return None
    shape, is_version_1 = space.shape, config.preprocessing_version == 1
    first_axis = len(shape) - (3 if _is_channels_last(shape, config) else 2)
    axes = first_axis, first_axis + 1
    sides = [shape[axis] for axis in axes]
    channel_shape = [length for axis, length in enumerate(shape) if axis not in axes]
    if not (config.image_layout or is_declared) and (
        min(sides) < MIN_IMAGE_SIDE or (not is_version_1 and _is_table(space, sides))
    ):
        return None
    is_rgb = math.prod(channel_shape) == 3 or (not is_version_1 and channel_shape[-1:] == [3])
    if is_version_1:
        is_uint8 = space.dtype == np.uint8
    elif max(sides) > config.image_size:
        # Shrinking averages pixels, and rounding would erase values of a small range.
        is_uint8 = space.dtype == np.uint8 and bool(space.high.max() == 255)
    else:
        # Floats stay floats: their declared bounds are too often wrong to round them by.
        is_integer = space.low.dtype.kind in "biu"
        is_uint8 = is_integer and bool(0 <= space.low.min() <= space.high.max() <= 255)
    return ImageFormat(axes, is_uint8, bool(config.grey) and is_rgb)


def _is_channels_last(shape: tuple[int, ...], config: EnvConfig) -> bool:
    if len(shape) == 2:
        return False
    if config.image_layout:
        return config.image_layout == "channels_last"
    first, middle, last = shape[-3:]
    # Two adjacent axes of equal length are the height and width of a square image.
    if config.preprocessing_version != 1 and first != last and middle in (first, last):
        return middle == first
    return last <= first


def _is_table(space: spaces.Box, sides: list[int]) -> bool:
    """Detect a feature table, whose columns differ in scale and so cannot use one pixel std."""
    if space.dtype == np.uint8:
        return False
    if max(sides) > MAX_ASPECT_RATIO * min(sides):
        return True
    low, high = space.low.min(), space.high.max()
    is_uniform = low == space.low.max() and high == space.high.min()
    has_pixel_bounds = is_uniform and low in (-1, -0.5, 0) and high <= 255
    is_large = len(space.shape) > 2 and min(sides) >= MIN_UNBOUNDED_IMAGE_SIDE
    return not (has_pixel_bounds or is_large)
