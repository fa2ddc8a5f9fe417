"""Load a module's weights from named arrays, or move them as one flat buffer."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from curiosity.core.errors import require

type Arrays = Mapping[str, np.ndarray]


def check_shapes(current: Mapping[str, Tensor], saved: Arrays) -> None:
    """Raise `InputError` unless both have the same names and shapes."""
    for name in sorted(current.keys() | saved.keys()):
        saved_shape, current_shape = (
            list(state[name].shape) if name in state else "absent" for state in (saved, current)
        )
        require(
            saved_shape == current_shape,
            f"Cannot load the checkpoint, since the networks differ: tensor {name!r} is "
            f"{saved_shape} in the checkpoint and {current_shape} in the model. The model "
            "config, observation space and action space must match the saved run.",
        )


def load_arrays(module: nn.Module, arrays: Arrays, prefix: str = "") -> None:
    """Load the whole state of `module` from the `arrays` whose names start with `prefix`."""
    saved = {name: array for name, array in arrays.items() if name.startswith(prefix)}
    check_shapes(module.state_dict(prefix=prefix), saved)
    module.load_state_dict({n.removeprefix(prefix): torch.tensor(a) for n, a in saved.items()})


def flatten_weights(module: nn.Module) -> Tensor:
    """Return a float32 copy of every parameter and buffer, [N], on the module's device.

    A tensor of another dtype takes one element for each of its bytes, so it is copied exactly.
    """
    return torch.cat([_view_as_flat(value).float() for value in module.state_dict().values()])


def load_flat_weights(module: nn.Module, flat_weights: np.ndarray) -> None:
    """Load the result of `flatten_weights`, [N]."""
    state = module.state_dict()
    sizes = [v.numel() if v.dtype == torch.float32 else v.nbytes for v in state.values()]
    for name, value in zip(state, torch.tensor(flat_weights).split(sizes), strict=True):
        dtype = state[name].dtype
        restored = value if dtype == torch.float32 else value.byte().view(dtype)
        state[name] = restored.view_as(state[name])
    module.load_state_dict(state)


def _view_as_flat(value: Tensor) -> Tensor:
    flat = value.reshape(-1)
    return flat if flat.dtype == torch.float32 else flat.contiguous().view(torch.uint8)
