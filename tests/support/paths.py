"""Directories of the repository, and the environment variables of a subprocess."""

import os
from pathlib import Path

SUPPORT = Path(__file__).resolve().parent
REPOSITORY = SUPPORT.parents[1]
EXAMPLES = REPOSITORY / "examples"
RELEASED = REPOSITORY / "tests" / "released"
FORMAT_1_RUN = RELEASED / "format-1" / "multistep-lstm"

# No test may join a cluster or a run board that the shell names.
for name in ("RAY_ADDRESS", "FORAY_REDIS_URL", "FORAY_REDIS_PASSWORD_FILE"):
    os.environ.pop(name, None)
CLEAN_ENV_VARS = dict(os.environ)
"""The environment variables before any test started Ray."""
