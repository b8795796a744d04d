"""Learns which files are opened in some folders, by any process, with inotify. The processes cannot tell."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

_IN_OPEN, _IN_OVERFLOW = 0x20, 0x4000
_EVENT = struct.Struct("iIII")


class OpenedFiles:
    """Raises OSError if the kernel has no room for the watches. Call `collect` whenever `fileno` is readable."""

    def __init__(self, folders: Iterable[str]) -> None:
        self.paths: set[str] = set()
        self.is_complete = True
        self._folders: dict[int, str] = {}
        libc = ctypes.CDLL(None, use_errno=True)
        self._queue = _checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        try:
            for folder in folders:
                self._folders[_checked(libc.inotify_add_watch(self._queue, os.fsencode(folder), _IN_OPEN))] = folder
        except OSError:
            self.close()
            raise

    def fileno(self) -> int:
        return self._queue

    def collect(self) -> None:
        with suppress(BlockingIOError):
            while events := os.read(self._queue, 1 << 16):
                end = 0
                while end < len(events):
                    watch, mask, _, length = _EVENT.unpack_from(events, end)
                    end += _EVENT.size + length
                    if mask & _IN_OVERFLOW:
                        self.is_complete = False
                    elif mask & _IN_OPEN:
                        name = os.fsdecode(events[end - length : end].rstrip(b"\0"))
                        self.paths.add(f"{self._folders[watch]}/{name}".removesuffix("/"))

    def close(self) -> None:
        os.close(self._queue)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
