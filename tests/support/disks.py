"""A file system that is small enough to fill."""

import errno
import subprocess
from contextlib import contextmanager

import pytest

from support.commands import run


@contextmanager
def small_disk_at(folder, options):
    folder.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small file system")
    try:
        yield folder
    finally:
        run("umount", "--lazy", folder)


def fill(path):
    """Write to `path` until its disk is full."""
    with path.open("wb", buffering=0) as file, pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
        file.writelines(bytes(1 << 20) for _ in range(4096))
