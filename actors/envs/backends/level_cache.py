"""DeepMind Lab's cache of compiled maps."""

import hashlib
import os
import shutil
import stat
import tempfile
from pathlib import Path

from curiosity.core.atomic_write import write_atomically
from curiosity.core.errors import require


class LevelCache:
    """Compiled maps, shared by all of this user's processes on the machine.

    The engine calls `fetch` and `write` by name.
    """

    def __init__(self) -> None:
        self.directory = Path(tempfile.gettempdir()) / f"foray-dmlab-levels-{os.getuid()}"
        self._ensure_directory()

    def fetch(self, key: str, pk3_path: str) -> bool:
        try:
            shutil.copyfile(self._get_entry_path(key), pk3_path)
        except FileNotFoundError:
            return False
        return True

    def write(self, key: str, pk3_path: str) -> None:
        # Another process must never read a partial map.
        write_atomically(self._get_entry_path(key), Path(pk3_path).read_bytes())

    def _get_entry_path(self, key: str) -> Path:
        self._ensure_directory()  # The system may clear the temporary directory during a run.
        return self.directory / f"{hashlib.sha256(key.encode()).hexdigest()}.pk3"

    def _ensure_directory(self) -> None:
        """Create or validate the directory. The engine trusts its maps, so it must be private."""
        try:
            self.directory.mkdir(mode=0o700)
        except FileExistsError:
            status = self.directory.lstat()
            is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
            require(
                is_private and stat.S_ISDIR(status.st_mode),
                f"The level cache {self.directory} must be a directory that the current user owns, "
                "with no group or other permissions. Remove it, or set TMPDIR to another path.",
            )
