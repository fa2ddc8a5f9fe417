"""Lookup table of every pixel column (strip) that the walls, sky and floor can produce.

The camera has no pitch, so a column depends only on the wall's texture slice and its depth. The
lookup replaces all per-pixel work, and the entries are antialiased, so distant and oblique walls
do not flicker.
"""

import functools
from dataclasses import dataclass

import numpy as np

from actors.envs.maze import art, layout

FRAME_SIZE = 84
FOCAL_LENGTH = FRAME_SIZE / 2
"""In pixels, for a 90° field of view. Walls are one cell high, and the camera is at half that."""
BLUR_LEVELS = art.TEXTURE_SIZE.bit_length()

# Uniform steps in sqrt(height) are about one pixel for near walls and finer for distant ones.
_HEIGHT_COUNT = 128
_ROOT_STEP = 17 / _HEIGHT_COUNT
# Integer weights keep the sums exact, and therefore identical on every machine.
_SUBPIXEL_COUNT = 256


@dataclass(frozen=True)
class StripTable:
    pixels: np.ndarray
    """[heights, slices, FRAME_SIZE, 3]."""
    slices: np.ndarray
    """[CELLS, 4, BLUR_LEVELS, TEXTURE_SIZE]: slice index by cell, side, blur level and texel."""

    def get_columns(self, slices: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """Return the columns [..., FRAME_SIZE, 3] for texture `slices` [...] at `depths` [...]."""
        heights = (np.sqrt(FOCAL_LENGTH / depths) / _ROOT_STEP).astype(np.intp)
        rows = np.minimum(heights, _HEIGHT_COUNT - 1) * self.pixels.shape[1] + slices
        return self.pixels.reshape(-1, FRAME_SIZE, 3).take(rows, axis=0)


@functools.cache
def build_strip_table() -> StripTable:
    textures, texture_of_side = _draw_wall_textures()
    blurred = np.stack([_blur_textures(textures, 2**level) for level in range(BLUR_LEVELS)], axis=1)
    # Most slices repeat, and the table is an order of magnitude smaller without duplicates.
    as_bytes = blurred.reshape(-1, art.TEXTURE_SIZE * 3).view(f"V{art.TEXTURE_SIZE * 3}").ravel()
    distinct, slices = np.unique(as_bytes, return_inverse=True)
    texels = distinct.view(np.uint8).reshape(-1, art.TEXTURE_SIZE, 3).astype(np.float32)
    pixels = np.empty((_HEIGHT_COUNT, len(texels), FRAME_SIZE, 3), np.uint8)
    for index in range(_HEIGHT_COUNT):
        pixels[index] = _project_slices(texels, ((index + 0.5) * _ROOT_STEP) ** 2)
    return StripTable(pixels, slices.reshape(blurred.shape[:3])[texture_of_side])


def _draw_wall_textures() -> tuple[np.ndarray, np.ndarray]:
    """Return the textures [N, x, y, 3] and the texture index of each cell side [CELLS, 4]."""
    # Shading the north and south walls makes corners visible.
    is_shaded = np.arange(4) >= layout.NORTH
    textures = [
        art.draw_wall(is_in_room, shade) for is_in_room in (False, True) for shade in (False, True)
    ]
    texture_of_side = 2 * layout.IS_IN_ROOM[:, None] + is_shaded
    for (cell, side), decal in zip(layout.DECALS, art.draw_decals(), strict=True):
        texture_of_side[cell, side] = len(textures)
        textures.append(art.draw_wall(bool(layout.IS_IN_ROOM[cell]), bool(is_shaded[side]), decal))
    return np.stack(textures).swapaxes(1, 2), texture_of_side


def _blur_textures(textures: np.ndarray, width: int) -> np.ndarray:
    """Replace each run of `width` slices of `textures` [N, x, y, 3] with its mean."""
    runs = textures.reshape(len(textures), -1, width, art.TEXTURE_SIZE, 3)
    return np.rint(runs.mean(axis=2)).astype(np.uint8).repeat(width, axis=1)


def _project_slices(texels: np.ndarray, height: float) -> np.ndarray:
    """Scale `texels` [N, TEXTURE_SIZE, 3] to `height` pixels, between the sky and the floor."""
    edges = FRAME_SIZE / 2 + np.linspace(-height / 2, height / 2, art.TEXTURE_SIZE + 1)
    above_edge = np.rint(np.clip(edges - np.arange(FRAME_SIZE)[:, None], 0, 1) * _SUBPIXEL_COUNT)
    weights = np.diff(above_edge, axis=1).astype(np.float32)
    background = np.concatenate(
        [np.linspace(*half, FRAME_SIZE // 2) for half in (art.SKY, art.FLOOR)]
    )
    weighted_background = (
        np.rint(background).astype(np.float32) * (_SUBPIXEL_COUNT - weights.sum(axis=1))[:, None]
    )
    return np.rint((weights @ texels + weighted_background) / _SUBPIXEL_COUNT)
