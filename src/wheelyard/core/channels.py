"""Which index a build publishes to, and the addresses of indexes and files."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto
from fnmatch import fnmatchcase
from shlex import quote as shell_quote
from urllib.parse import quote

from wheelyard.core.platforms import spec_of_wheel
from wheelyard.core.targets import CPU

RELEASE = "release"
# The start of the channel of a wheel that was built for a wheelhouse.
OF_WHEELHOUSE = "wheelhouse/"
_NEEDS_NO_QUOTING = re.compile(r"[\w.-]*", re.ASCII)


class RefKind(StrEnum):
    SDIST = auto()
    TAG = auto()
    BRANCH = auto()
    COMMIT = auto()
    FOLDER = auto()
    PULL = auto()


@dataclass(frozen=True)
class Ref:
    """The kind and name of what a request's ref resolved to."""

    kind: RefKind
    name: str | None = None

    def channel(self, release_pattern: str) -> str:
        if self.kind is RefKind.SDIST or (self.kind is RefKind.TAG and fnmatchcase(self.name or "", release_pattern)):
            return RELEASE
        return f"{self.kind}/{self.name or 'current'}"


def pull_ref(project: str, number: int) -> Ref:
    return Ref(RefKind.PULL, f"{project}/{number}")


def wheelhouse_channel(wheelhouse_id: int) -> str:
    return f"{OF_WHEELHOUSE}{wheelhouse_id}"


def index_path(channel: str, variant: str) -> str:
    if channel.startswith(OF_WHEELHOUSE):
        return f"/index/{channel}/simple/"
    if (channel, variant) == (RELEASE, CPU):
        return "/simple/"
    if channel == RELEASE:
        return f"/index/{RELEASE}/{variant}/simple/"
    # git forbids `~` in names, so it can stand for `/` and keep a name to one path segment.
    kind, _, name = channel.partition("/")
    return f"/index/{kind}/{quote(name.replace('/', '~'), safe='')}/{variant}/simple/"


def channel_from_path(kind: str, segment: str) -> str:
    return f"{kind}/{segment.replace('~', '/')}"


def file_path(sha256: str, filename: str) -> str:
    return f"/files/{sha256}/{filename if _NEEDS_NO_QUOTING.fullmatch(filename) else quote(filename)}"


def install_command(filename: str, location: str) -> str:
    """Return a command that installs exactly this wheel, and its dependencies from the user's usual index.

    It has two parts: pip keeps an installed build of the same version unless forced, and one forced install would
    reinstall the dependencies too.
    """
    name, version = filename.removesuffix(".tar.gz").removesuffix(".zip").split("-")[:2]
    spec = spec_of_wheel(filename)
    # cmd.exe understands only double quotes.
    plain = spec and spec.shell == "cmd" and re.fullmatch(r"[\w .:/#=+%~\[\]-]+", location + version, re.ASCII)
    file, release = (f'"{text}"' if plain else shell_quote(text) for text in (location, f"{name}=={version}"))
    return f"pip install --force-reinstall --no-deps {file} && pip install {release}"
