"""Read the settings of a saved run, and compare a new config with them."""

import json
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from actors.config import EnvConfig
from cluster.config import RunConfig
from cluster.storage.run_directory import CONFIG_FILE, RunDirectory, RunState
from cluster.training.run_spec import RunSpec, make_run_spec
from curiosity.core.errors import InputError, require
from foray.config.loader import FORMER_DEFAULTS, parse_saved_settings
from foray.config.validation import Settings, compare_configs, get_settings, validate_settings

_INHERITED_NAMES = (
    "record.keep",
    "record.milestone_steps",
    "record.wandb",
    "learner.schedule_steps",
    *FORMER_DEFAULTS,
)


def read_saved_settings(state: RunState) -> Settings:
    """Read config.yaml, or the latest checkpoint's config if that file is missing or empty."""
    settings = parse_saved_settings(state.config_file, f"{state.location}/{CONFIG_FILE}")
    return settings or parse_saved_settings(state.trained_config, state.location)


def read_source_config(directory: RunDirectory) -> RunConfig:
    """Return the config that the `init_from` run was trained with."""
    try:
        state = directory.require_run()
        config = validate_settings(parse_saved_settings(state.trained_config, state.location))
    except InputError as error:
        raise InputError(f"init_from: {error}") from error
    return replace(config, emulator=get_trained_env_config(config, state))


def inherit_saved_settings(config: RunConfig, saved: Settings) -> RunConfig:
    """Keep the saved retention, logging, schedule end and former defaults, unless overridden."""
    settings, defaults = get_settings(config), get_settings(RunConfig())
    inherited = {
        name: saved[name]
        for name in _INHERITED_NAMES
        if name in saved and name not in config.explicit_names and settings[name] == defaults[name]
    }
    return validate_settings(settings | inherited, config.explicit_names)


def require_same_settings(config: RunConfig, state: RunState) -> None:
    """Reject `config` if the run was trained with other settings, even if config.yaml agrees."""
    changed = {}
    if trained := parse_saved_settings(state.trained_config, state.location):
        changed = compare_configs(validate_settings(trained), config)
        if "init_from" in changed and _is_same_path(*changed["init_from"]):
            del changed["init_from"]
    if not changed and not state.identities:
        changed = _compare_env(state.trained_env, config)
    lines = [
        f"\n  {name}: {saved} in the saved run, {current} in the config"
        for name, (saved, current) in changed.items()
    ]
    require(
        not lines,
        f"The run in {state.location} was trained with different settings:{''.join(lines)}\n"
        f"Use the saved settings, also in its {CONFIG_FILE}, or choose another --out and --mirror.",
    )


def _is_same_path(saved: str | None, current: str | None) -> bool:
    """Match a relative path with an absolute path that ends with it, so that runs can be moved."""
    if saved is None or current is None:
        return False
    paths = sorted((Path(text).expanduser() for text in (saved, current)), key=Path.is_absolute)
    suffix = tuple(part for part in paths[0].parts if part != "..")
    return paths[0].resolve() == paths[1].resolve() or paths[1].parts[-len(suffix) :] == suffix


def _compare_env(trained_env: dict[str, Any], config: RunConfig) -> dict[str, tuple[Any, Any]]:
    """Compare with summary.json's `env`, since checkpoints of release 0.1.0 record no config."""
    current = {"id": config.env.rpartition(":")[2], **asdict(config.emulator)}
    return {
        "env" if name == "id" else f"emulator.{name}": (trained_env[name], value)
        for name, value in json.loads(json.dumps(current, default=str)).items()
        if name in trained_env and value not in (None, trained_env[name])
    }


def get_trained_env_config(config: RunConfig, state: RunState) -> EnvConfig:
    """Fill the nulls of `config.emulator` with the defaults that the run was trained with."""
    names = {field.name for field in fields(EnvConfig)} & state.trained_env.keys()
    unset = [name for name in names if getattr(config.emulator, name) is None]
    return replace(config.emulator, **{name: state.trained_env[name] for name in unset})


def make_resumed_run_spec(config: RunConfig, state: RunState) -> RunSpec:
    """Build a run spec with the environment defaults that the run was trained with.

    Its `config` keeps the nulls, so that config.yaml can start a run on another environment.
    """
    run_spec = make_run_spec(replace(config, emulator=get_trained_env_config(config, state)))
    return replace(run_spec, config=config)
