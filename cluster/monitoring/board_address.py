"""The environment variables that locate the run board."""

import os

BOARD_URL_ENV_VAR, BOARD_PASSWORD_FILE_ENV_VAR = "FORAY_REDIS_URL", "FORAY_REDIS_PASSWORD_FILE"


def has_board() -> bool:
    """Return whether a run board is configured, without importing the Redis client."""
    return bool(os.environ.get(BOARD_URL_ENV_VAR))
