import importlib.util
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

import hypothesis
import psutil
import pytest
import torch

from cluster.ray.local_cluster import start_local_cluster
from cluster.training.callbacks import Callback

from paths import CLEAN_ENV_VARS, SUPPORT

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    for item in items:
        if {"local_cluster", "spawn"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def local_cluster():
    """Start one Ray cluster on loopback, which `foray.train` joins while it is running."""
    with start_local_cluster(4, Callback(), dashboard=False):
        yield


@pytest.fixture
def isolated_level_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def fake_dmlab(tmp_path, monkeypatch, isolated_level_cache):
    """Install a fake `deepmind_lab` module."""
    path = SUPPORT / "fakes" / "deepmind_lab.py"
    spec = importlib.util.spec_from_file_location("fake_deepmind_lab", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.set_runfiles_path(str(tmp_path))
    for level in module.LEVELS:
        script = tmp_path / "baselab" / "game_scripts" / "levels" / f"{level}.lua"
        script.parent.mkdir(parents=True, exist_ok=True)
        script.touch()
    monkeypatch.setitem(sys.modules, "deepmind_lab", module)
    monkeypatch.delenv("LP_NUM_THREADS", raising=False)
    return module


@pytest.fixture
def spawn(tmp_path):
    """Yield a function that starts `python -m foray ...` with an empty home directory."""
    home, processes = tmp_path / "home", []
    home.mkdir()

    def start_process(*argv, **env_vars):
        base_env_vars = CLEAN_ENV_VARS | {"HOME": str(home), "PYTHONPATH": str(SUPPORT)}
        process = psutil.Popen(
            [sys.executable, "-m", "foray", *map(str, argv)],
            cwd=tmp_path,
            env=base_env_vars | env_vars,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)
        process.wait()
        process.stdout.close()
