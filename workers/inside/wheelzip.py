"""Unpacks a wheel, and repacks it deterministically, so that its bytes depend only on its files."""

import base64
import csv
import hashlib
import io
import shutil
import stat
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from wheelyard.workers.inside.changes import Change, ChangeKind
from wheelyard.workers.inside.deflating import CHUNK, Deflater

# A signature of the old RECORD would not match the new one.
_SIGNATURES = ("RECORD.jws", "RECORD.p7s")


class BadWheelError(Exception):
    pass


def unpack(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            name = PurePosixPath(member.filename)
            if name.is_absolute() or ".." in name.parts:
                raise BadWheelError(
                    f"{wheel.name} has the member {member.filename!r}, whose path is outside the wheel."
                )
            if member.is_dir():
                continue
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target, CHUNK)
            set_usual_mode(path, member.external_attr >> 16)


def set_usual_mode(path: Path, mode: int) -> None:
    path.chmod(0o755 if mode & 0o111 else 0o644)


def lost_in_repacking(wheel: Path) -> Iterator[Change]:
    """Yield the entries of `wheel` that `unpack` and `pack` do not carry over as they are."""
    with zipfile.ZipFile(wheel) as archive:
        members = archive.infolist()
    last = {member.filename: member for member in members}
    parents = {f"{parent}/" for name in last for parent in PurePosixPath(name).parents}
    for member in members:
        folder, _, file = (name := member.filename).rpartition("/")
        if member.is_dir():
            if name not in parents:
                yield Change(kind=ChangeKind.ENTRY_DROPPED, path=name, detail="an empty folder, which pip ignores")
        elif member.CRC != last[name].CRC:
            yield Change(kind=ChangeKind.ENTRY_DROPPED, path=name, detail="a later entry has the same name")
        elif folder.endswith(".dist-info") and file in _SIGNATURES:
            yield Change(kind=ChangeKind.ENTRY_DROPPED, path=name, detail="it signs the RECORD that was replaced")
        elif stat.S_ISLNK(member.external_attr >> 16):
            yield Change(kind=ChangeKind.LINK_FLATTENED, path=name, detail="")


def dist_info(folder: Path) -> Path:
    return next(folder.glob("*.dist-info/METADATA")).parent


def files_in(folder: Path) -> list[Path]:
    return sorted((path for path in folder.rglob("*") if path.is_file()), key=str)


def pack(
    folder: Path,
    filename: str,
    output: Path,
    epoch: int,
    build_tag: str | None,
    compress: bool = True,
    deflater: Deflater | None = None,
) -> Path:
    """Write the wheel into `output`: sorted members with .dist-info last, one timestamp, fixed modes, a new RECORD."""
    info = dist_info(folder)
    name, version, *rest = filename.removesuffix(".whl").split("-")
    build = [build_tag] if build_tag else rest[:-3]
    _write_wheel_file(info / "WHEEL", rest[-3:], build)
    for replaced in ("RECORD", *_SIGNATURES):
        (info / replaced).unlink(missing_ok=True)

    wheel = output / ("-".join([name, version, *build, *rest[-3:]]) + ".whl")
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    files = sorted(files_in(folder), key=lambda path: str(path).startswith(f"{info}/"))
    if deflater:
        deflater.start(files)
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in files:
            member = _member(path.relative_to(folder).as_posix(), epoch, bool(path.stat().st_mode & 0o100))
            member.compress_type = member.compress_type if compress else zipfile.ZIP_STORED
            member.file_size = path.stat().st_size
            digest = hashlib.sha256()
            with path.open("rb") as source, archive.open(member, "w") as target:
                if replay := deflater and deflater.replay(path):
                    target._compressor = replay  # type: ignore[attr-defined]
                while chunk := source.read(CHUNK):
                    digest.update(chunk)
                    target.write(chunk)
            encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
            rows.writerow([member.filename, f"sha256={encoded}", member.file_size])
        rows.writerow([f"{info.name}/RECORD", "", ""])
        archive.writestr(_member(f"{info.name}/RECORD", epoch, executable=False), record.getvalue())
    return wheel


def _write_wheel_file(path: Path, tag_sets: list[str], build: list[str]) -> None:
    """Rewrite the Tag and Build lines of WHEEL to match the wheel's file name."""
    if not path.is_file():
        raise BadWheelError(f"The wheel has no {path.parent.name}/WHEEL.")
    lines = [line for line in path.read_text("utf-8").splitlines() if line and not line.startswith(("Tag:", "Build:"))]
    pythons, abis, platforms = (tag_set.split(".") for tag_set in tag_sets)
    lines += [f"Build: {tag}" for tag in build]
    lines += [f"Tag: {python}-{abi}-{platform}" for python in pythons for abi in abis for platform in platforms]
    path.write_text("\n".join(lines) + "\n\n", "utf-8")


def _member(name: str, epoch: int, executable: bool) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name, time.gmtime(epoch)[:6])
    member.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
    member.compress_type = zipfile.ZIP_DEFLATED
    return member
