"""The files under one fsspec URL or local path, with atomic writes and no ignored I/O error."""

from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from curiosity.core.atomic_write import make_partial_name, write_atomically


def get_local_path(url: str) -> Path | None:
    """Return the path that `url` names, or None if it names a remote store."""
    protocol, path = fsspec.core.split_protocol(url)
    return Path(path).expanduser() if protocol in (None, *LocalFileSystem.protocol) else None


class FileStore:
    """Names are POSIX paths relative to `url`."""

    def __init__(self, url: str) -> None:
        self.url = url

    @cached_property
    def _connection(self) -> tuple[Any, str]:
        if path := get_local_path(self.url):
            return LocalFileSystem(), str(path.absolute())
        filesystem, root = fsspec.core.url_to_fs(self.url, skip_instance_cache=True)
        return filesystem, root.rstrip("/")

    def disconnect(self) -> None:
        """Make the next operation reconnect. A dropped SFTP connection does not recover."""
        vars(self).pop("_connection", None)

    def list_sizes(self, directory: str = "") -> dict[str, int]:
        """Return the size of each entry of `directory`, by name. A missing directory is empty."""
        filesystem, root = self._connection
        path = PurePosixPath(root, directory)
        filesystem.invalidate_cache()
        try:
            # Unlike `find` and `walk`, `ls` raises I/O errors.
            entries = filesystem.ls(str(path), detail=True)
        except FileNotFoundError:
            return {}
        sizes = {PurePosixPath(entry["name"]): entry["size"] or 0 for entry in entries}
        # `path` itself is listed if it is a file, or an object store's empty directory marker.
        if sizes.pop(path, 0):
            raise NotADirectoryError(f"{path} is a file, not a directory")
        return {entry_path.name: size for entry_path, size in sizes.items()}

    def read(self, name: str, byte_count: int | None = None) -> bytes:
        filesystem, root = self._connection
        return filesystem.cat_file(f"{root}/{name}", end=byte_count)

    def read_if_present(self, name: str) -> bytes:
        try:
            return self.read(name)
        except FileNotFoundError:
            return b""

    def write(self, name: str, data: bytes) -> None:
        filesystem, root = self._connection
        path = PurePosixPath(root, name)
        if filesystem.async_impl:  # An object store exposes an object only once it is complete.
            filesystem.pipe_file(str(path), data)
            return
        filesystem.makedirs(str(path.parent), exist_ok=True)
        if isinstance(filesystem, LocalFileSystem):
            write_atomically(Path(path), data)
        else:
            partial_path = str(path.with_name(make_partial_name(path.name)))
            filesystem.pipe_file(partial_path, data)
            filesystem.mv(partial_path, str(path))

    def delete(self, name: str) -> None:
        filesystem, root = self._connection
        filesystem.rm_file(f"{root}/{name}")
