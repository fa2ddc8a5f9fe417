"""One acting step as a pure function, with all state in its inputs and outputs."""

from dataclasses import replace

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from actors.envs.spaces import ActionConverter
from curiosity.core.errors import require
from foray.evaluation.export.observations import ObservationReader
from foray.evaluation.export.tensor_spec import TensorSpec
from foray.evaluation.saved_run import SavedRun

NEXT_STATE_PREFIX = "next_"


class ExportedPolicy(nn.Module):
    """Maps the tensors of `input_specs` to those of `output_specs`, each [B, ...]."""

    def __init__(self, run: SavedRun) -> None:
        super().__init__()
        self.agent = run.agent
        env_config, self._action_space = run.env_factory.config, run.signature.action_space
        require(
            not isinstance(self._action_space, spaces.Dict | spaces.Tuple),
            f"Cannot export a policy for the action space {self._action_space}. Export supports "
            "Discrete, MultiDiscrete, MultiBinary and Box actions.",
        )
        self._action_converter = ActionConverter(
            self._action_space, env_config.preprocessing_version
        )
        self.observation_reader = ObservationReader(run.signature.observation_space, env_config)
        self.state_specs = self._make_state_specs()
        self.input_specs = self._make_input_specs()
        self.output_specs = self._make_output_specs()
        self.eval()

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        agent, state = self.agent, {}
        observations = self.observation_reader.read_frames(inputs)
        if "vector_stack" in self.state_specs:
            state["vector_stack"] = _push_frame(inputs, "vector_stack", observations["vector"])
            observations["vector"] = state["vector_stack"].flatten(1)
        observations = {
            key: agent.observation_normalizer(key, frames) for key, frames in observations.items()
        }
        if "image_stack" in self.state_specs:
            state["image_stack"] = _push_frame(inputs, "image_stack", observations["image"])
            observations["image"] = state["image_stack"].flatten(3)
        if "image" in observations:
            observations["image"] = observations["image"].permute(0, 3, 1, 2)
        # The agent ignores the placeholders for the inputs that it does not have.
        placeholder = inputs["noise"]
        if agent.prev_action_reward_size:
            encoded = agent.encode_prev_action_reward(
                inputs.get("previous_action", placeholder), inputs.get("reward", placeholder)
            )
            observations["prev_action_reward"] = torch.where(
                inputs["is_first"][:, None], 0, encoded
            )
        recurrent_state = placeholder
        if agent.recurrent_state_size:
            recurrent_state = torch.where(inputs["is_first"][:, None], 0, inputs["recurrent_state"])
        hidden, state["recurrent_state"] = agent.step(observations, recurrent_state)
        sample = self._sample_controls if agent.spec.actions.controls else self._sample_choices
        state["previous_action"], outputs = sample(agent.policy(hidden), inputs["noise"])
        outputs |= {NEXT_STATE_PREFIX + name: tensor for name, tensor in state.items()}
        return {name: outputs[name] for name in self.output_specs}

    def _sample_choices(self, logits: Tensor, noise: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return indices [B, A] and the outputs, for `logits` and Gumbel `noise` [B, width]."""
        choices = list(self.agent.spec.actions.choices)
        indices = torch.stack([chunk.argmax(1) for chunk in (logits + noise).split(choices, 1)], 1)
        (first_action,) = self._action_converter(np.zeros((1, len(choices)), np.int64))
        offsets = torch.tensor(np.asarray(first_action, np.int64))
        return indices, {
            "action": indices.reshape(-1, *offsets.shape) + offsets,
            "probabilities": torch.cat([chunk.softmax(1) for chunk in logits.split(choices, 1)], 1),
        }

    def _sample_controls(self, means: Tensor, noise: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return controls [B, A] and the outputs, for `means` and Gaussian `noise` [B, A]."""
        assert isinstance(self._action_space, spaces.Box)
        std = self.agent.distribution.get_parameter("log_std").exp().expand_as(means)
        controls, dtype = means + noise * std, self.output_specs["action"].dtype
        bounds = self._action_space.low, self._action_space.high
        low, high = (torch.tensor(bound.astype(dtype)) for bound in bounds)
        fraction = ((controls + 1) / 2).reshape(-1, *low.shape).to(low.dtype)
        action = (low * (1 - fraction) + high * fraction).maximum(low).minimum(high)
        return controls, {"action": action, "mean": means, "std": std}

    def _make_state_specs(self) -> dict[str, TensorSpec]:
        agent, spec, specs = self.agent, self.agent.spec, {}
        if spec.image and spec.stack > 1:
            shape = (*spec.image[:2], spec.stack, spec.image[2])
            specs["image_stack"] = TensorSpec("float32", shape, "The last normalized images.")
        if spec.vector and (stack := self.observation_reader.vector_stack) > 1:
            specs["vector_stack"] = TensorSpec(
                "float32", (stack, spec.vector // stack), "The last vectors."
            )
        if size := agent.recurrent_state_size:
            specs["recurrent_state"] = TensorSpec("float32", (size,), "The LSTM's h, then its c.")
        if agent.config.sees_action:
            dtype, unit = (
                ("float32", "controls, where -1 and 1 are the bounds")
                if spec.actions.controls
                else ("int64", "indices from 0")
            )
            specs["previous_action"] = TensorSpec(
                dtype, (spec.actions.size,), f"The last action, as {unit}."
            )
        return specs

    def _make_input_specs(self) -> dict[str, TensorSpec]:
        actions, specs = self.agent.spec.actions, dict(self.observation_reader.input_specs)
        distribution = "normal" if actions.controls else "Gumbel"
        specs["noise"] = TensorSpec(
            "float32",
            (actions.width,),
            f"Standard {distribution} samples to act as in training, or zeros to act greedily.",
        )
        if self.agent.config.sees_reward:
            specs["reward"] = TensorSpec("float32", (), "The raw reward of the last step.")
        if self.state_specs or self.agent.config.sees_reward:
            specs["is_first"] = TensorSpec(
                "bool", (), "True after a reset. The state and the reward are then ignored."
            )
        return specs | self.state_specs

    def _make_output_specs(self) -> dict[str, TensorSpec]:
        actions, space = self.agent.spec.actions, self._action_space
        shape, action_dtype = (actions.width,), "int64"
        if actions.controls:
            action_dtype = "float64" if space.dtype == np.float64 else "float32"
            specs = {
                "mean": TensorSpec("float32", shape, "Of the Gaussian; -1 and 1 are the bounds."),
                "std": TensorSpec("float32", shape, "Of the Gaussian, in the units of mean."),
            }
        else:
            description = "Of each choice, concatenated over the action's dimensions."
            specs = {"probabilities": TensorSpec("float32", shape, description)}
        next_state_specs = {
            NEXT_STATE_PREFIX + name: replace(spec, description=f"The next step's {name}.")
            for name, spec in self.state_specs.items()
        }
        action = TensorSpec(action_dtype, space.shape or (), "The argument of env.step.")
        return {"action": action} | specs | next_state_specs


def _push_frame(inputs: dict[str, Tensor], name: str, frames: Tensor) -> Tensor:
    """Append `frames` [B, ..., C] to `inputs[name]` [B, ..., stack, C], or fill it at a reset."""
    frames, stacks = frames[..., None, :], inputs[name]
    is_first = inputs["is_first"].reshape(-1, *[1] * (stacks.ndim - 1))
    return torch.cat([torch.where(is_first, frames, stacks[..., 1:, :]), frames], -2)
