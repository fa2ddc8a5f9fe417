"""The record of where a cluster was started, which overrides the settings in later commands."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from curiosity.core.atomic_write import write_atomically
from curiosity.core.errors import RunError
from deploy.settings import ClusterSettings

RECORD_FILE = "record.json"
LAUNCHER_CONFIG_FILE = "cluster.yaml"


def get_state_directory(name: str, provider: str) -> Path:
    return Path.home() / ".foray" / "clusters" / f"{name}-{provider}"


class ClusterRecord(BaseModel):
    name: str
    provider: str
    account: str | None = None
    """None if the record was derived from a launcher config, which names no account."""
    provider_settings: dict[str, Any]
    """The fields of the provider's settings section that locate the nodes and log in to them."""
    is_active: bool = True
    """False once it has been verified that no node remains."""

    @property
    def directory(self) -> Path:
        return get_state_directory(self.name, self.provider)

    def apply_to(self, settings: ClusterSettings) -> ClusterSettings:
        """Return `settings` with the recorded fields overriding its values."""
        values, recorded = settings.model_dump(), dict(self.provider_settings)
        # The key has a different path if the record was copied from another machine.
        if "key" in recorded and not Path(recorded["key"]).exists():
            del recorded["key"]
        values[self.provider] |= recorded
        return ClusterSettings.model_validate(values)

    def save(self, directory: Path) -> None:
        write_atomically(directory / RECORD_FILE, self.model_dump_json(indent=2).encode())


def load_record(name: str, provider: str) -> ClusterRecord | None:
    """Return the cluster's record, or None if this machine has never started the cluster."""
    directory = get_state_directory(name, provider)
    try:
        if (path := directory / RECORD_FILE).exists():
            return ClusterRecord.model_validate_json(path.read_bytes())
        # Foray 0.1.0 wrote no record, only the config for Ray's launcher.
        if (path := directory / LAUNCHER_CONFIG_FILE).exists():
            fields = _extract_provider_settings(json.loads(path.read_bytes()))
            return ClusterRecord(name=name, provider=provider, provider_settings=fields)
    except ValueError, KeyError, TypeError:
        raise RunError(
            f"{path} is corrupt, so the location of cluster {name!r} is unknown. Delete the file, "
            "and repeat the command with the SETTINGS and credentials that started the cluster."
        ) from None
    return None


def list_active_records() -> list[ClusterRecord]:
    """Return the records of all providers' clusters that are not verified to be down."""
    directories = sorted(get_state_directory("", "").parent.glob("*-*/"))
    records = [load_record(*directory.name.rsplit("-", 1)) for directory in directories]
    return [record for record in records if record and record.is_active]


def _extract_provider_settings(launcher_config: dict[str, Any]) -> dict[str, Any]:
    provider, auth = launcher_config["provider"], launcher_config["auth"]
    if provider["type"] == "aws":
        fields = {"region": provider["region"]}
    elif provider["type"] == "gcp":
        fields = {"project": provider["project_id"], "zone": provider["availability_zone"]}
    else:
        fields = {
            "head": provider["head_ip"],
            "workers": provider["worker_ips"],
            "key": auth["ssh_private_key"],
        }
    return fields | {"user": auth["ssh_user"]}
