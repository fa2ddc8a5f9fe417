"""`init_from`: check that another run is compatible, and start from its networks.

PyTorch is imported only on use, since the driver needs it for no other run.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from actors.config import parse_wrapper
from actors.envs.registry import resolve_env_factory
from cluster.config import RunConfig
from cluster.storage.checkpoint_format import Checkpoint
from cluster.storage.run_directory import RunDirectory
from cluster.training.run_spec import RunSpec, make_cpu_learner
from curiosity.core.errors import InputError, require
from curiosity.core.registry import ENCODERS
from learner import NETWORK_PREFIXES

if TYPE_CHECKING:
    from curiosity.data.trajectory import Trajectory
    from learner.learner import Learner

_ARCHITECTURE_FIELDS = {"features", "encoder", "encoder_kwargs", "width", "blocks"}
"""Those of `curiosity` that define a reward's networks."""


def load_source_checkpoint(
    run_spec: RunSpec,
    source_config: RunConfig,
    source_directory: RunDirectory,
    log: Callable[[str], None],
) -> Checkpoint:
    """Return the tensors of the source's newest checkpoint that the run in `run_spec` starts from.

    Raises `InputError` if they would compute another function in that run, or select actions
    that mean something else.
    """
    from learner.state import load_pretrained_weights

    config = run_spec.config
    checkpoint = source_directory.checkpoints.load(None, log)
    arrays = {
        name: array
        for name, array in checkpoint.arrays.items()
        if name.startswith(NETWORK_PREFIXES)
    }
    reward = _get_reward_name(config)
    copies_reward = reward is not None and reward == _get_reward_name(source_config)
    has_same_kwargs = source_config.curiosity.kwargs == config.curiosity.kwargs
    if not copies_reward:
        arrays = {n: array for n, array in arrays.items() if not n.startswith("intrinsic_reward.")}
        if reward:
            log(f"init_from: the source run has no {reward} reward, so that starts untrained.")
    elif not has_same_kwargs:
        log(
            f"init_from: the weights of {reward} were trained with curiosity.kwargs="
            f"{source_config.curiosity.kwargs}, and this run has {config.curiosity.kwargs}."
        )
    learner = make_cpu_learner(run_spec)
    try:
        _check_architecture(run_spec, source_config, copies_reward=copies_reward)
        _check_actions(run_spec, source_config, log)
        # With other kwargs, a buffer's shape may be a setting, which the saved one would override.
        load_pretrained_weights(learner, arrays, resize_buffers=has_same_kwargs)
    except InputError as error:
        raise InputError(f"init_from {source_directory.path}: {error}") from None
    return replace(checkpoint, arrays=arrays)


def calibrate_pretrained(
    learner: Learner,
    source_checkpoint: Checkpoint,
    trajectories: Sequence[Trajectory],
    env_ids: Sequence[np.ndarray],
) -> None:
    """Load the source's networks, and calibrate features under its observation statistics."""
    from learner.state import load_pretrained_weights

    arrays = source_checkpoint.arrays
    load_pretrained_weights(learner, arrays)
    learner.calibrate(trajectories, env_ids, keep_observation_statistics=True)
    # A policy that reads the features needs the statistics that it was trained with.
    load_pretrained_weights(
        learner, {n: array for n, array in arrays.items() if n.startswith("agent.")}
    )


def _get_reward_name(config: RunConfig) -> str | None:
    return config.curiosity.reward if config.learner.intrinsic_weight else None


def _check_architecture(
    run_spec: RunSpec, source_config: RunConfig, *, copies_reward: bool
) -> None:
    """Compare the settings that define the copied networks, since shapes do not show them all."""
    config = run_spec.config
    names = [
        "agent.encoder",
        "agent.encoder_kwargs",
        "agent.hidden",
        "agent.lstm",
        "agent.sees_action",
        "agent.sees_reward",
    ]
    if config.agent.encoder != "features":
        names.append("agent.layer_norm")
    if copies_reward:
        fields = _ARCHITECTURE_FIELDS & config.curiosity.reward_fields
        if "features" in fields and config.curiosity.features == "pixels":
            fields -= {"encoder", "encoder_kwargs"}
        names += [f"curiosity.{field}" for field in sorted(fields)]
    if config.tasks.prediction and source_config.tasks.prediction:
        names.append("tasks.predict")
    differences = []
    for name in names:
        saved, current = attrgetter(name)(source_config), attrgetter(name)(config)
        # Only built-in encoders are constructed: the source run must not choose what is imported.
        is_equivalent = saved == current or (
            saved in ENCODERS.names
            and current in ENCODERS.names
            and _describe_encoder(saved, run_spec) == _describe_encoder(current, run_spec)
        )
        if not is_equivalent:
            differences.append(f"\n  {name}: {saved} in the source run, {current} in this run")
    require(
        not differences,
        f"the networks differ.{''.join(differences)}\nUse the source run's values.",
    )


def _describe_encoder(name: str, run_spec: RunSpec) -> str:
    """Return the encoder's layers. Without images, several encoders have the same ones."""
    import torch

    from curiosity.models.encoder_factory import make_encoder

    with torch.random.fork_rng(devices=[]):
        return repr(list(make_encoder(name, run_spec.env_spec).children()))


def _check_actions(run_spec: RunSpec, source_config: RunConfig, log: Callable[[str], None]) -> None:
    config = run_spec.config
    is_same_id = source_config.env == config.env
    get_arguments = attrgetter("emulator.kwargs", "emulator.wrappers")
    if is_same_id and get_arguments(source_config) == get_arguments(config):
        return
    message_prefix = (
        f"init_from: cannot verify that the actions of {config.env} mean the same as those of "
        f"the source run's {source_config.env}, since"
    )
    modules = [source_config.env.rpartition(":")[0]]
    modules += [parse_wrapper(entry)[0] for entry in source_config.emulator.wrappers or ()]
    # The run directory may be someone else's, so it must not choose what is imported.
    if module := next((name for name in modules if name and name not in sys.modules), None):
        log(f"{message_prefix} this run does not import the module {module}.")
        return
    try:
        source = resolve_env_factory(source_config.env, source_config.emulator).read_signature()
    except Exception as error:
        log(f"{message_prefix} that environment cannot be made: {error}")
        return
    current = run_spec.env_factory.read_signature()
    source.require_compatible(
        replace(current, observation_space=source.observation_space), config.env
    )
    if not is_same_id and not (source.action_names and current.action_names):
        log(f"{message_prefix} they are not named by get_action_meanings.")
