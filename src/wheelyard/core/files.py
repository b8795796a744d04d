"""Hashing, atomic writes, and walking and removing folders."""

import hashlib
import io
import itertools
import json
import os
import shutil
import stat
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

CHUNK = 1 << 20


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(value: object) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


@contextmanager
def staged_file(folder: Path, mode: int = 0o644) -> Iterator[tuple[BinaryIO, Path]]:
    """Yield a temporary file in `folder`, and its path. It is removed afterwards unless the caller renamed it."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=folder, prefix=".staged-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            Path(name).chmod(mode)
            yield file, Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


@contextmanager
def atomic_file(path: Path, mode: int = 0o644) -> Iterator[BinaryIO]:
    """Write `path` so that readers see all of it or none."""
    with staged_file(path.parent, mode) as (file, staged):
        yield file
        file.close()  # Windows cannot rename an open file
        staged.replace(path)


def write_atomically(path: Path, text: str, mode: int = 0o644) -> None:
    with atomic_file(path, mode) as file:
        file.write(text.encode())


@contextmanager
def scratch_folder(parent: Path, prefix: str = ".staged-") -> Iterator[Path]:
    """Yield a private temporary folder in `parent`, and remove it afterwards."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=parent, prefix=prefix))
    try:
        yield folder
    finally:
        remove_tree(folder)


def add_to_tar(archive: tarfile.TarFile, name: str, content: Path | bytes, mode: int = 0o600) -> None:
    """Add a file to `archive`, with no owner and no timestamp."""
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        member = tarfile.TarInfo(name)
        member.size, member.mode = file.seek(0, io.SEEK_END), mode
        file.seek(0)
        archive.addfile(member, file)


def walk(root: Path) -> Iterator[Path]:
    """Yield every path below `root`, parents first, in name order. Symlinks are not followed."""
    pending = sorted(root.iterdir(), reverse=True)
    while pending:
        path = pending.pop()
        yield path
        if not path.is_symlink() and path.is_dir():
            pending.extend(sorted(path.iterdir(), reverse=True))


def walk_folders(root: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Like os.walk, which before Python 3.12 fails at a depth of 1,000."""
    pending = [str(root)]
    while pending:
        for folder, subfolders, names in itertools.islice(os.walk(pending.pop()), 1):
            yield folder, subfolders, names
            below = (os.path.join(folder, name) for name in reversed(subfolders))  # noqa: PTH118
            pending += itertools.filterfalse(os.path.islink, below)


def disk_use(root: Path) -> int:
    """Return the bytes of disk that a folder takes. Files that vanish meanwhile are left out."""
    # du copes with any depth, and counts hard links and sparse files as the disk does.
    counted = subprocess.run(["du", "-sk", root.absolute()], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout
    return int(counted.partition(b"\t")[0] or 0) * 1024


def remove_tree(root: Path) -> None:
    """Remove a file or a folder, however deep a build made it, and even if its subfolders are unreadable."""
    if root.is_symlink() or not root.is_dir():
        root.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(root)
    except (OSError, RecursionError):
        # These work at any depth, and follow no link below the root.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            ended = subprocess.run([*command, root.absolute()], capture_output=True, text=True, errors="replace")
        if ended.returncode != 0:
            raise OSError(ended.stderr.strip()[-500:]) from None


def normalise_tree(root: Path, mtime: int) -> None:
    """Set every file's time to `mtime`, and its mode to 644 or 755 regardless of the umask."""
    pending = [str(root)]  # a layer has thousands of files, and pathlib would take most of the time
    while pending:
        mode = os.lstat(path := pending.pop()).st_mode
        wanted = 0o755 if stat.S_ISDIR(mode) or mode & 0o100 else 0o644
        if not stat.S_ISLNK(mode) and stat.S_IMODE(mode) != wanted:
            os.chmod(path, wanted)  # noqa: PTH101
        if stat.S_ISDIR(mode):
            pending += (f"{path}/{name}" for name in os.listdir(path))  # noqa: PTH208
        os.utime(path, (mtime, mtime), follow_symlinks=False)


def is_inside(root: Path, path: Path) -> bool:
    """Whether `path` stays below `root` once its links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))
