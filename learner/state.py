"""The learner's complete state as named NumPy arrays, which is what a checkpoint holds."""

import numpy as np
import torch

from curiosity.models.weights import Arrays, check_shapes, load_arrays
from learner import NETWORK_PREFIXES
from learner.learner import Learner

OPTIMIZER_PREFIX, COUNTERS = "optimizer/", "counters"
_SURPRISE_HEAD_PREFIX = "agent.surprise_q."


def _get_optimizer_state(learner: Learner) -> dict[str, torch.Tensor]:
    return {OPTIMIZER_PREFIX + name: value for name, value in learner.optimizer.state.items()}


def _get_stored_dtype(dtype: torch.dtype) -> torch.dtype:
    """NumPy has no bfloat16 or float8, and float32 represents both exactly."""
    is_unsupported = dtype.is_floating_point and dtype.itemsize < 4 and dtype != torch.float16
    return torch.float32 if is_unsupported else dtype


def _copy_to_arrays(tensors: dict[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {
        name: np.array(value.to("cpu", _get_stored_dtype(value.dtype)).numpy(), order="C")
        for name, value in tensors.items()
    }


def export_state(learner: Learner) -> dict[str, np.ndarray]:
    arrays = _copy_to_arrays(learner.state_dict() | _get_optimizer_state(learner))
    # The random state is a function of the seed and these counters.
    return arrays | {COUNTERS: np.array([learner.updates, learner.steps])}


def restore_state(learner: Learner, arrays: Arrays) -> None:
    optimizer_arrays = {n: a for n, a in arrays.items() if n.startswith(OPTIMIZER_PREFIX)}
    module_arrays = {name: arrays[name] for name in arrays.keys() - {*optimizer_arrays, COUNTERS}}
    _reallocate_reward_buffers(learner, arrays)
    load_arrays(learner, module_arrays)
    optimizer_state = _get_optimizer_state(learner)
    check_shapes(optimizer_state, optimizer_arrays)
    for name, value in optimizer_state.items():
        value.copy_(torch.tensor(arrays[name]))
    learner.updates, learner.steps = arrays[COUNTERS].tolist()


def load_pretrained_weights(
    learner: Learner, arrays: Arrays, *, resize_buffers: bool = True
) -> None:
    """Load the networks that both `learner` and `arrays` have, and leave the others as they are.

    With `resize_buffers`, the intrinsic reward's buffers take their saved shapes.
    """
    if resize_buffers:
        _reallocate_reward_buffers(learner, arrays)
    current = {n: t for n, t in learner.state_dict().items() if n.startswith(NETWORK_PREFIXES)}
    shared = set(map(_get_network_name, current)) & set(map(_get_network_name, arrays))
    kept = _copy_to_arrays({n: t for n, t in current.items() if _get_network_name(n) not in shared})
    merged = kept | {n: a for n, a in arrays.items() if _get_network_name(n) in shared}
    # Reloading an unchanged module would overwrite an encoder that it shares with the agent.
    for name in sorted({network.partition(".")[0] for network in shared}):
        load_arrays(learner.get_submodule(name), merged, f"{name}.")


def _reallocate_reward_buffers(learner: Learner, arrays: Arrays) -> None:
    """A reward may create, resize or retype its buffers after `__init__`. Match the saved ones."""
    if learner.intrinsic_reward is None:
        return
    modules = dict(
        learner.intrinsic_reward.named_modules(prefix="intrinsic_reward", remove_duplicate=False)
    )
    for name, array in arrays.items():
        module_name, _, attribute = name.rpartition(".")
        module = modules.get(module_name)
        if module is None or (hasattr(module, attribute) and attribute not in module._buffers):
            continue
        buffer, saved = module._buffers.get(attribute), torch.tensor(array)
        dtype = saved.dtype
        if buffer is not None and _get_stored_dtype(buffer.dtype) == dtype:
            dtype = buffer.dtype
        if buffer is None or (buffer.shape, buffer.dtype) != (saved.shape, dtype):
            module.register_buffer(attribute, saved.to(learner.device_context.device, dtype))


def _get_network_name(tensor_name: str) -> str:
    """The agent, its surprise head, the intrinsic reward and each auxiliary loss load as units."""
    depth = 2 if tensor_name.startswith(("auxiliary_losses.", _SURPRISE_HEAD_PREFIX)) else 1
    return ".".join(tensor_name.split(".")[:depth])
