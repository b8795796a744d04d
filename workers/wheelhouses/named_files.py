"""The files that a wheelhouse's requirements name with no index: those of a lock file, or of a --find-links folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, unquote, urldefrag, urlsplit

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from wheelyard.core.addresses import AllowedAddresses, local_path_of
from wheelyard.core.files import sha256_of
from wheelyard.workers.sources.index import IndexFile


@dataclass(frozen=True)
class LocalFile(IndexFile):
    """One on this machine. No page of an index can give one, whatever its links say."""


def locked_file(name: str, url: str, allowed: AllowedAddresses) -> IndexFile | None:
    plain, fragment = urldefrag(url)
    return _file_at(name, plain, parse_qs(fragment)["sha256"][0], allowed)


def files_in(folder: Path, name: str, allowed: AllowedAddresses) -> Iterator[IndexFile]:
    for path in sorted(folder.iterdir()):
        if canonicalize_name(path.name).startswith(f"{name}-") and path.is_file():
            yield from filter(None, [_file_at(name, path.as_uri(), None, allowed)])


def _file_at(name: str, url: str, sha256: str | None, allowed: AllowedAddresses) -> IndexFile | None:
    filename = unquote(urlsplit(url).path).rpartition("/")[2]
    try:
        if filename.endswith(".whl"):
            found, version, build, tags = parse_wheel_filename(filename)
        else:
            (found, version), build, tags = parse_sdist_filename(filename), (), frozenset()
    except ValueError:
        return None
    if found != name:
        return None
    if (path := local_path_of(url)) is None:
        return IndexFile(filename, url, version, sha256, None, False, False, tags, build, allowed)
    allowed.check(url)
    return LocalFile(filename, url, version, sha256_of(path), None, False, False, tags, build, allowed)
