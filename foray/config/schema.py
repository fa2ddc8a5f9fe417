"""The type and help text of every setting, by dotted name, read from the config dataclasses."""

import dataclasses
import typing
from collections.abc import Iterator
from typing import Any, Literal

from cluster.config import RunConfig


@dataclasses.dataclass(frozen=True)
class FieldSchema:
    annotation: Any
    description: str

    def _iter_union_members(self) -> Iterator[Any]:
        origin = typing.get_origin(self.annotation)
        is_union = origin not in (None, Literal, tuple, dict)
        yield from typing.get_args(self.annotation) if is_union else [self.annotation]

    def accepts_type(self, value_type: type) -> bool:
        members = self._iter_union_members()
        return any(value_type in (member, typing.get_origin(member)) for member in members)

    @property
    def choices(self) -> list[str]:
        literals = [m for m in self._iter_union_members() if typing.get_origin(m) is Literal]
        return [choice for literal in literals for choice in typing.get_args(literal)]


def _iter_fields(config_class: Any, prefix: str = "") -> Iterator[tuple[str, FieldSchema]]:
    for field in dataclasses.fields(config_class):
        if dataclasses.is_dataclass(field.type):
            yield from _iter_fields(field.type, f"{field.name}.")
        else:
            yield prefix + field.name, FieldSchema(field.type, field.metadata["description"])


FIELDS = dict(_iter_fields(RunConfig))
SECTIONS = {
    field.name: field.type.__doc__
    for field in dataclasses.fields(RunConfig)
    if dataclasses.is_dataclass(field.type)
}
