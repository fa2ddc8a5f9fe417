"""Merge presets, config files and overrides into a validated `RunConfig`."""

import re
from collections.abc import Iterable
from copy import deepcopy
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from cluster.config import RunConfig, choose_group_size
from cluster.storage.file_store import get_local_path
from cluster.storage.run_directory import RunDirectory
from curiosity.core.errors import InputError, format_unknown_name, require
from curiosity.data.specs import EnvSpec
from foray.config.import_guard import require_safe_imports
from foray.config.schema import FIELDS
from foray.config.unused_settings import find_unused_settings
from foray.config.validation import (
    KWARGS_SETTINGS,
    Settings,
    coerce_value,
    flatten_settings,
    get_settings,
    validate_settings,
)
from foray.config.yaml_input import MAX_CHARACTERS, parse_yaml

DEFAULT_PRESET = "multistep"
PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}

FORMER_DEFAULTS: Settings = {
    "emulator.preprocessing_version": 1,
    "learner.max_normalized_reward": None,
    "learner.gradient_clipping": "joint",
}
"""The values for a run whose saved config predates these settings."""


def read_bytes(path: str | Path) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    require(len(data) <= MAX_CHARACTERS, f"{path} exceeds 1 MB, the size limit of a config file.")
    return data


def parse_mapping(data: bytes, source: object, *, is_saved: bool = False) -> dict[str, Any]:
    content = parse_yaml(data, source, is_saved=is_saved)
    require(
        content is None or isinstance(content, dict),
        f"{source} must be a YAML mapping of `name: value` lines.",
    )
    return content or {}


def parse_saved_settings(data: bytes, source: str) -> Settings:
    """Parse a config that Foray wrote. The result is empty if `data` is."""
    return deepcopy(_parse_saved_settings(data, source))


# Opening a run checks the same config before and after locking it, and YAML parsing is slow.
@lru_cache(maxsize=8)
def _parse_saved_settings(data: bytes, source: str) -> Settings:
    settings = flatten_settings(parse_mapping(data, source, is_saved=True))
    return settings and FORMER_DEFAULTS | settings


def read_config_file(path: str | Path) -> Settings:
    return flatten_settings(parse_mapping(read_bytes(path), path))


def parse_flag(name: str, text: str) -> Any:
    """Apply YAML's null and quotes to an optional string flag. `--out 007` stays a string."""
    field = FIELDS[name]
    if not (field.accepts_type(str) and field.accepts_type(type(None))):
        return text
    if re.fullmatch(r"""null|Null|NULL|~|".*"|'.*'""", text):
        return parse_yaml(text, name)
    require(
        name == "out" or text.lower() not in ("off", "on", "no", "yes", "false", "true", "none"),
        f"--{name} takes a string, so {text} is ambiguous. Write null to unset it, "
        f"""or '"{text}"' for that string.""",
    )
    return text


def get_preset_settings(name: object) -> Settings:
    if str(name) not in PRESETS:
        raise InputError(format_unknown_name("preset", str(name), PRESETS))
    return dict(_read_preset(str(name)))


@cache
def _read_preset(name: str) -> Settings:
    """Read a preset, merged over the parent that its `preset` key names."""
    settings = read_config_file(PRESETS[name])
    parent_settings = _read_preset(settings["preset"]) if "preset" in settings else {}
    return parent_settings | settings | {"preset": name}


def make_config(
    preset: str | None = None, file: str | Path | None = None, **overrides: Any
) -> RunConfig:
    """Build a validated config. `overrides` take precedence over `file`, and `file` over `preset`.

    Args:
        preset: A name listed by `foray presets`. None uses the file's `preset`, or "multistep".
        file: The path of a YAML config file, such as a run's config.yaml.
        **overrides: Settings by name, such as `steps=1e6`. Give a section as a dict,
            `learner={"clip": 0.1}`, or by dotted names, `**{"learner.clip": 0.1}`.

    Returns:
        An immutable config, for `train`.

    Raises:
        InputError: The preset is unknown, `file` is unreadable or malformed, or a setting is
            unknown, repeated, out of range, incompatible with another, or would have no effect.
    """
    overrides = flatten_settings(overrides) | ({"preset": preset} if preset else {})
    saved = None if file is None else _read_run_config(Path(file))
    file_settings = saved or ({} if file is None else read_config_file(file))
    if overrides.keys() & {"envs", "rollout.group_size"} and len(file_settings) > len(FIELDS) // 2:
        file_settings = _reset_derived_batch_settings(file_settings)
    settings = merge_settings(file_settings, overrides)
    config = build_config(settings, overrides if saved else settings)
    require_settings_used(config, config.explicit_names)
    return config


def build_config(settings: Settings, explicit_names: Iterable[str]) -> RunConfig:
    """Apply `settings` over their preset. `explicit_names` are those that the user set."""
    preset = settings.get("preset") or DEFAULT_PRESET
    merged = get_preset_settings(preset) | settings | {"preset": preset}
    config = validate_settings(merged, explicit_names)
    config.check_new_run()
    return config


def merge_settings(base: Settings, overrides: Settings) -> Settings:
    """Apply `overrides`. Kwargs merge by key, unless they are empty or their receiver changes."""
    merged = base | overrides
    for name, receiver in KWARGS_SETTINGS.items():
        if (
            name in base
            and name in overrides
            and base.get(receiver) in (None, merged.get(receiver))
        ):
            old, new = (coerce_value(name, settings[name]) for settings in (base, overrides))
            if isinstance(old, dict) and isinstance(new, dict) and new:
                merged[name] = old | new
    return merged


def _read_run_config(path: Path) -> Settings | None:
    """Return the settings if `path` is a run's config.yaml, without that run's mirror."""
    directory = RunDirectory(path.expanduser().absolute().parent)
    if path.name != directory.config_path.name or not directory.read_state().is_run:
        return None
    settings = flatten_settings(parse_mapping(read_bytes(path), path, is_saved=True))
    require_safe_imports(settings, directory.path)
    mirror_path = get_local_path(str(settings.get("mirror")))
    # Training with the mirror's own config.yaml restores the run, which needs the mirror.
    if not (mirror_path and mirror_path.resolve() == directory.path.resolve()):
        settings.pop("mirror", None)
    return settings


def _reset_derived_batch_settings(settings: Settings) -> Settings:
    """Undo `resolve_batch_settings` in a generated file, so that the groups follow a new `envs`."""
    config = build_config(settings, ())
    derived: Settings = {}
    if config.groups_per_update == config.group_count:
        derived["rollout.groups_per_update"] = None
    if config.group_size == choose_group_size(config.envs):
        derived["rollout.group_size"] = None
    return settings | derived


def list_unused_settings(
    config: RunConfig, names: Iterable[str], env_spec: EnvSpec | None = None
) -> dict[str, str]:
    """Return an error message for each of `names` that has no effect, by name.

    The preset's value is always accepted, because `foray presets` prints every setting.
    """
    unused = find_unused_settings(config, env_spec)
    if not (names := sorted(unused.keys() & names)):
        return {}
    values, preset_values = get_settings(config), get_preset_values(config.preset or DEFAULT_PRESET)
    return {
        name: f"{name} would have no effect: it applies only when {unused[name]}. Remove it."
        for name in names
        if values[name] != preset_values[name]
    }


def require_settings_used(
    config: RunConfig, names: Iterable[str], env_spec: EnvSpec | None = None
) -> None:
    messages = list_unused_settings(config, names, env_spec)
    require(not messages, "\n".join(messages.values()))


@cache
def get_preset_values(preset: str) -> Settings:
    """Return every setting's value under `preset`, including the defaults."""
    return get_settings(validate_settings(get_preset_settings(preset)))
