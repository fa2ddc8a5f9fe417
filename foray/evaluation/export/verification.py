"""Compare an exported policy with the agent of `foray.load`, on the run's environment."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from curiosity.core.device import DeviceContext
from curiosity.core.errors import RunError
from curiosity.data.specs import ActionSpec
from foray.evaluation.export.formats import StepFunction
from foray.evaluation.export.policy import NEXT_STATE_PREFIX, ExportedPolicy
from foray.evaluation.saved_run import SavedRun
from foray.evaluation.trained_agent import TrainedAgent

TOLERANCE = 1e-4
"""Of a probability, or of a continuous action as a fraction of its range."""
_STEP_COUNT = 64
# Longer than any frame stack. The second episode tests the reset of a nonzero state.
_MAX_EPISODE_STEPS = 32
# Differs from the traced batch size.
_BATCH_SIZE = 3
_SEED = 0


def verify_export(run: SavedRun, policy: ExportedPolicy, run_step: StepFunction) -> None:
    """Raise `RunError` unless `run_step`, the loaded file, acts as the float32 agent does."""
    float32_run = replace(run, device_context=DeviceContext.from_config("cpu", "float32"))
    agent, actions = TrainedAgent(float32_run, _SEED), run.agent.spec.actions
    generator = torch.Generator().manual_seed(_SEED)
    state = {name: spec.make_zeros(_BATCH_SIZE) for name, spec in policy.state_specs.items()}
    is_first, reward = True, 0.0
    with closing(agent.make_env()) as env:
        observation, _ = env.reset(seed=_SEED)
        for step in range(1, _STEP_COUNT + 1):
            action = agent.begin(env, observation) if is_first else agent.act(observation, reward)
            values = policy.observation_reader.make_inputs(observation)
            values["noise"] = _sample_noise(actions, generator)
            values |= {"is_first": np.array(is_first), "reward": np.array(reward, np.float32)}
            inputs = {
                name: np.stack([value.reshape(policy.input_specs[name].shape)] * _BATCH_SIZE)
                for name, value in values.items()
                if name in policy.input_specs
            }
            outputs = run_step(inputs | state)
            state = {name: outputs[NEXT_STATE_PREFIX + name] for name in state}
            errors = {"action": outputs["action"] - action}
            if actions.controls:
                action_range = env.action_space.high - env.action_space.low  # type: ignore[attr-defined]
                errors["action"] /= np.where(action_range > 0, action_range, 1)
            else:
                errors["probabilities"] = outputs["probabilities"] - agent.probabilities
            _require_small_errors(errors, step)
            observation, raw_reward, terminated, truncated, _ = env.step(action)
            reward = np.asarray(raw_reward).item()
            if is_first := bool(terminated or truncated or step % _MAX_EPISODE_STEPS == 0):
                observation, _ = env.reset()


def _sample_noise(actions: ActionSpec, generator: torch.Generator) -> np.ndarray:
    """Draw the noise [width] that the agent's sampler draws from an equally seeded generator."""
    noise = torch.empty(actions.width)
    if actions.controls:
        return noise.normal_(generator=generator).numpy()
    return -noise.exponential_(generator=generator).log().numpy()


def _require_small_errors(errors: dict[str, np.ndarray], step: int) -> None:
    for name, values in errors.items():
        if not (error := np.abs(values).max()) <= TOLERANCE:
            raise RunError(
                f"The exported policy's output {name!r} differs from the agent's by {error:.2g} at "
                f"step {step}; the tolerance is {TOLERANCE:g}. No file was written."
            )
