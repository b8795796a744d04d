"""Folders that are too deep for recursion."""

import os


def nest(root, depth, name):
    """Make nested folders, even past the longest path, with a file in the last."""
    descriptor = os.open(root, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir(name, dir_fd=descriptor)
        descriptor, outer = os.open(name, os.O_RDONLY, dir_fd=descriptor), descriptor
        os.close(outer)
    with open("file", "wb", opener=lambda path, flags: os.open(path, flags, dir_fd=descriptor)) as file:
        file.write(os.urandom(1 << 20))
    os.close(descriptor)
