"""Detect a user's module that shadows one of Foray's top-level packages."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

PACKAGES = ("cluster", "actors", "learner", "curiosity")


def find_shadowing_module() -> str | None:
    """Return an error message if another module would be imported instead of one of `PACKAGES`."""
    for package in PACKAGES:
        # Ray workers search the working directory first, even where this process does not.
        spec = PathFinder.find_spec(package, [str(Path.cwd()), *sys.path])
        if spec and spec.origin and not _is_foray_package(Path(spec.origin)):
            return f"{spec.origin} shadows Foray's package {package!r}. Rename it."
    return None


def _is_foray_package(origin: Path) -> bool:
    """Return whether `origin` starts a sibling package of `foray`, installed or in a checkout."""
    return origin.name == "__init__.py" and (origin.parents[1] / "foray/shadowing.py").exists()
