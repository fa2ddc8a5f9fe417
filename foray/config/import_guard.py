"""Keep the config of a run directory, which may be untrusted, from executing its files."""

import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder, all_suffixes
from importlib.util import find_spec
from pathlib import Path

from actors.config import parse_wrapper
from curiosity.core.errors import require
from foray.config.validation import COMPONENT_LIST_SETTINGS, coerce_value

_SETTINGS_WITH_MODULES = ("env", "curiosity.reward", "curiosity.encoder", "agent.encoder")


def require_safe_imports(settings: dict[str, object], directory: Path) -> None:
    """Reject a config that names a module inside `directory`, without importing anything."""
    directory, working_directory = directory.resolve(), Path.cwd().resolve()
    # Foray adds the working directory to `sys.path`, so libraries' optional imports search it.
    if working_directory.is_relative_to(directory) and not {"", str(Path.cwd())} & {*sys.path}:
        suffixes = tuple(all_suffixes())
        paths = [*working_directory.glob("*"), *working_directory.glob("*/*")]
        code_path = next((path for path in paths if path.name.endswith(suffixes)), None)
        require(
            not code_path,
            "The working directory is inside the run directory, and contains importable "
            f"Python code ({code_path}). Run the command from another directory.",
        )
    for name, value in _iter_module_references(settings):
        if module := str(value).rpartition(":")[0]:
            _require_safe_module(name, module, directory)


def _iter_module_references(settings: dict[str, object]) -> Iterator[tuple[str, object]]:
    """Yield each setting's name and each of its values that may be a `module:Name`."""
    yield from ((name, settings.get(name, "")) for name in _SETTINGS_WITH_MODULES)
    for name in COMPONENT_LIST_SETTINGS:
        entries = coerce_value(name, settings.get(name, ()))
        yield from ((name, entry.get("name")) for entry in entries if isinstance(entry, dict))
    wrappers = coerce_value("emulator.wrappers", settings.get("emulator.wrappers")) or ()
    for entry in wrappers if isinstance(wrappers, list | tuple) else ():
        yield "emulator.wrappers", ":".join(parse_wrapper(entry)[:2])


def _require_safe_module(setting_name: str, module: str, directory: Path) -> None:
    package, *children = module.split(".")
    prefix = f"{setting_name} in the config of {directory} names the module {module!r}"
    if not package:  # A relative name or a path, which the import itself rejects.
        return
    require(
        package not in sys.stdlib_module_names and "__main__" not in children,
        f"{prefix}, which is a program or a part of the standard library.",
    )
    require(
        not any(
            path.resolve().is_relative_to(directory)
            for path in _iter_import_paths(package, children)
        ),
        f"{prefix}, which is inside the run directory. Foray does not import from it. "
        "If you trust the module, copy it to the working directory or install it.",
    )


def _iter_import_paths(package: str, children: list[str]) -> Iterator[Path]:
    """Yield the files and directories that an import of the module would traverse."""
    try:
        spec = find_spec(package) or PathFinder.find_spec(package, [str(Path.cwd())])
    except ValueError:  # `__main__` of a script or a notebook has no spec, and is loaded already.
        return
    if spec and spec.has_location:
        yield Path(str(spec.origin))
    for location in (spec and spec.submodule_search_locations) or []:
        yield from (Path(location, *children[:depth]) for depth in range(len(children) + 1))
