"""MiniGrid and BabyAI, from the Python package."""

from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium

from actors.config import EnvConfig
from actors.envs.backends import gymnasium as gymnasium_backend

CELL_CATEGORY_COUNTS = (11, 6, 4)
"""Objects, colors and states. A door has 3 states, and the agent of a full view 4 directions."""
OBSERVATION_TYPES = {
    "image": CELL_CATEGORY_COUNTS,
    "direction": "categories",
    "mission": "mission",
    "observation": CELL_CATEGORY_COUNTS,  # With ImgObsWrapper.
}
MISSION_ID_PREFIXES = (
    "BabyAI-",
    *(f"MiniGrid-{task}" for task in ("Fetch", "GoToDoor", "GoToObject", "PutNear", "LockedRoom")),
)
"""The tasks whose goal depends on the mission."""


def get_observation_defaults(env_id: str, config: EnvConfig) -> dict[str, Any]:
    mission_keys = ("mission",) if env_id.startswith(MISSION_ID_PREFIXES) else ()
    keys = config.observation_keys or ("direction", "image", *mission_keys)
    types = {key: OBSERVATION_TYPES[key] for key in keys if key in OBSERVATION_TYPES}
    return {"observation_keys": keys, "observation_types": types}


class ReportSuccess(gymnasium.Wrapper):
    """Sets `info["success"]`. Only a completed mission has a positive reward."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, {"success": float(reward) > 0} | info


make_env = partial(gymnasium_backend.make_env, adapter=ReportSuccess)

BACKEND = replace(
    gymnasium_backend.BACKEND,
    make_env=make_env,
    make_vector_env=partial(gymnasium_backend.make_vector_env, make_instance=make_env),
    get_id_defaults=get_observation_defaults,
)
