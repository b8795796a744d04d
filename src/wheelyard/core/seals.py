"""Small JSON records that begin with a line with their own SHA-256, since damaged JSON can still be valid."""

import hashlib
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from wheelyard.core.damage import report_damage
from wheelyard.core.files import atomic_file

T = TypeVar("T")

_MARK = b"sha256:"


def seal(kind: TypeAdapter[T], value: T) -> bytes:
    content = kind.dump_json(value)
    return _first_line(content) + b"\n" + content


def unseal(kind: TypeAdapter[T], record: bytes) -> T | None:
    """Return None if the record is damaged. One that an earlier release wrote has no seal, and need only be valid."""
    if record.startswith(_MARK):
        first_line, _, record = record.partition(b"\n")
        if first_line != _first_line(record):
            return None
    try:
        return kind.validate_json(record)
    except ValidationError:
        return None


def read_sealed(path: Path, kind: TypeAdapter[T], *, since: float = 0) -> T | None:
    """Return None if the file is missing, was written before `since`, or is damaged. A damaged one is removed."""
    try:
        if path.stat().st_mtime < since:
            return None
        value = unseal(kind, path.read_bytes())
    except FileNotFoundError:
        return None
    if value is None:
        path.unlink(missing_ok=True)
        report_damage(f"The record {path} was damaged, and has been removed.")
    return value


def write_sealed(path: Path, kind: TypeAdapter[T], value: T) -> None:
    with atomic_file(path) as file:
        file.write(seal(kind, value))


def _first_line(content: bytes) -> bytes:
    return _MARK + hashlib.sha256(content).hexdigest().encode()
