"""Runs external programs, and reports their failures."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from curiosity.core.errors import InputError, RunError, require

RAY_EXECUTABLE = str(Path(sys.executable).with_name("ray"))
# Ray's job client raises RuntimeError, of which RunError is a subclass.
OPERATION_ERRORS = (InputError, RuntimeError, OSError)


def print_to_stderr(text: str) -> None:
    """Print to stderr. A closed terminal must not abort the deletion of billed nodes."""
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def require_programs(*names: str) -> None:
    missing = [name for name in names if not shutil.which(name)]
    require(not missing, f"Install these programs first: {', '.join(missing)}.")


def run_subprocess(*argv: str | Path, allowed_exit_code: int = 0, **options: Any) -> str:
    """Return the piped stdout, if any. Raise unless the exit code is 0 or `allowed_exit_code`."""
    result = subprocess.run(argv, check=False, text=True, **options)
    if result.returncode not in (0, allowed_exit_code):
        raise RunError(f"{Path(argv[0]).name} failed with exit code {result.returncode}.")
    return result.stdout or ""
