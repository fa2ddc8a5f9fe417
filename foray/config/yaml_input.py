"""Parse YAML, rejecting ambiguous scalars and enforcing limits on size and depth."""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from curiosity.core.errors import InputError

MAX_CHARACTERS = 1_000_000
"""The limit on a file's size, and on its values after alias expansion."""
MAX_DEPTH = 32
_MAX_NUMBER_LENGTH = 100
_BOOL, _INT, _STR = (f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "str"))
_YAML_1_1_BOOLEAN = re.compile("yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")
# YAML 1.1 reads 010 as 8 and 1:30 as 90. YAML 1.2 reads 10 and the string "1:30".
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?(0+[1-7][0-7]+|[1-9][0-9]*(:[0-5]?[0-9])+(\.[0-9]*)?)")


class _UserResolver(VersionedResolver):
    """Resolves YAML 1.2 numbers, such as 1e-4, and YAML 1.1 booleans, as in PyYAML."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and implicit[0]:
            if _YAML_1_1_BOOLEAN.fullmatch(value):
                return Tag(suffix=_BOOL)
            if len(value) <= _MAX_NUMBER_LENGTH and _AMBIGUOUS_NUMBER.fullmatch(value):
                raise ValueError(
                    f"{value} has different values in YAML 1.1 and 1.2. "
                    "Write a plain decimal number, or quote a string"
                )
        return super().resolve(kind, value, implicit)


def parse_yaml(text: str | bytes, source: object, *, is_saved: bool = False) -> Any:
    """Parse one document. `source` names it in error messages.

    `is_saved` marks text that Foray wrote, where an unquoted `no` is a string (YAML 1.2).
    """
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = VersionedResolver if is_saved else _UserResolver
    yaml.composer.warn_double_anchors = False
    try:
        if (root := yaml.compose(text)) is None:
            return None
        _check_nodes(root)
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: {error.problem or error}") from error
    except Exception as error:  # The constructors of explicit tags raise arbitrary exception types.
        raise InputError(f"{source}: invalid YAML value: {error}.") from error


def _check_nodes(root: Node) -> None:
    """Enforce the limits, and keep keys such as `on` as strings."""
    size = 0
    for node in _walk_nodes(root, 0):
        size += 1 + (len(node.value) if isinstance(node, ScalarNode) else 0)
        if size > MAX_CHARACTERS:
            raise ValueError(f"its aliases expand to more than {MAX_CHARACTERS:,} characters")
        if node.tag == _INT and len(node.value) > _MAX_NUMBER_LENGTH:
            raise ValueError(f"an integer has more than {_MAX_NUMBER_LENGTH} digits")
        for key, _ in node.value if isinstance(node, MappingNode) else []:
            if key.tag == _BOOL and _YAML_1_1_BOOLEAN.fullmatch(key.value):
                key.tag = _STR


def _walk_nodes(node: Node, depth: int) -> Iterator[Node]:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is recursive, or nested more than {MAX_DEPTH} levels deep")
    yield node
    for item in [] if isinstance(node, ScalarNode) else node.value:
        for child in item if isinstance(node, MappingNode) else [item]:
            yield from _walk_nodes(child, depth + 1)
