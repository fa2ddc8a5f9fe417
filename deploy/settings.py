"""The schema of settings.yaml, which holds the defaults and documents each field."""

from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)
from ruamel.yaml import YAML, YAMLError

from curiosity.core.errors import InputError, require

DEFAULT_SETTINGS_PATH = Path(__file__).with_name("settings.yaml")
NODE_PYTHON_VERSION = (Path(__file__).parent / "node" / "python-version").read_text().strip()


def _validate_url(url: str) -> str:
    parts = urlsplit(url)
    require(parts.scheme in ("http", "https", "file"), "must be an http, https or file URL")
    require("@" not in parts.netloc, "must contain no credentials: it is copied to every node")
    return url


def _validate_wheel(wheel: Path) -> Path:
    """Require a wheel that is compatible with Linux and `NODE_PYTHON_VERSION`."""
    require(wheel.is_file(), f"{wheel} is not a file")
    major, minor, _ = map(int, NODE_PYTHON_VERSION.split("."))
    supported_tags = [
        *cpython_tags((major, minor), abis=[f"cp{major}{minor}"], platforms=["any"]),
        *compatible_tags((major, minor), platforms=["any"]),
    ]
    supported_abis = {(tag.interpreter, tag.abi) for tag in supported_tags}
    require(
        any(
            (tag.interpreter, tag.abi) in supported_abis
            and (tag.platform == "any" or "linux" in tag.platform)
            for tag in parse_wheel_filename(wheel.name)[3]
        ),
        f"{wheel.name} is not built for Linux and Python {major}.{minor}",
    )
    return wheel


# Ray's launcher interpolates users, hosts and the cluster name into shell commands unquoted.
ShellSafeString = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
ClusterName = Annotated[str, Field(pattern=r"^[a-z]([a-z0-9-]*[a-z0-9])?$", max_length=30)]
Url = Annotated[str, AfterValidator(_validate_url)]
UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class SettingsSection(BaseModel, extra="forbid"):
    pass


class CloudSettings(SettingsSection):
    user: ShellSafeString
    head_machine: ShellSafeString
    worker_machine: ShellSafeString
    head_image: str
    worker_image: str


class AWSSettings(CloudSettings):
    region: ShellSafeString


class GCPSettings(CloudSettings):
    project: str | None
    zone: ShellSafeString


class SSHSettings(SettingsSection):
    head: ShellSafeString | None
    workers: list[ShellSafeString]
    user: ShellSafeString
    key: UserPath


class ComposeSettings(SettingsSection):
    workers: NonNegativeInt
    gpu: bool


class ClusterSettings(SettingsSection):
    name: ClusterName
    head_cpus: NonNegativeInt
    worker_cpus: PositiveInt | None
    dmlab_wheel: UserPath | None
    system_packages: list[Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9+.-]+$")]]
    package_index: Url | None
    environment: Annotated[str, Field(pattern="^/")] | None
    grafana_archive: Url | None
    ssh_from: IPv4Network | None
    max_workers: NonNegativeInt
    idle_minutes: PositiveInt
    disk_gb: PositiveInt
    aws: AWSSettings
    gcp: GCPSettings
    ssh: SSHSettings
    compose: ComposeSettings

    def validate_dmlab_wheel(self) -> Path | None:
        """Return `dmlab_wheel` if the nodes can install it, or None if it is unset.

        This is not a field validator, so that a deleted wheel does not block `cluster-down`.
        """
        try:
            return self.dmlab_wheel and _validate_wheel(self.dmlab_wheel)
        except ValueError as error:
            raise InputError(f"dmlab_wheel: {error}.") from None


def load_settings(path: Path) -> ClusterSettings:
    values = _read_yaml(DEFAULT_SETTINGS_PATH)
    for name, value in _read_yaml(path).items():
        is_section = isinstance(value, dict) and isinstance(values.get(name), dict)
        values[name] = values[name] | value if is_section else value
    try:
        return ClusterSettings.model_validate(values)
    except ValidationError as error:
        messages = [f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()]
        raise InputError("\n  ".join([f"In {path}:", *messages])) from None


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = YAML(typ="safe").load(path) or {}
    except (OSError, YAMLError) as error:
        raise InputError(f"Cannot read the settings: {error}") from None
    require(
        isinstance(values, dict),
        f"{path} must be a `name: value` mapping, like {DEFAULT_SETTINGS_PATH}.",
    )
    return values
