"""Foray's exception types, and helpers for input validation."""

import difflib
from collections.abc import Iterable


class RunError(RuntimeError):
    """A run has failed and cannot continue.

    The message states the cause, so the command line prints it without Foray's traceback.
    """


class NonFiniteError(RunError):
    """An observation, reward, loss or weight is NaN or infinite. A retry would fail again."""


class InputError(ValueError):
    """An argument, config value, file or user-defined component is invalid.

    The message names the invalid input and how to correct it.
    """


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` if `condition` is false."""
    if not condition:
        raise InputError(message)


def format_unknown_name(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Format the error for an unknown `name`, with the closest match among `valid_names`."""
    by_lowercase = {candidate.lower(): candidate for candidate in valid_names}
    matches = difflib.get_close_matches(name.lower()[:200], by_lowercase, n=1, cutoff=0)
    return f"Unknown {kind} {name!r}. The nearest is {by_lowercase[matches[0]]!r}."
