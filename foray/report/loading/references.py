"""Select the published scores that are comparable with an environment's runs."""

from functools import cache
from importlib.resources import files
from typing import Literal

from pydantic import BaseModel
from ruamel.yaml import YAML

from foray.config.validation import Settings
from foray.report.loading.grouping import EnvResults


class Reference(BaseModel, frozen=True, extra="forbid"):
    """An entry of reference_scores.yaml, which describes the fields."""

    envs: list[str]
    method: str
    rewards: Literal["intrinsic", "extrinsic", "both", "any"]
    scores: list[tuple[int | None, float]]
    source: str
    protocol: str
    budget: str = ""
    is_approximate: bool = False
    frame_skip: int = 1
    max_episode_steps: int | None = None

    def matches_run(self, settings: Settings) -> bool:
        env_id = str(settings["env"]).rpartition(":")[2]
        # EnvPool's MiniGrid has the same tasks. Its other ids may name different protocols.
        if env_id.startswith("envpool/MiniGrid-"):
            env_id = env_id.removeprefix("envpool/")
        return (
            env_id in self.envs
            and self.rewards in ("any", _get_reward_setting(settings))
            and not any(settings.get(f"emulator.{name}") for name in _TASK_FIELDS)
            and settings["emulator.frame_skip"] in (None, self.frame_skip)
            and settings["emulator.max_episode_steps"] in (None, self.max_episode_steps)
        )


# A value for one of these changes the task.
_TASK_FIELDS = ("kwargs", "wrappers")


@cache
def read_references() -> list[Reference]:
    data = files("foray.report.loading").joinpath("reference_scores.yaml").read_bytes()
    return [Reference.model_validate(entry) for entry in YAML(typ="safe", pure=True).load(data)]


def find_references(env_results: EnvResults) -> list[Reference]:
    """Return the references whose environment and reward setting some run shares."""
    return [
        reference
        for reference in read_references()
        if any(reference.matches_run(run.settings) for run in env_results.runs)
    ]


def _get_reward_setting(settings: Settings) -> str:
    kinds = [kind for kind in ("extrinsic", "intrinsic") if settings[f"learner.{kind}_weight"]]
    return kinds[0] if len(kinds) == 1 else "both"
