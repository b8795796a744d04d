"""The trial that shows whether a sandbox works: a program in it makes a folder in each of two mounts.

An engine gets an image with only that program, so the trial needs no download and no compiler.
"""

import os
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath

from wheelyard.core.errors import ServiceError
from wheelyard.core.files import scratch_folder
from wheelyard.core.settings import Settings
from wheelyard.images.archive import Archive
from wheelyard.images.store import StoredLayer
from wheelyard.workers.sandbox.interface import Mount, User

TAG = "wheelyard/trial:1"
PROGRAM = "/mkdir"

_MADE = "made"
# Calls mkdir for each argument, and exits with 0 or with the first errno.
_X86_64_CODE = bytes.fromhex(
    "58 5f"  # pop rax; pop rdi: skip argc and the program's name
    "5f 48 85 ff 74 14"  # next: pop rdi; test rdi, rdi; jz exit
    "be ed010000 b8 53000000 0f05"  # mkdir(rdi, 0o755)
    "85 c0 74 ea"  # test eax, eax; jz next
    "f7 d8 89 c7"  # neg eax; mov edi, eax
    "b8 3c000000 0f05"  # exit: exit(edi)
)


def executable() -> bytes:
    """Return the program as a static ELF file: a header, one segment's entry, and the code."""
    header, segment, address = struct.Struct("<16sHHIQQQIHHH6x"), struct.Struct("<IIQQQQQQ"), 0x400000
    start = header.size + segment.size
    size = start + len(_X86_64_CODE)
    return (
        header.pack(b"\x7fELF\2\1\1", 2, 0x3E, 1, address + start, header.size, 0, 0, header.size, segment.size, 1)
        + segment.pack(1, 5, 0, address, address, size, size, 0x1000)
        + _X86_64_CODE
    )


@contextmanager
def image_archive() -> Iterator[Archive]:
    with tempfile.TemporaryDirectory() as scratch:
        (root := Path(scratch, "root")).mkdir()
        (program := root / PROGRAM.lstrip("/")).write_bytes(executable())
        program.chmod(0o755)
        yield Archive(TAG, {}, [StoredLayer(root, PurePosixPath("/"))])


@contextmanager
def writable_mounts(settings: Settings, user: User) -> Iterator[list[Mount]]:
    with ExitStack() as stack:
        mounts = []
        for name, folder in (("data", settings.data), ("cache", settings.cache)):
            existing = next(path for path in (folder, *folder.parents) if path.exists())
            # In a private folder, as a build's mounts are.
            (source := stack.enter_context(scratch_folder(existing)) / name).mkdir()
            os.chown(source, user.uid, user.gid)
            mounts.append(Mount(source, f"/{name}", writable=True))
        yield mounts


def folders_to_make(mounts: Sequence[Mount]) -> list[str]:
    return [f"{mount.target}/{_MADE}" for mount in mounts]


def check(mounts: Sequence[Mount], exit_code: int, output: bytes) -> None:
    """Raise an error that says what went wrong, unless the program's folders have reached this machine."""
    if not (missed := [mount.source.parents[1] for mount in mounts if not (mount.source / _MADE).is_dir()]):
        return
    if said := output.decode(errors="replace").strip():
        message = f"A sandbox did not start: {said}"
    elif exit_code:
        message = f"A sandbox could not write to a mount in {missed[0]}: {os.strerror(exit_code)}"
    else:
        message = f"What a sandbox wrote to a mount did not arrive in {missed[0]}"
    raise ServiceError("no-sandbox", message, "Run `wheelyard doctor`.")
