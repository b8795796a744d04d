"""What ccache cannot see of a build's headers: those that could take another's place, and those that have moved."""

import os
import re
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from wheelyard.core.files import digest_of, walk_folders
from wheelyard.workers.sidecars.first_places import FirstPlaces

_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".def", ".gch")
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_FILE_NAME = rb"[<\"](?:[^>\"\n]{0,200}/)?([^>\"/\n]{1,100})[>\"]"
_INCLUDE = re.compile(rb"include(?:_next)?[ \t]*" + _FILE_NAME)
# __has_include, and macros such as BOOST_HAS_INCLUDE. Each pattern starts with plain text, which is found fastest.
_PROBES = [re.compile(word + rb"\w{0,20}\s{0,20}\(\s{0,20}" + _FILE_NAME) for word in (b"has_include", b"HAS_INCLUDE")]
_LARGEST_SOURCE = 16 << 20
# The place of a header that code includes and the source lacks. The build may generate it.
_OUTSIDE = ["outside"]


class SourceHeaders:
    """A header is a file with a header's suffix, or with a name that code includes."""

    def __init__(self, tree: Path) -> None:
        self._tree = tree
        self._files = list(_files_in(tree))
        self._included, self._probed = set[str](), set[str]()
        unread = defaultdict[str, list[str]](list)
        for folder, name in self._files:
            unread[name].append(folder)
        waiting = {name for name in unread if name.endswith((*_HEADERS, *_SOURCES))}
        while waiting:
            for folder in unread.pop(name := waiting.pop()):
                waiting.update(each for each in self._read_names(Path(folder, name)) if each in unread)

    def _read_names(self, path: Path) -> list[str]:
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) and status.st_size < _LARGEST_SOURCE else b""
        self._probed.update(os.fsdecode(name) for probe in _PROBES for name in probe.findall(content))
        self._included.update(names := list(map(os.fsdecode, _INCLUDE.findall(content))))
        return names

    def _is_header(self, name: str) -> bool:
        return name in self._included or name.endswith(_HEADERS)

    def rivals(self, given: frozenset[str] | None) -> list[str]:
        """List the headers that could shadow another header, or that code tests with __has_include.

        ccache checks the headers that a file read last time, so it would not notice that one of these is new.
        """
        headers = [each for each in self._files if self._is_header(each[1]) or (given and each[1] in given)]
        counts = Counter(name for _, name in headers)
        rivals = [each for each in headers if given is None or counts[each[1]] > 1 or each[1] in given]
        rivals += [each for each in self._files if each[1] in self._probed]
        return sorted(os.path.relpath(Path(folder, name), self._tree) for folder, name in rivals)

    def moved(self, record: FirstPlaces) -> list[str]:
        """List the headers that are not where `record` first saw their name, and add the new names to it.

        ccache names an object after its headers' contents. Their paths reach it too, in __FILE__ and debug information.
        """
        in_source = defaultdict[str, list[str]](list)
        for folder, name in sorted(each for each in self._files if self._is_header(each[1])):
            in_source[name].append(folder.removeprefix(str(self._tree)))
        places = dict.fromkeys(sorted(self._included), _OUTSIDE) | in_source
        first = record.including(places)
        return sorted(f"{folder}/{name}" for name in places if places[name] != first[name] for folder in places[name])

    def python_rivals(self, python_headers: Path, others: Iterable[Path]) -> list[str]:
        """List the Python's headers that could shadow one of the source or of `others`, or that code tests for."""
        ends = {end for each in self._files for end in (_end(*each), each[1])}.union(*map(_header_ends, others))
        own = (
            name if parent == str(python_headers) else _end(parent, name) for parent, name in _files_in(python_headers)
        )
        return sorted(end for end in own if end in ends or end.rpartition("/")[2] in self._probed)


@lru_cache(maxsize=64)
def headers_in(folder: Path) -> frozenset[str]:
    """Return the names of a folder's headers. Caching is safe: the folder is named for a digest of its contents."""
    return frozenset(end.rpartition("/")[2] for end in _header_ends(folder))


@lru_cache(maxsize=64)
def requirement_headers(environment: Path) -> str:
    """Return a digest of the paths of the requirements' headers, which is the same for every Python."""
    paths = (f"{parent}/{name}" for parent, name in _files_in(environment) if name in headers_in(environment))
    return digest_of(sorted(re.sub(r"python[0-9.]+t?/", "", os.path.relpath(path, environment)) for path in paths))


@lru_cache(maxsize=64)
def _header_ends(folder: Path) -> frozenset[str]:
    """Return the short names by which code could include a folder's headers."""
    ends = set[str]()
    for parent, name in _files_in(folder):
        if name.endswith(_HEADERS) or "/include" in parent:
            # linux/audit.h is no rival of audit.h, as cached.sh shares nothing if a command names such a folder.
            ends.update([_end(parent, name)] if "/usr/include/" in parent else [_end(parent, name), name])
    return frozenset(ends)


def _end(folder: str, name: str) -> str:
    """Return the last two parts of a path."""
    return f"{folder.rpartition('/')[2]}/{name}"


def _files_in(root: Path) -> Iterator[tuple[str, str]]:
    for folder, subfolders, names in walk_folders(root):
        subfolders[:] = [name for name in subfolders if name not in (".git", "__pycache__")]
        yield from ((folder, name) for name in names)
