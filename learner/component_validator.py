"""Reject a component that would not be trained, logged or resumed as its author expects."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from curiosity.core.errors import InputError


class ComponentValidator:
    """Records a module's structure after `__init__`, which is all that a resumed run rebuilds.

    No check reads a tensor's values, so all can run while a CUDA graph is captured.
    """

    def __init__(self, module: nn.Module, setting: str, *, fixed_buffers: bool = False) -> None:
        """`setting` names `module` in errors. `fixed_buffers` forbids new or resized buffers."""
        self._module, self._setting = module, setting
        for name, parameter in module.named_parameters():
            if nn.parameter.is_lazy(parameter):
                raise self._make_error(
                    f"has the uninitialized parameter {name!r}. Replace its lazy module with one "
                    "whose sizes come from `spec`."
                )
            if parameter.requires_grad and parameter.dtype not in (torch.float32, torch.float64):
                raise self._make_error(
                    f"has the {parameter.dtype} parameter {name!r}, in which Adam's steps would be "
                    "lost to rounding. Use float32: autocast lowers the arithmetic's precision."
                )
        self._parameters = dict(module.named_parameters())
        self._shapes_and_dtypes = {name: (p.shape, p.dtype) for name, p in self._parameters.items()}
        self._trainable_parameters = {
            parameter for parameter in module.parameters() if parameter.requires_grad
        }
        self._module_names = {name for name, _ in module.named_modules(remove_duplicate=False)}
        self._state_names = set(module.state_dict())
        self._fixed_layout = _get_layout(module.state_dict()) if fixed_buffers else None
        self.check_state()

    def check_state(self) -> None:
        """Check that the optimizer has every parameter, and that a checkpoint can be restored."""
        for name, parameter in self._module.named_parameters():
            if (
                parameter is not self._parameters.get(name)
                or (parameter.shape, parameter.dtype) != self._shapes_and_dtypes[name]
                or (parameter.requires_grad and parameter not in self._trainable_parameters)
            ):
                raise self._make_error(
                    f"created, replaced, resized or unfroze the parameter {name!r} after __init__. "
                    "The optimizer and a resumed run have only the parameters of __init__, so "
                    "create it there, and change its values in place."
                )
        state = self._module.state_dict()
        if removed_names := self._state_names - state.keys():
            raise self._make_error(
                f"removed {min(removed_names)!r} after __init__, so its run could not be resumed."
            )
        for name, value in state.items():
            if not torch.is_tensor(value) or value.layout != torch.strided or value.is_complex():
                raise self._make_error(
                    f"has {name!r} in its state_dict, but a checkpoint holds only dense, real "
                    "tensors. Store it with register_buffer as such a tensor."
                )
            if (module_name := name.rpartition(".")[0]) not in self._module_names:
                raise self._make_error(
                    f"created the module {module_name!r} after __init__, so its run could not be "
                    "resumed. Create it in __init__."
                )
        if self._fixed_layout is not None and (changed := _get_layout(state) - self._fixed_layout):
            raise self._make_error(
                f"created, resized or retyped the buffer {min(changed)[0]!r} after __init__, so it "
                "could not be loaded. Register it there, and change its values in place."
            )

    def check_targets(self, results: Any, shape: tuple[int, int]) -> None:
        """Check the (targets, metrics) of `compute_targets`. `shape` is [T, B]."""
        if not (isinstance(results, tuple) and len(results) == 2 and isinstance(results[0], dict)):
            raise self._make_error(
                "must return two dicts from `compute_targets`: targets, metrics."
            )
        for name, target in results[0].items():
            if not torch.is_tensor(target) or target.shape[:2] != shape:
                raise self._make_error(
                    f"has {_describe_value(target)} as its target {name!r}. A target's shape must "
                    f"start with [T, B] = {list(shape)}."
                )
        self.check_scalars(results[1], "metrics")

    def check_rewards(self, rewards: Any, shape: tuple[int, int]) -> None:
        """Check that `rewards` is a tensor of `shape`, [T, B]."""
        if not torch.is_tensor(rewards) or rewards.shape != shape:
            raise self._make_error(
                f"returned {_describe_value(rewards)} from `reward`. It must return a tensor with "
                f"one number for each step, [T, B] = {list(shape)}."
            )

    def check_scalars(self, values: Any, source: str) -> None:
        """Check a dict of metrics or losses. `source` names it in the error message."""
        if not isinstance(values, dict):
            raise self._make_error(
                f"has {_describe_value(values)} as its {source}. That must be a dict of named "
                "scalars."
            )
        for name, value in values.items():
            if not isinstance(name, str) or not _is_scalar(value):
                raise self._make_error(
                    f"has {_describe_value(value)} under {name!r} in its {source}. Each entry "
                    "must be one number, under a string."
                )

    def check_losses(self, losses: Any, shared_parameters: Iterable[nn.Parameter] = ()) -> None:
        """Check that `losses` are scalars of the module's parameters and `shared_parameters`."""
        known_parameters = self._trainable_parameters.union(shared_parameters)
        self.check_scalars(losses, "losses")
        for name, loss in losses.items():
            if unoptimized := _find_parameters(loss) - known_parameters:
                self.check_state()
                raise self._make_error(
                    f"computes its loss {name!r} from an unregistered parameter of shape "
                    f"{list(unoptimized.pop().shape)}, which would be neither trained nor saved. "
                    "Keep modules in attributes, nn.ModuleList or nn.ModuleDict, not in a list "
                    "or dict, and freeze constant ones with requires_grad_(False)."
                )

    def _make_error(self, problem: str) -> InputError:
        return InputError(f"{self._setting}: {type(self._module).__name__} {problem}")


def _get_layout(state: dict[str, Any]) -> set[tuple[str, torch.Size, torch.dtype]]:
    return {(name, v.shape, v.dtype) for name, v in state.items() if torch.is_tensor(v)}


def _is_scalar(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.size == 1 and value.dtype.kind in "biuf"
    return value.numel() == 1 if torch.is_tensor(value) else isinstance(value, Real)


def _describe_value(value: Any) -> str:
    if torch.is_tensor(value):
        return f"a tensor of shape {list(value.shape)}"
    return f"a value of type {type(value).__name__}"


def _find_parameters(loss: Tensor | float) -> set[nn.Parameter]:
    """Return the parameters among the leaves of the autograd graph of `loss`."""
    pending, visited = [getattr(loss, "grad_fn", None)], set()
    while pending:
        if (node := pending.pop()) is not None and node not in visited:
            visited.add(node)
            pending += [child for child, _ in node.next_functions]
    leaves = (getattr(node, "variable", None) for node in visited)
    return {leaf for leaf in leaves if isinstance(leaf, nn.Parameter)}
