"""DeepMind Lab's cache of compiled maps."""

import os

import pytest

from actors.envs.backends.level_cache import LevelCache
from curiosity.core.errors import InputError

pytestmark = pytest.mark.usefixtures("isolated_level_cache")


def test_deleted_cache_directory_is_recreated(tmp_path):
    cache, source, copy = LevelCache(), tmp_path / "source", tmp_path / "copy"
    source.write_text("map")
    cache.directory.rmdir()
    assert not cache.fetch("a/key", str(copy))
    cache.write("a/key", str(source))
    assert LevelCache().fetch("a/key", str(copy))
    assert copy.read_text() == "map"
    assert cache.directory.stat().st_mode & 0o777 == 0o700


def test_failed_write_leaves_no_file_in_cache(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("disk full")

    cache, source = LevelCache(), tmp_path / "source"
    source.write_text("map")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="disk full"):
        cache.write("key", str(source))
    assert not list(cache.directory.iterdir())


@pytest.mark.parametrize("violation", ["shared", "link", "owner"])
def test_non_private_cache_directory_is_rejected(tmp_path, monkeypatch, violation):
    directory = LevelCache().directory
    if violation == "shared":
        directory.chmod(0o777)
    elif violation == "link":
        directory.symlink_to(directory.rename(tmp_path / "elsewhere"))
    else:
        other = os.getuid() + 1
        directory.rename(tmp_path / f"foray-dmlab-levels-{other}")
        monkeypatch.setattr(os, "getuid", lambda: other)
    with pytest.raises(InputError, match="current user owns"):
        LevelCache()
