"""Writes an sdist again, so that its bytes depend only on its files: not on their order, times or owners."""

import gzip
import hashlib
import io
import json
import shutil
import sys
import tarfile
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from wheelyard.workers.inside.sdist_version import NAMING_THE_VERSION, with_local_version


@dataclass(frozen=True)
class Entry:
    kind: bytes
    # The path of a copy of a file's content, or the target of a symlink.
    value: str = ""
    is_executable: bool = False


def normalise(raw: str, output: str, name: str, version: str, epoch: int, backend: str, label: bool) -> None:
    """With `label`, the version gets a local part that separates it from other commits with the same version."""
    with tempfile.TemporaryDirectory() as scratch:
        entries = read_entries(Path(raw), Path(scratch))
        if label and "+" not in version:
            version = _label(entries, version, f"{epoch}.{_fingerprint(entries)}", backend)
        top = f"{name.replace('-', '_')}-{version}"
        write_entries(entries, top, Path(output, f"{top}.tar.gz"), epoch)


def read_entries(raw: Path, scratch: Path) -> dict[str, Entry]:
    """Return the members by their paths below the top folder. No name from the archive becomes a file's name."""
    entries: dict[str, Entry] = {}
    with tarfile.open(raw, "r|*") as archive:
        for number, member in enumerate(archive):
            path = _below_top(member.name)
            if member.islnk():
                if (original := entries.get(_below_top(member.linkname))) is None:
                    sys.exit(f"The sdist's hard link {member.name!r} has no target.")
                entries[path] = original
            elif member.issym():
                entries[path] = Entry(tarfile.SYMTYPE, member.linkname)
            elif member.isdir():
                entries[path] = Entry(tarfile.DIRTYPE)
            elif content := archive.extractfile(member):
                with (scratch / str(number)).open("wb") as copy:
                    shutil.copyfileobj(content, copy)
                entries[path] = Entry(tarfile.REGTYPE, copy.name, bool(member.mode & 0o100))
    # Some backends list the folders of their files, and some do not.
    folders = {"/".join(parent.parts) for path in entries for parent in PurePosixPath(path).parents}
    return dict.fromkeys(folders, Entry(tarfile.DIRTYPE)) | entries


def write_entries(entries: dict[str, Entry], top: str, target: Path, epoch: int) -> None:
    with (
        target.open("wb") as file,
        gzip.GzipFile("", "wb", fileobj=file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive,
    ):
        for path, entry in sorted(entries.items(), key=lambda item: item[0].split("/")):
            member = tarfile.TarInfo(f"{top}/{path}".removesuffix("/"))
            member.type, member.mtime = entry.kind, epoch
            member.mode = 0o644 if entry.kind == tarfile.REGTYPE and not entry.is_executable else 0o755
            member.linkname = entry.value if member.issym() else ""
            member.size = Path(entry.value).stat().st_size if member.isfile() else 0
            with Path(entry.value).open("rb") if member.isfile() else io.BytesIO() as content:
                archive.addfile(member, content)


def _below_top(name: str) -> str:
    return "/".join(PurePosixPath(name).parts[1:])


def _fingerprint(entries: dict[str, Entry]) -> str:
    """It starts with a letter, since a version's part of only digits would lose its leading zeros."""
    digest = hashlib.sha256()
    for path, entry in sorted(entries.items()):
        value = entry.value
        if entry.kind == tarfile.REGTYPE:
            with Path(value).open("rb") as file:
                value = hashlib.file_digest(file, "sha256").hexdigest()
        digest.update(json.dumps([path, entry.kind.decode(), entry.is_executable, value]).encode())
    return f"h{digest.hexdigest()[:8]}"


def _label(entries: dict[str, Entry], version: str, local: str, backend: str) -> str:
    files = {
        path: Path(entry.value).read_bytes().decode(errors="surrogateescape")
        for path, entry in entries.items()
        if entry.kind == tarfile.REGTYPE and NAMING_THE_VERSION.fullmatch(path)
    }
    if (changed := with_local_version(files, version, local, backend)) is None:
        print(f"The sdist keeps the version {version}, since {backend} computes it and cannot be given a local part")
        return version
    for path, text in changed.items():
        copy = Path(f"{entries[path].value}.labelled")  # a hard link may share the original
        copy.write_bytes(text.encode(errors="surrogateescape"))
        entries[path] = replace(entries[path], value=str(copy))
    return f"{version}+{local}"


if __name__ == "__main__":
    normalise(**json.loads(sys.argv[1]))
