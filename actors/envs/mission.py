"""One-hot encoding of the mission text of MiniGrid and BabyAI."""

import re
from functools import lru_cache

import numpy as np

from actors.envs.categories import OneHotEncoder
from curiosity.core.errors import require

# Saved agents depend on this order. Index 0 is padding, and other words are omitted.
VOCABULARY = (
    *("", "red", "green", "blue", "purple", "yellow", "grey"),
    *("key", "ball", "box", "door", "goal", "object", "room"),
    *("go", "pick", "open", "put", "get", "fetch", "unlock"),
    *("next", "near", "left", "right", "front", "behind", "then", "after", "and"),
)
MAX_WORD_COUNT = 35
"""BabyAI's longest mission has four instructions of eight words, and three conjunctions."""


class MissionEncoder(OneHotEncoder):
    def __init__(self, key: str) -> None:
        super().__init__(key, np.full(MAX_WORD_COUNT, len(VOCABULARY)))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map strings [B], or zero-padded uint8 text [B, N], to float32 [B, `length`]."""
        texts = (row.tobytes().decode() if row.ndim else str(row) for row in values)
        return super().__call__(np.array([tokenize_mission(text) for text in texts]))


@lru_cache(maxsize=1024)
def tokenize_mission(text: str) -> tuple[int, ...]:
    """Return `MAX_WORD_COUNT` indices into `VOCABULARY`."""
    words = re.findall("[a-z]+", text.lower())
    tokens = [VOCABULARY.index(word) for word in words if word in VOCABULARY]
    require(
        len(tokens) <= MAX_WORD_COUNT,
        f"The mission {text!r} has {len(tokens)} known words; the limit is {MAX_WORD_COUNT}.",
    )
    return (*tokens, *[0] * (MAX_WORD_COUNT - len(tokens)))
