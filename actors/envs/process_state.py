"""Context managers that give environments their own copy of process-wide state.

PyTorch's state is included only once PyTorch is imported, since a Ray driver does not need it.
"""

import os
import random
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np


class GlobalGenerators:
    """Inside the context, the global `random`, NumPy and PyTorch generators follow `seed`.

    Each entry continues the sequences of the previous one. Exit restores the caller's states.
    """

    def __init__(self, seed: int | np.random.SeedSequence) -> None:
        self._numpy_generator: np.random.BitGenerator = np.random.MT19937(seed)
        python_seed, self._torch_seed = self._numpy_generator.random_raw(2).tolist()
        self._python_state = random.Random(python_seed).getstate()
        self._torch_states: dict[Any, Any] = {}

    def __enter__(self) -> None:
        self._swap_states()
        for generator in _list_torch_generators():
            if generator not in self._torch_states:
                self._torch_states[generator] = generator.get_state()
                generator.manual_seed(self._torch_seed)

    def __exit__(self, *_: object) -> None:
        self._swap_states()

    def _swap_states(self) -> None:
        python_state, numpy_generator = random.getstate(), np.random.get_bit_generator()
        random.setstate(self._python_state)
        np.random.set_bit_generator(self._numpy_generator)
        self._python_state, self._numpy_generator = python_state, numpy_generator
        for generator, state in self._torch_states.items():
            self._torch_states[generator] = generator.get_state()
            generator.set_state(state)


def _list_torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    return [torch.default_generator, *torch.cuda.default_generators] if torch else []


class _Setting(NamedTuple):
    get_value: Callable[[], Any]
    set_value: Callable[[Any], object]
    default: Any


def _get_working_directory() -> str | None:
    """Return None if it was deleted, as an environment's temporary directory is on `close`."""
    try:
        return os.getcwd()  # noqa: PTH109  (called at every step, and Path.cwd is slower)
    except FileNotFoundError:
        return None


def _set_working_directory(path: str | None) -> None:
    if path is not None:
        os.chdir(path)


_SETTINGS = {
    "working_directory": _Setting(_get_working_directory, _set_working_directory, None),
    "numpy_errors": _Setting(
        np.geterr,
        lambda modes: np.seterr(**modes),
        {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"},
    ),
}


@cache
def _make_torch_settings() -> dict[str, _Setting]:
    import torch

    def get_matmul_precision() -> str:
        try:
            return torch.get_float32_matmul_precision()
        except RuntimeError:  # The precision was set per backend, with `fp32_precision`.
            return "highest"

    def set_default_device(device: torch.device) -> None:
        # None also removes the function mode, which slows every operation.
        torch.set_default_device(None if device.type == "cpu" else device)

    cudnn = torch.backends.cudnn
    return _SETTINGS | {
        "grad_mode": _Setting(torch.is_grad_enabled, torch.set_grad_enabled, True),
        "autocast": _Setting(
            partial(torch.is_autocast_enabled, "cpu"),
            partial(torch.set_autocast_enabled, "cpu"),
            False,
        ),
        # The cache is cleared only when the outermost autocast exits, and that one is Foray's.
        "autocast_cache": _Setting(
            torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled, False
        ),
        "dtype": _Setting(torch.get_default_dtype, torch.set_default_dtype, torch.float32),
        "device": _Setting(torch.get_default_device, set_default_device, torch.device("cpu")),
        # The thread count changes rounding, so it must not depend on the backend.
        "thread_count": _Setting(torch.get_num_threads, torch.set_num_threads, 1),
        "matmul_precision": _Setting(
            get_matmul_precision, torch.set_float32_matmul_precision, "highest"
        ),
        "deterministic_algorithms": _Setting(
            torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, 0
        ),
        **{
            f"cudnn_{name}": _Setting(
                partial(getattr, cudnn, name), partial(setattr, cudnn, name), False
            )
            for name in ("benchmark", "deterministic")
        },
    }


class ProcessSettings:
    """Inside the context, the working directory and the NumPy and PyTorch modes are private.

    The modes start at the libraries' defaults. Changes last from one entry to the next, and exit
    restores the caller's values.
    """

    def __init__(self, initial_values: dict[str, Any] | None = None) -> None:
        self.values = {"working_directory": _get_working_directory()} | (initial_values or {})
        self._caller_values: dict[str, Any] = {}

    def __enter__(self) -> None:
        self._caller_values = _replace_settings(self.values)

    def __exit__(self, *_: object) -> None:
        if "thread_count" not in self._caller_values and "torch" in sys.modules:
            # PyTorch was imported inside the context, so the caller has no values to restore.
            torch = sys.modules["torch"]
            self._caller_values |= {"thread_count": torch.get_num_threads(), "autocast_cache": True}
            self.values = _replace_settings(self._caller_values)
            del self.values["thread_count"], self.values["autocast_cache"]
        else:
            self.values = _replace_settings(self._caller_values)


def _replace_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Apply `values`, or the default of a setting that they omit. Return the previous values."""
    settings = _make_torch_settings() if "torch" in sys.modules else _SETTINGS
    previous = {}
    for name, (get_value, set_value, default) in settings.items():
        previous[name] = get_value()
        if previous[name] != (value := values.get(name, default)):
            set_value(value)
    return previous
