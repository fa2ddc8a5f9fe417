"""Batched ray caster: one ray per pixel column for the walls, then sprites for the items."""

import functools

import cv2
import numpy as np

from actors.envs.maze import art, layout
from actors.envs.maze.simulation import NUM_APPLES, MazeSimulation
from actors.envs.maze.strips import BLUR_LEVELS, FOCAL_LENGTH, FRAME_SIZE, build_strip_table

_GOAL_SIDE, _APPLE_SIDE = 0.85, 0.5
_ITEM_SIDES = np.array([_GOAL_SIDE] + [_APPLE_SIDE] * NUM_APPLES)
# Near clipping plane. A closer item is beside the agent, and its sprite would be very large.
_MIN_ITEM_DEPTH = 0.2

_PIXELS = np.arange(FRAME_SIZE)
_SLOPES = ((_PIXELS + 0.5 - FRAME_SIZE / 2) / FOCAL_LENGTH).astype(np.float32)
_MAX_DEPTH = np.float32(1e6)


def render_frames(
    mazes: MazeSimulation, env_indices: slice | np.ndarray = slice(None)
) -> np.ndarray:
    """Return new RGB frames of the mazes at `env_indices`, [B, FRAME_SIZE, FRAME_SIZE, 3]."""
    position, heading = mazes.position[env_indices], mazes.heading[env_indices, None]
    cos, sin = np.cos(heading), np.sin(heading)
    columns, wall_depths = _draw_walls(position, cos, sin)

    offsets = layout.CENTERS[mazes.item_cells[env_indices]] - position[:, None]
    forward_offsets = offsets[..., 0] * cos + offsets[..., 1] * sin
    right_offsets = offsets[..., 1] * cos - offsets[..., 0] * sin
    _draw_items(
        columns, wall_depths, forward_offsets, right_offsets, mazes.is_item_present[env_indices]
    )

    frames = np.empty_like(columns)
    for source, frame in zip(columns, frames, strict=True):
        cv2.transpose(source, frame)  # Many times faster than NumPy on three-byte pixels.
    return frames


def _draw_walls(
    position: np.ndarray, cos: np.ndarray, sin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels [B, x, y, 3] and each column's wall depth [B, x].

    `position` is [B, 2]. `cos` and `sin` are those of the heading, [B, 1].
    """
    x, y = position.astype(np.float32).T[..., None]
    cos, sin = cos.astype(np.float32), sin.astype(np.float32)
    ray_x, ray_y = _replace_zeros(cos - sin * _SLOPES), _replace_zeros(sin + cos * _SLOPES)
    x_depths = _cast_rays(layout.X_WALLS, x, y, ray_x, ray_y)
    y_depths = _cast_rays(layout.Y_WALLS, y, x, ray_y, ray_x)
    depths, is_x_wall = np.minimum(x_depths, y_depths), x_depths < y_depths

    # A point slightly in front of the wall lies in the cell that this wall face belongs to.
    hit_depths = depths * np.float32(0.9999)
    hit_x, hit_y = x + hit_depths * ray_x, y + hit_depths * ray_y
    cells = hit_y.astype(np.intp) * layout.COLUMNS + hit_x.astype(np.intp)
    normal_components = np.where(is_x_wall, ray_x, ray_y)
    sides = np.where(is_x_wall, layout.WEST, layout.NORTH) + (normal_components > 0)
    wall_offsets = np.where(is_x_wall, hit_y, hit_x)
    texel_indices = (wall_offsets * art.TEXTURE_SIZE).astype(np.intp) % art.TEXTURE_SIZE

    # A column covers more texels if its wall is more distant or more oblique.
    texels = depths / np.abs(normal_components) * (art.TEXTURE_SIZE / FOCAL_LENGTH)
    blur_levels = np.clip(np.frexp(texels)[1], 0, BLUR_LEVELS - 1)
    table = build_strip_table()
    return table.get_columns(table.slices[cells, sides, blur_levels, texel_indices], depths), depths


def _replace_zeros(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < 1e-6, np.float32(1e-6), values)


def _cast_rays(
    walls: np.ndarray,
    origin_normal: np.ndarray,
    origin_tangent: np.ndarray,
    ray_normal: np.ndarray,
    ray_tangent: np.ndarray,
) -> np.ndarray:
    """Return the depths [B, x] at which rays first hit `walls` [lines, cells per line].

    Origins [B, 1] and directions [B, x] are split into components normal and tangent to the lines.
    """
    line_count, length = walls.shape
    lines = np.arange(line_count, dtype=np.float32)[:, None, None]
    depths = (lines - origin_normal) / ray_normal
    crossings = np.clip(origin_tangent + depths * ray_tangent, 0, length - 0.5)
    is_blocked = walls.take((crossings + lines * length).astype(np.intp)) & (depths > 0)
    return np.where(is_blocked, depths, _MAX_DEPTH).min(axis=0)


def _draw_items(
    columns: np.ndarray,
    wall_depths: np.ndarray,
    forward_offsets: np.ndarray,
    right_offsets: np.ndarray,
    is_present: np.ndarray,
) -> None:
    """Draw items onto `columns` [B, x, y, 3] where they are closer than `wall_depths` [B, x].

    The other arguments are [B, items], with offsets in camera coordinates.
    """
    env_indices, items = np.nonzero(is_present & (forward_offsets > _MIN_ITEM_DEPTH))
    depths = forward_offsets[env_indices, items]
    scales = FOCAL_LENGTH / depths
    sides = np.rint(_ITEM_SIDES[items] * scales).astype(np.intp)
    centers = FRAME_SIZE / 2 + right_offsets[env_indices, items] * scales
    lefts = np.rint(centers - sides / 2).astype(np.intp)
    tops = np.rint(FRAME_SIZE / 2 + scales / 2 - sides).astype(np.intp)
    sprite_xs = _PIXELS - lefts[:, None]
    is_visible = (
        (sprite_xs >= 0)
        & (sprite_xs < sides[:, None])
        & (depths[:, None] < wall_depths[env_indices])
    )

    visible_indices = np.flatnonzero(is_visible.any(axis=1))
    for index in visible_indices[np.argsort(-depths[visible_indices], kind="stable")].tolist():
        side, top, xs = int(sides[index]), int(tops[index]), np.flatnonzero(is_visible[index])
        first, last = max(top, 0), min(top + side, FRAME_SIZE)
        colors, transparency = _scale_sprite(bool(items[index] == 0), side)
        source = sprite_xs[index, xs], slice(first - top, last - top)
        target = env_indices[index], xs, slice(first, last)
        columns[target] = colors[source] + (columns[target] * transparency[source] >> 8)


@functools.cache
def _draw_sprite(is_goal: bool) -> np.ndarray:
    return cv2.transpose(art.draw_goal() if is_goal else art.draw_apple())


@functools.cache
def _scale_sprite(is_goal: bool, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the premultiplied colors and the transparency in [1, 256], both [x, y, 3]."""
    scaled = cv2.resize(_draw_sprite(is_goal), (side, side), interpolation=cv2.INTER_AREA)
    transparency = 256 - scaled[..., 3:].astype(np.uint16)
    return scaled[..., :3].copy(), transparency.repeat(3, axis=2)
