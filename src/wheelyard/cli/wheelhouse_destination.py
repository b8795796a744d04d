"""Writes a wheelhouse where `--out` says: into a folder, or as an archive."""

import io
import os
import shutil
import tarfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

from wheelyard.cli.paths import check_out_folder
from wheelyard.core.errors import InputError
from wheelyard.core.files import add_to_tar, atomic_file, write_atomically
from wheelyard.core.records import Status
from wheelyard.core.wheelhouses import Wheelhouse
from wheelyard.wheels.wheelhouse_files import files_beside_wheels, install_command_in
from wheelyard.wheels.written_wheelhouses import OWN_NAMES, PYLOCK, REPORT, REQUIREMENTS, written_files

_ARCHIVES = (".zip", ".tar.gz", ".tgz", ".tar")


def destination_for(out: Path, inputs: Iterable[Path]) -> "Folder | Archive":
    """Raise if it cannot be written, or not without replacing a file of the user's."""
    suffix = next((each for each in _ARCHIVES if out.name.lower().endswith(each) and not out.is_dir()), None)
    check_out_folder(out.absolute().parent if suffix else out)
    replaced = [path for path in ([out] if suffix else [out / name for name in OWN_NAMES]) if path.exists()]
    if read := next((path for each in inputs for path in replaced if path.samefile(each)), None):
        message = f"The wheelhouse would replace {read}, which it is made from."
        raise InputError("bad-out-folder", message, "Choose another --out.")
    if suffix:
        return Archive(out, out.name[: -len(suffix)] or "wheelhouse", suffix)
    if foreign := replaced and sorted(set(replaced) - written_files(out)):
        message = f"The wheelhouse would replace {foreign[0]}, which Wheelyard did not write."
        raise InputError("bad-out-folder", message, "Choose another --out, or move that file.")
    return Folder(out)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def takes(self, wheelhouse: Wheelhouse) -> bool:
        """If nothing was resolved, an earlier wheelhouse stays whole."""
        is_resolved = bool(wheelhouse.packages) and wheelhouse.status is not Status.CANCELLED
        return wheelhouse.status is Status.SUCCEEDED or is_resolved

    def write(self, wheelhouse: Wheelhouse, files: Mapping[str, Path]) -> Wheelhouse:
        """`files` has the wheels that are ready, and their locks. Return the record with their new addresses."""
        lock_files = {self.path / PYLOCK, self.path / REQUIREMENTS}
        reports = {self.path / name for name in OWN_NAMES} - lock_files
        # The lock files go first and come back last, so that they are never beside another set.
        earlier = written_files(self.path) - reports - {self.path / name for name in files}
        for path in sorted(earlier, key=lambda each: each not in lock_files):
            path.unlink(missing_ok=True)
        texts = files_beside_wheels(wheelhouse)
        for path in reports:
            write_atomically(path, texts.pop(path.name))
        for name, source in files.items():
            with source.open("rb") as original, atomic_file(self.path / name) as copy:
                shutil.copyfileobj(original, copy)
        for name, text in texts.items():
            write_atomically(self.path / name, text)
        return self._with_addresses(wheelhouse)

    def _with_addresses(self, wheelhouse: Wheelhouse) -> Wheelhouse:
        def url(name: str) -> str:
            return Path(os.path.realpath(self.path), name).as_uri()

        packages = [
            each.model_copy(update={"wheel": each.wheel.model_copy(update={"url": url(each.wheel.filename)})})
            if each.wheel and each.is_installed
            else each
            for each in wheelhouse.packages
        ]
        changes: dict[str, object] = {"packages": packages, "report_url": url(REPORT)}
        if wheelhouse.status is Status.SUCCEEDED:
            changes |= {"pylock_url": url(PYLOCK), "requirements_url": url(REQUIREMENTS)}
            changes["install_command"] = install_command_in(self.path.as_posix(), wheelhouse.platform)
        return wheelhouse.model_copy(update=changes)


class Archive:
    def __init__(self, path: Path, folder: str, suffix: str) -> None:
        self.path, self._folder, self._suffix = path, folder, suffix

    def takes(self, wheelhouse: Wheelhouse) -> bool:
        return wheelhouse.status is Status.SUCCEEDED

    def write(self, wheelhouse: Wheelhouse, files: Mapping[str, Path]) -> Wheelhouse:
        texts = {name: text.encode() for name, text in files_beside_wheels(wheelhouse).items()}
        contents: dict[str, Path | bytes] = {**texts, **files}
        members = {f"{self._folder}/{name}": content for name, content in contents.items()}
        with atomic_file(self.path) as file:
            (_write_zip if self._suffix == ".zip" else self._write_tar)(file, members)
        command = install_command_in(self._folder, wheelhouse.platform)
        return wheelhouse.model_copy(update={"archive_url": self.path.resolve().as_uri(), "install_command": command})

    def _write_tar(self, file: BinaryIO, members: Mapping[str, Path | bytes]) -> None:
        # Wheels are compressed already.
        with (
            tarfile.open(fileobj=file, mode="w")
            if self._suffix == ".tar"
            else tarfile.open(self.path.name, "w:gz", file, compresslevel=1)
        ) as archive:
            for name, content in members.items():
                add_to_tar(archive, name, content, mode=0o644)


def _write_zip(file: BinaryIO, members: Mapping[str, Path | bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            entry.file_size = len(content) if isinstance(content, bytes) else content.stat().st_size
            source = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
            with source, archive.open(entry, "w") as member:
                shutil.copyfileobj(source, member)
