"""State that an intrinsic reward keeps for each environment, such as an episodic memory."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from curiosity.core.errors import require

type StateDict = dict[str, Tensor]
type ScanStep = Callable[..., tuple[StateDict, Tensor]]


class EnvState:
    """The per-environment state of one batch."""

    def __init__(self, values: StateDict, initial_state: StateDict) -> None:
        self.values = values
        """[B, ...] each."""
        self._shapes = {name: value.shape for name, value in values.items()}
        self._initial_state, self._is_scanned = initial_state, False

    def scan(self, step: ScanStep, is_first: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        """Implement `Batch.scan`, given `is_first` [T, B] and `inputs`, [T, B, ...] each."""
        require(
            not self._is_scanned,
            "batch.scan was called twice on one batch, which would apply each step to the state "
            "twice. Compute every output in one call.",
        )
        for index, tensor in enumerate(inputs):
            require(
                tensor.shape[:2] == is_first.shape,
                f"batch.scan: input {index} has shape {list(tensor.shape)}. Its first two axes "
                f"must be [T, B] = {list(is_first.shape)}.",
            )
        self._is_scanned, outputs = True, []
        for reset_mask, *step_inputs in zip(is_first, *inputs, strict=True):
            self.check_values()
            state = {
                name: torch.where(reset_mask.view(-1, *[1] * value.ndim), value, self.values[name])
                for name, value in self._initial_state.items()
            }
            state, output = step(state, *step_inputs)
            self.values.clear()
            self.values.update(state)
            outputs.append(output)
        return torch.stack(outputs)

    def check_values(self) -> None:
        require(
            self.values.keys() == self._initial_state.keys(),
            f"The per-environment state has the keys {sorted(self.values)}, but make_env_state "
            f"declared {sorted(self._initial_state)}.",
        )
        for name, expected in self._initial_state.items():
            value = self.values[name]
            require(
                value.shape == self._shapes[name] and torch.can_cast(value.dtype, expected.dtype),
                f"The per-environment state {name!r} is {value.dtype} {list(value.shape)}. It "
                f"must stay {expected.dtype} {list(self._shapes[name])}.",
            )


class EnvStateTable:
    """The state of all `num_envs` environments. It is not part of any checkpoint."""

    def __init__(self, initial_state: StateDict, num_envs: int, device: torch.device) -> None:
        """Repeat `initial_state`, one environment's state at an episode's start, for each."""
        require(
            isinstance(initial_state, dict) and all(map(torch.is_tensor, initial_state.values())),
            "make_env_state must return a dict of tensors.",
        )
        self._initial_state = {
            name: value.detach().to(device, copy=True) for name, value in initial_state.items()
        }
        self._tables = {
            name: value.repeat(num_envs, *[1] * value.ndim)
            for name, value in self._initial_state.items()
        }

    def gather(self, env_ids: Tensor) -> EnvState:
        """Return a copy of the state of `env_ids` [B]."""
        values = {name: table.index_select(0, env_ids) for name, table in self._tables.items()}
        return EnvState(values, self._initial_state)

    def scatter(self, env_ids: Tensor, state: EnvState) -> None:
        """Validate `state`, and store it as that of `env_ids` [B]."""
        state.check_values()
        for name, table in self._tables.items():
            table.index_copy_(0, env_ids, state.values[name].to(table.dtype))
