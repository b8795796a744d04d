"""A task's private folders on the worker, which its sandbox jobs mount."""

import itertools
import os
import shutil
import socket
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from wheelyard.core.errors import BuildFailedError


class BuildFolders:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._numbers = itertools.count(1)

    def new(self, purpose: str) -> Path:
        """Make an empty folder. They are never nested, so no job can replace one with a link."""
        folder = self._root / f"{purpose}-{next(self._numbers)}"
        folder.mkdir()
        folder.chmod(0o755)
        return folder

    def with_files(self, files: Mapping[str, Path]) -> Path:
        """Make a folder that has these files under these names. Mount it read-only: they may be hard links."""
        return link_files(self.new("files"), files)


def link_files(folder: Path, files: Mapping[str, Path]) -> Path:
    for name, path in files.items():
        try:
            (folder / name).hardlink_to(path)
        except OSError:
            shutil.copyfile(path, folder / name)
            (folder / name).chmod(0o644)
    return folder


@contextmanager
def listening_socket(folder: Path) -> Iterator[socket.socket]:
    """Listen at `folder/socket`, for a job that mounts the folder. Leaving the block ends a waiting `accept`."""
    with socket.socket(socket.AF_UNIX) as listener:
        # Bind through a descriptor, since a socket's path may have only about 100 bytes.
        descriptor = os.open(folder, os.O_PATH)
        try:
            listener.bind(f"/proc/self/fd/{descriptor}/socket")
        finally:
            os.close(descriptor)
        (folder / "socket").chmod(0o666)
        listener.listen(socket.SOMAXCONN)
        try:
            yield listener
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def output_files(folder: Path, pattern: str) -> list[Path]:
    """List the files that a finished job left in `folder`. A link or special file is refused, never followed."""
    folder.chmod(0o755)
    found = sorted(path for path in folder.iterdir() if path.match(pattern))
    for path in found:
        if not stat.S_ISREG(path.lstat().st_mode):
            raise BuildFailedError(
                "output-not-a-file",
                f"The build left {path.name!r} as a link or a special file, which is not followed.",
                "Have the build write the file itself.",
            )
        path.chmod(0o644)
    return found
