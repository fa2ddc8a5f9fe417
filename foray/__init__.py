"""Foray trains curiosity-driven agents on Ray. Importing it registers its maze with Gymnasium."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from cluster.training.callbacks import Callback
    from curiosity.auxiliary.base import AuxiliaryLoss
    from curiosity.core.errors import InputError, RunError
    from curiosity.data.batch import Batch
    from curiosity.models.encoders import Encoder
    from curiosity.rewards.base import IntrinsicReward
    from foray.api import resume, train
    from foray.config.loader import make_config
    from foray.evaluation.evaluate import evaluate
    from foray.evaluation.export import export
    from foray.evaluation.trained_agent import load
    from foray.report.loading.dataframes import read_episodes, read_metrics

__all__ = [
    "AuxiliaryLoss",
    "Batch",
    "Callback",
    "Encoder",
    "InputError",
    "IntrinsicReward",
    "RunError",
    "evaluate",
    "export",
    "load",
    "make_config",
    "read_episodes",
    "read_metrics",
    "resume",
    "train",
]

# Imported on first use, so that the command line starts without PyTorch.
_MODULES_BY_NAME = {
    "AuxiliaryLoss": "curiosity.auxiliary.base",
    "Batch": "curiosity.data.batch",
    "Callback": "cluster.training.callbacks",
    "Encoder": "curiosity.models.encoders",
    "InputError": "curiosity.core.errors",
    "IntrinsicReward": "curiosity.rewards.base",
    "RunError": "curiosity.core.errors",
    "evaluate": "foray.evaluation.evaluate",
    "export": "foray.evaluation.export",
    "load": "foray.evaluation.trained_agent",
    "make_config": "foray.config.loader",
    "read_episodes": "foray.report.loading.dataframes",
    "read_metrics": "foray.report.loading.dataframes",
    "resume": "foray.api",
    "train": "foray.api",
}

gymnasium.register("foray/RandomGoalMaze-v0", "actors.envs.maze.env:RandomGoalMazeEnv")


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'foray' has no attribute {name!r}")
    from foray.shadowing import find_shadowing_module

    if message := find_shadowing_module():
        raise ImportError(message)
    return getattr(importlib.import_module(_MODULES_BY_NAME[name]), name)
