"""Apply the Gymnasium wrappers of `emulator.wrappers`."""

import copy
import importlib

import gymnasium

from actors.config import EnvConfig, parse_wrapper
from curiosity.core.errors import InputError, require


def apply_wrappers(env: gymnasium.Env, config: EnvConfig) -> gymnasium.Env:
    """Wrap `env`, with the first entry innermost."""
    for entry in config.wrappers:
        module, class_name, kwargs = parse_wrapper(entry)
        try:
            wrapper_class = getattr(importlib.import_module(module), class_name)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"emulator.wrappers: cannot import {module}:{class_name}: {error}."
            ) from error
        # A saved config may be untrusted, so it must not name an arbitrary callable.
        require(
            isinstance(wrapper_class, type) and issubclass(wrapper_class, gymnasium.Wrapper),
            f"emulator.wrappers: {module}:{class_name} is not a subclass of gymnasium.Wrapper.",
        )
        env = wrapper_class(env, **copy.deepcopy(kwargs))
    return env
