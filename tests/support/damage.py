"""The ways in which a kept file gets damaged."""

import os


def _flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    with path.open("r+b") as file:
        file.write(content)


def _flip_and_put_the_time_back(path):
    before = path.stat()
    _flip(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGES = {
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "flipped": _flip,
    "disguised": _flip_and_put_the_time_back,
    "deleted": lambda path: path.unlink(),
}


def make_unreadable(path):
    """Have every read fail with EIO, as on a bad sector, or when the file system's checksum is wrong."""
    path.unlink()
    path.symlink_to("/proc/self/mem")  # nothing is mapped at its start
