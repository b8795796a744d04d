"""Wheels that a build takes from this installation, and not from an upstream index."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packaging.utils import parse_wheel_filename

from wheelyard.workers.lock.model import WheelPin
from wheelyard.workers.sources.index import IndexFile


@dataclass(frozen=True)
class WheelsAtHand:
    # Each is taken for every requirement that it satisfies.
    preferred: tuple[WheelPin, ...] = ()
    # Gives the files of a name that a project here owns, which no upstream index is asked for, or None for any other.
    owned: Callable[[str], Sequence[IndexFile] | None] | None = None
    # For an owned name that nothing satisfies: a sentence on where it is taken from, and the next step.
    explain: Callable[[str], tuple[str, str]] | None = None


NONE_AT_HAND = WheelsAtHand()


def file_of(pin: WheelPin, requires_python: str | None = None, *, yanked: bool = False) -> IndexFile:
    _, version, build, tags = parse_wheel_filename(pin.filename)
    url = f"at-hand:{pin.sha256}/{pin.filename}"
    return IndexFile(pin.filename, url, version, pin.sha256, requires_python, yanked, False, tags, build, pin=pin)
