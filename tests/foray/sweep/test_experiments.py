"""The sweep files under experiments/."""

import pytest

from cluster.training.run_spec import make_run_spec
from foray.sweep.grid import expand_grid

from paths import REPOSITORY

SWEEP_FILES = sorted((REPOSITORY / "experiments").rglob("*.yaml"))

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def env_specs():
    """A cache shared by all sweep files, since creating an environment is slow."""
    return {}


@pytest.mark.parametrize("file", SWEEP_FILES, ids=lambda file: file.stem)
@pytest.mark.usefixtures("fake_dmlab")
def test_every_run_config_is_valid_for_its_environment(file, tmp_path, env_specs):
    configs = expand_grid(file.read_bytes(), file, tmp_path).values()
    for config in configs:
        key = (config.env, repr(config.emulator))
        env_specs[key] = env_specs.get(key) or make_run_spec(config).env_spec
        config.check_env_spec(env_specs[key])
    assert len(configs) > 1
