"""Gymnasium-Robotics: the Gymnasium backend, with a compatibility fix for MuJoCo 4."""

from types import SimpleNamespace

import mujoco
import numpy as np
from gymnasium_robotics.utils import mujoco_utils

from actors.envs.backends import gymnasium as gymnasium_backend

# Gymnasium-Robotics 1.4.2 asserts `joint_type in (mjJNT_HINGE, mjJNT_SLIDE)` for a NumPy integer,
# which MuJoCo 4's enums do not equal, so Fetch, Hand and Kitchen fail in their constructors.
if np.int32(int(mujoco.mjtJoint.mjJNT_HINGE)) not in (mujoco.mjtJoint.mjJNT_HINGE,):
    _JOINT_TYPES = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
    mujoco_utils.mujoco = SimpleNamespace(
        **vars(mujoco) | {"mjtJoint": SimpleNamespace(**_JOINT_TYPES)}
    )

BACKEND = gymnasium_backend.BACKEND
