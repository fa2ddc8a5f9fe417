"""The bundle that a node is built from: the source, pinned versions and settings.env."""

import shlex
import shutil
import tomllib
from pathlib import Path

from deploy.settings import ClusterSettings

REPOSITORY = Path(__file__).parent.parent


def create_bundle(settings: ClusterSettings, output_directory: Path) -> None:
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    wheel = settings.validate_dmlab_wheel()
    shutil.rmtree(output_directory, ignore_errors=True)
    ignore_caches = shutil.ignore_patterns("__pycache__")
    for name in (*packages, "deploy", "scripts"):
        shutil.copytree(REPOSITORY / name, output_directory / name, ignore=ignore_caches)
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy2(REPOSITORY / name, output_directory)
    node_directory = output_directory / "deploy" / "node"
    if wheel:
        shutil.copy2(wheel, node_directory)
    env_vars = {
        "FORAY_CLUSTER": settings.name,
        "FORAY_VENV": settings.environment,
        "FORAY_DMLAB_WHEEL": wheel and wheel.name,
        "FORAY_SYSTEM_PACKAGES": " ".join(settings.system_packages),
        "FORAY_GRAFANA_ARCHIVE": settings.grafana_archive,
        "UV_DEFAULT_INDEX": settings.package_index,
    }
    lines = [
        f"export {name}={shlex.quote(str(value))}\n" for name, value in env_vars.items() if value
    ]
    (node_directory / "settings.env").write_text("".join(lines))
