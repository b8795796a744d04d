"""A container's output, as the engine sends it: each piece behind eight bytes that end with its length."""

import time
from collections.abc import Callable, Iterator

_HEADER = 8
_LARGEST_READ = 1 << 20
_FULL_READ = 64 << 10
_GATHERING_SECONDS = 0.004


def unframed(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Many pieces at a time. The SDK takes them one by one, which is costly when a build floods its log."""
    pending = b""
    while received := read(_LARGEST_READ):
        pending, start, pieces = pending + received, 0, []
        while (body := start + _HEADER) <= len(pending):
            if (end := body + int.from_bytes(pending[body - 4 : body])) > len(pending):
                break
            pieces.append(pending[body:end])
            start = end
        pending = pending[start:]
        yield b"".join(pieces)
        if len(received) < _FULL_READ:
            time.sleep(_GATHERING_SECONDS)
