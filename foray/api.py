"""Start and resume runs."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from cluster.config import RAY_ONLY_DEFAULTS, RunConfig
from cluster.ray.connection import is_ray_job
from cluster.ray.driver import TrainingRun, run_training
from cluster.storage.file_store import get_local_path
from cluster.storage.mirror import Mirror
from cluster.storage.run_directory import RunDirectory, RunState
from cluster.training.callbacks import CALLBACKS, Callback
from cluster.training.signals import ControlFlags
from curiosity.core.errors import InputError, require
from foray.config.import_guard import require_safe_imports
from foray.config.loader import make_config, parse_saved_settings, require_settings_used
from foray.config.saved import (
    inherit_saved_settings,
    make_resumed_run_spec,
    read_saved_settings,
    read_source_config,
    require_same_settings,
)
from foray.config.validation import (
    compare_configs,
    flatten_settings,
    get_settings,
    validate_settings,
)
from foray.terminal import guard_output

CALLBACKS.register("progress_bar", "foray.progress:ProgressBarReporter")
CALLBACKS.register("text", "foray.progress:TextReporter")


def train(
    config: RunConfig | Mapping[str, Any],
    *,
    callbacks: Sequence[Callback] = (),
    quiet: bool = False,
) -> dict[str, Any]:
    """Train until the run reaches `steps` or is stopped.

    If the run directory already holds a run with the same settings, that run is resumed.

    Args:
        config: The result of `make_config`, or a mapping of its keyword arguments.
        callbacks: `Callback` instances, called after those of the config. They are not saved.
        quiet: Print neither progress nor log messages.

    Returns:
        The contents of summary.json, plus the path of the run directory under the key "out".

    Raises:
        InputError: A setting, the environment or the run directory is invalid, or the directory
            holds a run with different settings. These checks run before Ray starts.
        RunError: Training failed.
    """
    if isinstance(config, RunConfig):
        run_config = validate_settings(get_settings(config), config.explicit_names)
    else:
        run_config = make_config(**config)
    run = prepare_run(run_config)
    require_settings_used(run_config, run_config.explicit_names, run.run_spec.env_spec)
    return _execute_run(run, callbacks, quiet)


def _execute_run(run: TrainingRun, callbacks: Sequence[Callback], quiet: bool) -> dict[str, Any]:
    require(
        isinstance(callbacks, Sequence) and all(isinstance(item, Callback) for item in callbacks),
        f"callbacks must be a list of foray.Callback instances, not {callbacks!r}.",
    )
    # With the local backend, a live progress bar would overwrite a debugger's prompt.
    is_ray = run.run_spec.config.cluster.backend == "ray"
    name = "logging" if quiet else "progress_bar" if is_ray else "text"
    callback_class = CALLBACKS.resolve_class(name)
    control_flags = ControlFlags()
    with guard_output(control_flags.request_stop), callback_class() as callback:
        summary = run_training(run, callback, control_flags, callbacks)
    return summary | {"out": str(run.directory.path)}


def prepare_run(config: RunConfig, state: RunState | None = None) -> TrainingRun:
    """Resolve the run directory and the environment, and complete `config` from a saved run.

    `state` is that of the run in `config.out`, if the caller has already read it.
    """
    config = config.resolve_batch_settings()
    require(config.out != "", "out is empty. Set it to a directory, or omit it.")
    require(config.mirror != "", "mirror is empty. Set it to a URL or a directory, or omit it.")
    if config.init_from and not Path(config.init_from).exists():
        config = replace(config, init_from=str(resolve_output_path(config.init_from)))
    directory = RunDirectory(
        resolve_output_path(config.out) if config.out else _find_default_directory(config)
    )
    state = state or directory.require_run_or_empty()
    require_safe_imports(get_settings(config), directory.path)
    saved = read_saved_settings(state)
    if config.mirror:
        config = replace(config, mirror=_make_absolute_url(config.mirror))
    elif "mirror" not in config.explicit_names and saved.get("mirror"):
        mirror = _resolve_saved_mirror(saved["mirror"])
        config = validate_settings(get_settings(config) | {"mirror": mirror}, config.explicit_names)
    if config.mirror and not state.has_progress:
        mirror_state = Mirror(config.mirror, directory, print).read_state()
        state = mirror_state if mirror_state.has_progress else state
    config = inherit_saved_settings(config, saved or read_saved_settings(state))
    config = config.resolve_schedule_steps()
    check_settings = partial(require_same_settings, config)
    check_settings(state)
    trained = parse_saved_settings(state.trained_config, state.location)
    if config.init_from:
        init_from = trained.get("init_from") if state.has_progress else None
        config = replace(config, init_from=init_from or str(Path(config.init_from).resolve()))
    saved_steps = validate_settings(saved or trained).steps if saved or trained else None
    run_spec = make_resumed_run_spec(config, state)
    return TrainingRun(run_spec, directory, check_settings, saved_steps, read_source_config)


def _make_absolute_url(url: str) -> str:
    """Make a local path absolute, so that the saved value is valid in any working directory."""
    path = get_local_path(url)
    return url if path is None else os.path.normpath(resolve_output_path(path).absolute())


def _resolve_saved_mirror(url: object) -> str:
    path = get_local_path(str(url))
    require(
        path is None or path.is_absolute() or path.exists(),
        f"The run's mirror is the relative path {url}, which does not exist under the working "
        "directory. Set its path with --mirror, or unset it with --mirror null.",
    )
    return _make_absolute_url(str(url))


def resume(
    out: str | Path,
    *,
    steps: float | None = None,
    actors: int | None = None,
    backend: str | None = None,
    mirror: str | Path | Literal[False] | None = None,
    callbacks: Sequence[Callback] = (),
    quiet: bool = False,
) -> dict[str, Any]:
    """Resume a run from its latest valid checkpoint, with its saved settings.

    Args:
        out: The run directory.
        steps: Total agent steps, including those already trained. None keeps the saved value.
        actors: Number of rollout actors. None keeps the saved value.
        backend: "ray" or "local", replacing the saved `cluster.backend`. "local" resets the
            settings that apply only to Ray to their defaults. None keeps the saved value.
        mirror: An fsspec URL or a directory, replacing the saved mirror. False unsets the
            mirror, and None keeps it.
        callbacks: `Callback` instances, called after those of the config. They are not saved.
        quiet: Print neither progress nor log messages.

    Returns:
        The contents of summary.json, plus the path of the run directory under the key "out".

    Raises:
        InputError: `out` is not a run directory, an argument is invalid, or config.yaml differs
            from the settings that the run was trained with.
        RunError: Training failed.
    """
    directory = RunDirectory(resolve_output_path(out))
    state = directory.require_run()
    saved = read_saved_settings(state)
    require(saved, f"{directory.config_path} is missing or empty, and no checkpoint records it.")
    values = {"out": directory.path, "steps": steps, "actors": actors, "cluster.backend": backend}
    overrides = flatten_settings({n: value for n, value in values.items() if value is not None})
    saved |= RAY_ONLY_DEFAULTS if backend == "local" else {}
    saved["mirror"] = None if mirror is None or mirror is False else os.fspath(mirror)
    explicit_names = [*overrides, *(["mirror"] if mirror is not None else [])]
    config = validate_settings(saved | overrides, explicit_names)
    return _execute_run(prepare_run(config, state), callbacks, quiet)


def _get_runs_directory() -> Path:
    default = "~/foray-runs" if is_ray_job() else "runs"
    return Path(os.environ.get("FORAY_RUNS") or default).expanduser()


def resolve_output_path(path: str | Path) -> Path:
    """Expand `path`. In a Ray job, resolve it against the runs directory.

    A job's working directory is a temporary copy, which Ray may delete.
    """
    path = Path(path).expanduser()
    return _get_runs_directory() / path if is_ray_job() else path


def _find_default_directory(config: RunConfig) -> Path:
    """Derive the run directory from the settings, so that repeating a command resumes its run."""
    defaults = make_config(config.preset, env=config.env, seed=config.seed).resolve_batch_settings()
    changed = {
        name: _sort_keys(new) for name, (_, new) in compare_configs(defaults, config).items()
    }
    stem = re.sub(r"[^\w.-]+", "_", f"{config.preset or 'run'}-{config.env}-seed{config.seed}")
    runs_directory = _get_runs_directory()
    if not changed:
        return runs_directory / stem
    directory = runs_directory / f"{stem}-{hashlib.sha256(repr(changed).encode()).hexdigest()[:6]}"
    # Equal values, such as 1 and 1.0, can have different representations, and so different hashes.
    for candidate in [] if directory.exists() else sorted(runs_directory.glob(f"{stem}-??????")):
        with suppress(InputError, OSError):
            state = RunDirectory(candidate).require_run()
            require_same_settings(inherit_saved_settings(config, read_saved_settings(state)), state)
            return candidate
    return directory


def _sort_keys(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _sort_keys(value[key]) for key in sorted(value, key=str)}
