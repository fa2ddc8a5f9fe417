"""Resolve an environment id to its backend, and construct its environments."""

import importlib
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec as Registration

from actors.config import PREPROCESSING_VERSION, EnvConfig
from actors.envs.isolation import IsolatedEnv, IsolatedVectorEnv
from actors.envs.process_state import GlobalGenerators, ProcessSettings
from actors.envs.signature import EnvSignature
from actors.envs.vector_env import OPTIONAL_SETTINGS, EnvBackend, VectorEnv
from curiosity.core.errors import InputError, format_unknown_name, require


@dataclass(frozen=True)
class _Route:
    """Selects the module of `backends/` that runs a set of ids."""

    backend: str
    entry_point_prefix: str | None = None
    """Matches a registration. None if the ids are not in Gymnasium's registry."""
    id_prefix: str | tuple[str, ...] | None = None
    """Matches an id before the lookup: one that `package` registers, or an unregistered one."""
    package: str | None = None
    """An optional dependency to import, and `extra` the extra of foray-rl that installs it."""
    extra: str | None = None
    min_preprocessing_version: int = 1
    """With an earlier version, a registration runs on the Gymnasium backend."""


_DEFAULT_ROUTE = _Route("gymnasium", "")
_ROUTES = (
    _Route("atari", "ale_py."),
    _Route("dmlab", id_prefix="dmlab/"),
    _Route(
        "mario",
        "gym_super_mario_bros:SuperMarioBros",
        id_prefix="SuperMarioBros",
        package="gym_super_mario_bros",
        extra="mario",
    ),
    _Route("maze", "actors.envs.maze."),
    _Route("gymnasium", "gymnasium.envs.mujoco", package="mujoco", extra="mujoco"),
    _Route("envpool", id_prefix="envpool/", package="envpool", extra="envpool"),
    _Route(
        "minigrid",
        "minigrid.",
        id_prefix=("MiniGrid-", "BabyAI-"),
        package="minigrid",
        extra="minigrid",
        min_preprocessing_version=3,
    ),
    _Route(
        "vizdoom",
        "vizdoom.",
        id_prefix="Vizdoom",
        package="vizdoom.gymnasium_wrapper",
        extra="vizdoom",
        min_preprocessing_version=3,
    ),
    _Route(
        "robotics",
        "gymnasium_robotics.",
        id_prefix=(
            *("FetchReach", "FetchPush", "FetchSlide", "FetchPickAndPlace", "FrankaKitchen"),
            *("HandReach", "HandManipulate", "AdroitHand", "PointMaze_", "AntMaze_"),
        ),
        package="gymnasium_robotics",
        extra="robotics",
    ),
)
_import_settings: dict[str, dict[str, Any]] = {}
"""By module, the `ProcessSettings` values after its import."""


@dataclass(frozen=True)
class EnvFactory:
    """A resolved id, and its config with the backend's defaults. It is pickled for Ray actors."""

    id: str
    backend: str
    config: EnvConfig
    registration: Registration | None
    """None for an id outside Gymnasium's registry, and in an unpickled copy."""
    module: str
    """The module of a `module:Id` name, or the empty string."""
    serialized_registration: bytes | None = None
    """For an actor, which has not run the script that may have registered the id."""

    def __getstate__(self) -> dict[str, Any]:
        """Unpickling must not import the user's module, which would run it without isolation."""
        serialized = self.serialized_registration or self.serialize_registration()
        return vars(self) | {"registration": None, "serialized_registration": serialized}

    def serialize_registration(self) -> bytes | None:
        """Return None if there is no registration, or if it cannot be pickled."""
        with suppress(Exception):
            return cloudpickle.dumps(self.registration) if self.registration else None
        return None

    def get_backend(self) -> EnvBackend:
        return _load_backend(self.backend)

    def make_vector_env(
        self,
        num_envs: int,
        thread_count: int = 1,
        *,
        first_index: int = 0,
        seed: int | np.random.SeedSequence = 0,
    ) -> VectorEnv:
        """Construct the instances from `first_index` on. `seed` is for the global generators."""
        backend, env_indices = self.get_backend(), range(first_index, first_index + num_envs)
        with self._isolate_construction(backend, seed) as settings:
            vector_env = backend.make_vector_env(self.id, self.config, env_indices, thread_count)
        return IsolatedVectorEnv(vector_env, settings) if backend.runs_user_code else vector_env

    def make_env(
        self, render_mode: str | None = None, *, index: int = 0, seed: int = 0
    ) -> gymnasium.Env:
        """Construct one instance with training's observations, actions and time limit."""
        with translate_env_errors(f"Cannot make {self.id}"):
            backend = self.get_backend()
            with self._isolate_construction(backend, seed) as settings:
                env = backend.make_env(self.id, self.config, index, render_mode)
        if backend.runs_user_code:
            env = IsolatedEnv(env, settings)
        step_limit = self.config.max_episode_steps
        return gymnasium.wrappers.TimeLimit(env, step_limit) if step_limit else env

    def read_signature(self) -> EnvSignature:
        with closing(self.make_env()) as env:
            return EnvSignature.from_env(env)

    @contextmanager
    def _isolate_construction(
        self, backend: EnvBackend, seed: int | np.random.SeedSequence
    ) -> Iterator[ProcessSettings]:
        # Importing a backend registers its ids, so it must precede restoring the registration.
        values = _import_isolated(self.module, {}) if self.module else {}
        if self.serialized_registration:
            with ProcessSettings(values), GlobalGenerators(0):
                gymnasium.registry[self.id] = pickle.loads(self.serialized_registration)
        if backend.runs_user_code:
            entry_point = gymnasium.spec(self.id).entry_point
            if isinstance(entry_point, str):
                values = _import_isolated(entry_point.partition(":")[0], values)
        settings = ProcessSettings(values)
        with settings, GlobalGenerators(seed):
            yield settings


@contextmanager
def translate_env_errors(context: str, remedy: str = "") -> Iterator[None]:
    """Raise any error of an environment's code as an `InputError` with its type and location."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = "" if frame.filename.startswith("<") else f" ({frame.filename}:{frame.lineno})"
        message = f"{context}: {type(error).__name__}: {error}{location}. {remedy}"
        raise InputError(message.strip()) from error


def resolve_env_factory(env_id: str, config: EnvConfig) -> EnvFactory:
    """Select the backend of `Id` or `module:Id`, and fill in the null fields of `config`."""
    # A user's environment or reward may be a module in the working directory.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    config = _fill_defaults(config, {"preprocessing_version": PREPROCESSING_VERSION})
    module, _, env_id = env_id.rpartition(":")
    registration, route = None, _match_route(env_id, lambda route: route.id_prefix)
    if route.entry_point_prefix is not None:
        if not module and env_id not in gymnasium.registry:
            _import_package(route)
        registration = _find_registration(module, env_id)
        route = _match_route(str(registration.entry_point), lambda route: route.entry_point_prefix)
    _import_package(route)
    if (config.preprocessing_version or 0) < route.min_preprocessing_version:
        route = _DEFAULT_ROUTE
    if registration:
        is_supported, defaults = _load_backend(route.backend).resolve_registration(
            registration, config
        )
        route, config = route if is_supported else _DEFAULT_ROUTE, _fill_defaults(config, defaults)
    backend = _load_backend(route.backend)
    for name in OPTIONAL_SETTINGS:
        require(
            name in backend.optional_settings or getattr(config, name) in (None, (), []),
            f"emulator.{name} does not apply to {env_id}, which Foray constructs. Remove it.",
        )
    config = _fill_defaults(config, backend.defaults | backend.get_id_defaults(env_id, config))
    return EnvFactory(env_id, route.backend, config, registration, module)


def _match_route(name: str, get_prefix: Callable[[_Route], str | tuple[str, ...] | None]) -> _Route:
    matches = (
        route for route in _ROUTES if (prefix := get_prefix(route)) and name.startswith(prefix)
    )
    return next(matches, _DEFAULT_ROUTE)


def _fill_defaults(config: EnvConfig, defaults: dict[str, Any]) -> EnvConfig:
    unset = {name: value for name, value in defaults.items() if getattr(config, name) is None}
    return replace(config, **unset)


def _load_backend(name: str) -> EnvBackend:
    return importlib.import_module(f"actors.envs.backends.{name}").BACKEND


def _find_registration(module: str, name: str) -> Registration:
    importlib.import_module("ale_py")  # Registers the Atari ids, which have no common prefix.
    if module:
        dotted_name = ".".join(part for part in Path(module).parts if part.isidentifier())
        dotted_name = f"{dotted_name}.{Path(module).stem}".strip(".")
        require(
            "/" not in module and not module.startswith("."),
            f"env takes a module name before the colon, not the path {module!r}. Write it as for "
            f"`import`, such as {dotted_name}:{name}, relative to the working directory or "
            "PYTHONPATH.",
        )
        _import_module(
            module, "Name a module, without .py, in the working directory or on PYTHONPATH."
        )
    if name not in gymnasium.registry:
        hint = "" if module else " For a custom environment, use module:Id."
        raise InputError(format_unknown_name("environment", name, gymnasium.registry) + hint)
    return gymnasium.registry[name]


def _import_package(route: _Route) -> None:
    if route.package:
        _import_module(route.package, f"Install the extra foray-rl[{route.extra}].")


def _import_module(module: str, import_error_remedy: str) -> None:
    with translate_env_errors(f"Cannot import {module}"):
        try:
            _import_isolated(module, {})
        except ImportError as error:
            raise InputError(f"Cannot import {module}: {error}. {import_error_remedy}") from error


def _import_isolated(module: str, values: dict[str, Any]) -> dict[str, Any]:
    """Import `module` with these `ProcessSettings` values, and return them with its changes.

    The seed is constant, so that module-level random values are equal in every process.
    """
    if not sys.modules.get(module):
        settings = ProcessSettings(values)
        with settings, GlobalGenerators(0):
            importlib.import_module(module)
        if settings.values["working_directory"] == str(Path.cwd()):
            del settings.values["working_directory"]
        _import_settings[module] = settings.values
    return values | _import_settings.get(module, {})
