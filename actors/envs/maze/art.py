"""Procedural textures and sprites. Coordinates are in [0, 1], and y increases downward.

Only apples are bright red and only the goal is gold, so that both are distinct from the walls.
"""

import cv2
import numpy as np

Color = tuple[int, int, int]

TEXTURE_SIZE = 64
SKY = (120, 170, 230), (205, 225, 245)
FLOOR = (70, 62, 58), (135, 118, 100)
"""Like `SKY`, the colors at the top and at the bottom of its half of the frame."""

_CORRIDOR, _ROOM = (50, 140, 135), (150, 85, 185)
_WHITE, _BLACK, _NAVY = (240, 240, 240), (20, 20, 25), (25, 40, 130)
_BLUE, _CYAN, _LIME = (50, 100, 245), (110, 230, 250), (150, 235, 80)
_GREEN, _PINK, _VIOLET = (20, 110, 45), (250, 160, 215), (95, 35, 150)

# Shapes are drawn at this size and then downsampled, for antialiasing.
_CANVAS_SIZE = 256
_X, _Y = np.meshgrid(*[(np.arange(_CANVAS_SIZE) + 0.5) / _CANVAS_SIZE] * 2)


def _make_ellipse_mask(x: float, y: float, half_width: float, half_height: float) -> np.ndarray:
    return ((_X - x) / half_width) ** 2 + ((_Y - y) / half_height) ** 2 < 1


def _make_star_mask(x: float, y: float, radius: float) -> np.ndarray:
    angles = np.arange(10) * np.pi / 5
    radii = radius * np.tile([1, 0.5], 5)
    corners = np.stack([x + radii * np.sin(angles), y - radii * np.cos(angles)], axis=1)
    mask = np.zeros((_CANVAS_SIZE, _CANVAS_SIZE), np.uint8)
    cv2.fillPoly(mask, [np.rint(corners * _CANVAS_SIZE).astype(np.int32)], (1,))
    return mask > 0


def _composite_layers(*layers: tuple[np.ndarray, Color]) -> np.ndarray:
    """Composite (mask, color) layers in order into an RGBA image. Uncovered pixels are zero."""
    image = np.zeros((_CANVAS_SIZE, _CANVAS_SIZE, 4), np.uint8)
    for mask, color in layers:
        image[mask] = (*color, 255)
    return image


def draw_decals() -> list[np.ndarray]:
    """Return framed RGB wall decals, each with a unique shape and color pair."""
    x_distance, y_distance = np.abs(_X - 0.5), np.abs(_Y - 0.5)
    radius, square = np.hypot(x_distance, y_distance), np.maximum(x_distance, y_distance)
    designs = [
        ((radius < 0.38) & (radius > 0.2), _WHITE, _NAVY),  # ring
        (np.minimum(x_distance, y_distance) < 0.11, _GREEN, _WHITE),  # cross
        ((x_distance < (_Y - 0.15) * 0.55) & (_Y < 0.82), _BLACK, _LIME),  # triangle
        (x_distance + y_distance < 0.38, _PINK, _BLACK),  # diamond
        (_Y * 5 % 2 > 1, _WHITE, _BLUE),  # bars
        (_X * 5 % 2 > 1, _VIOLET, _PINK),  # columns
        ((_X < 0.5) == (_Y < 0.5), _BLACK, _WHITE),  # checkerboard
        (np.abs(x_distance - y_distance) < 0.12, _NAVY, _CYAN),  # diagonal cross
        ((radius < 0.36) & ~_make_ellipse_mask(0.66, 0.42, 0.28, 0.28), _CYAN, _BLACK),  # moon
        (np.hypot(x_distance - 0.21, y_distance - 0.21) < 0.15, _LIME, _VIOLET),  # dots
        (x_distance < y_distance, _BLUE, _LIME),  # hourglass
        (np.abs(_Y - 0.3 - x_distance) < 0.16, _WHITE, _GREEN),  # chevron
        ((square < 0.32) & (square > 0.14), _BLUE, _PINK),  # box
        (_X + _Y < 1, _CYAN, _VIOLET),  # halves
    ]
    return [
        _composite_layers((~shape, background), (shape, foreground), (square > 0.44, _BLACK))[
            ..., :3
        ]
        for shape, foreground, background in designs
    ]


def draw_wall(is_in_room: bool, is_shaded: bool, decal: np.ndarray | None = None) -> np.ndarray:
    """Return the texture of one cell's wall, [TEXTURE_SIZE, TEXTURE_SIZE, 3]."""
    brightness = np.full((TEXTURE_SIZE, TEXTURE_SIZE, 1), 0.78 if is_shaded else 1.0)
    brightness[:5] *= 1.3
    brightness[-8:] *= 0.6
    brightness[:, [0, 1, -2, -1]] *= 0.7
    brightness[[21, 22, 38, 39], 2:-2] *= 0.85
    texture = np.rint(brightness * (_ROOM if is_in_room else _CORRIDOR)).astype(np.uint8)
    if decal is not None:
        texture[12:48, 14:50] = cv2.resize(decal, (36, 36), interpolation=cv2.INTER_AREA)
    return texture


def draw_apple() -> np.ndarray:
    """Return a square RGBA sprite whose bottom edge is at floor level."""
    return _composite_layers(
        ((np.abs(_X - 0.5) < 0.035) & (_Y > 0.04) & (_Y < 0.4), (70, 40, 15)),
        (_make_ellipse_mask(0.68, 0.11, 0.17, 0.08), (80, 220, 50)),
        (
            _make_ellipse_mask(0.36, 0.6, 0.33, 0.39) | _make_ellipse_mask(0.64, 0.6, 0.33, 0.39),
            (240, 25, 25),
        ),
        (_make_ellipse_mask(0.27, 0.46, 0.08, 0.12), (255, 150, 140)),
    )


def draw_goal() -> np.ndarray:
    """Return a star on a stand, in the format of `draw_apple`."""
    stand = (np.abs(_X - 0.5) < 0.05 + np.maximum(_Y - 0.84, 0) * 1.5) & (_Y > 0.5)
    return _composite_layers(
        (stand, (255, 150, 0)),
        (_make_star_mask(0.5, 0.49, 0.49), (255, 150, 0)),
        (_make_star_mask(0.5, 0.49, 0.38), (255, 235, 30)),
    )
