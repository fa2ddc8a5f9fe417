"""The maze's fixed layout.

Lengths are in cells. x runs east along a row and y south along a column, so a cell's index is
`floor(y) * COLUMNS + floor(x)`.
"""

import numpy as np

# "r" marks the room with a different wall color. An arrow points at a wall with a decal.
ASCII_MAP = """
+-+-+-+-+-+-+-+-+-+-+
|^   >|<   ^    |  >|
+ +-+ + +-+-+-+ + + +
| |    >|r r r|v  | |
+ + +-+-+ + + +-+-+ +
|  v|<   r r r|<    |
+ +-+ +-+-+-+ + +-+-+
|     |^    | |    ^|
+-+ +-+ +-+ + +-+-+ +
|<      |<          |
+-+-+-+-+-+-+-+-+-+-+
"""

WEST, EAST, NORTH, SOUTH = range(4)

_SYMBOLS = np.array([list(line) for line in ASCII_MAP.strip().splitlines()])
_CELL_SYMBOLS = _SYMBOLS[1::2, 1::2].ravel()

ROWS, COLUMNS = _SYMBOLS.shape[0] // 2, _SYMBOLS.shape[1] // 2
CELLS = ROWS * COLUMNS

CENTERS = np.stack([np.arange(CELLS) % COLUMNS, np.arange(CELLS) // COLUMNS], axis=1) + 0.5
"""[CELLS, 2]: x and y."""

X_WALLS = (_SYMBOLS[1::2, ::2] == "|").T
"""[COLUMNS + 1, ROWS]: whether each row has a wall at each integer x."""

Y_WALLS = _SYMBOLS[::2, 1::2] == "-"
"""[ROWS + 1, COLUMNS]: whether each column has a wall at each integer y."""

HAS_WALL = np.stack([X_WALLS[:-1].T, X_WALLS[1:].T, Y_WALLS[:-1], Y_WALLS[1:]], 2).reshape(CELLS, 4)
"""[CELLS, 4]: whether a cell has a wall to its west, east, north and south."""

NEIGHBORS = np.arange(CELLS)[:, None] + np.where(HAS_WALL, 0, [-1, 1, -COLUMNS, COLUMNS])
"""[CELLS, 4]: the next cell on each side, or the cell itself where there is a wall."""

IS_IN_ROOM = _CELL_SYMBOLS == "r"

DECALS = [
    (cell, "<>^v".index(symbol)) for cell, symbol in enumerate(_CELL_SYMBOLS) if symbol in "<>^v"
]
"""The cell and side of each decal."""


def get_cell_indices(positions: np.ndarray) -> np.ndarray:
    """Return the cell indices [...] of positions [..., 2]."""
    coordinates = positions.astype(np.intp)
    return coordinates[..., 1] * COLUMNS + coordinates[..., 0]


def _find_wall_corners() -> np.ndarray:
    along_y, along_x = np.pad(X_WALLS, ((0, 0), (1, 1))), np.pad(Y_WALLS.T, ((1, 1), (0, 0)))
    return along_y[:, :-1] | along_y[:, 1:] | along_x[:-1] | along_x[1:]


def _compute_path_lengths() -> np.ndarray:
    lengths = np.where(np.eye(CELLS, dtype=bool), 0, CELLS)
    for _ in range(CELLS):
        lengths = np.minimum(lengths, lengths[NEIGHBORS].min(axis=1) + 1)
    return lengths


HAS_CORNER_WALL = _find_wall_corners()
"""[COLUMNS + 1, ROWS + 1]: whether any wall meets a corner of the grid."""

PATH_LENGTHS = _compute_path_lengths()
"""[CELLS, CELLS]: the shortest path length between two cells."""
