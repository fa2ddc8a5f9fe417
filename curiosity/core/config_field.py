"""The field constructor for config dataclasses."""

import dataclasses
from typing import Any


def config_field(default: Any, description: str, **limits: float) -> Any:
    """Return a field with help text and limits (`ge`, `gt`, `le`, `lt`, `max_length`)."""
    metadata = {"description": description, **limits}
    if callable(default):
        return dataclasses.field(default_factory=default, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)
