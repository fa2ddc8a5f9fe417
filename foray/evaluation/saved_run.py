"""Read an agent, and the environment that it was trained on, from a run directory."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from actors.envs.registry import EnvFactory, resolve_env_factory
from actors.envs.signature import EnvSignature
from cluster.config import RecordConfig
from cluster.storage.checkpoint_format import Checkpoint
from cluster.storage.run_directory import RunDirectory
from cluster.training.builder import make_acting_agent, make_actor_device_context
from cluster.training.run_spec import RunSpec, make_run_spec
from curiosity.core.device import DeviceContext
from curiosity.models.actor_critic import ActorCritic
from curiosity.models.weights import load_arrays
from foray.config.import_guard import require_safe_imports
from foray.config.saved import get_trained_env_config, read_saved_settings, require_same_settings
from foray.config.validation import validate_settings


@dataclass(frozen=True)
class SavedRun:
    path: Path
    run_spec: RunSpec
    checkpoint: Checkpoint
    agent: ActorCritic
    device_context: DeviceContext
    """The device and precision of the rollout actors, whichever device the learner used."""
    env_factory: EnvFactory
    """The environment to evaluate on: the training one, or another with the same signature."""
    signature: EnvSignature
    """The spaces and action names of the training environment."""

    @classmethod
    def read(cls, directory: str | Path, checkpoint: int | str | None, env: str | None) -> SavedRun:
        """Load `checkpoint` from `directory`. The arguments are those of `foray.evaluate`."""
        run_directory = RunDirectory(directory)
        state = run_directory.require_run()
        settings = read_saved_settings(state)
        require_safe_imports(settings, run_directory.path)
        config = validate_settings(settings)
        require_same_settings(config, state)
        saved = run_directory.checkpoints.load(checkpoint, warnings.warn)
        env_config = get_trained_env_config(config, state)
        # Before `make_run_spec`, because importing the module of `env` may register the run's id.
        env_factory = resolve_env_factory(config.env if env is None else env, env_config)
        learner_config = replace(config.learner, compile=False)
        run_spec = make_run_spec(
            replace(config, emulator=env_config, learner=learner_config, record=RecordConfig())
        )
        signature = run_spec.env_factory.read_signature()
        if env is not None:
            signature.require_compatible(env_factory.read_signature(), env)
        device = make_actor_device_context(config)
        agent = _load_agent(run_spec, saved)
        return cls(run_directory.path, run_spec, saved, agent, device, env_factory, signature)


def _load_agent(run_spec: RunSpec, checkpoint: Checkpoint) -> ActorCritic:
    with torch.random.fork_rng(devices=[]):
        agent = make_acting_agent(run_spec.config, run_spec.env_spec)
    load_arrays(agent, checkpoint.arrays, "agent.")
    return agent
