"""Reads a pylock.toml (PEP 751). Its packages are taken as they are, with no dependency added."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from packaging.markers import Marker
from packaging.pylock import Package, PackageArchive, PackageSdist, PackageWheel, Pylock, PylockValidationError
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from wheelyard.core.addresses import parse_commit
from wheelyard.core.errors import InputError
from wheelyard.recipes.pip_lines import shown
from wheelyard.recipes.requirement_files import bad_requirement
from wheelyard.recipes.requirement_sets.files import Files
from wheelyard.recipes.requirement_sets.locations import is_remote, requirement_at, url_at, with_fragment
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.recipes.requirement_sets.pip_format import check_count
from wheelyard.recipes.requirement_sets.toml_files import TomlFile, chosen
from wheelyard.recipes.requirements import Requirements, Search, Wanted, is_pypi

_File = PackageWheel | PackageSdist | PackageArchive
_SEARCH = Search(dependencies=False)
_MEMBERSHIP = re.compile(r'"([^"]*)" (not in|in) (extras|dependency_groups)\b')
# A marker has no true or false.
_ALWAYS, _NEVER = 'os_name != ""', 'os_name == ""'
# How the public index, and so each mirror of it, arranges its files.
_PUBLIC_FILE = re.compile(r"/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/")
_LOCK_AGAIN = "Correct it, or write the lock file again."


def read_pylock(files: Files, name: str, extras: Sequence[str], groups: Sequence[str]) -> RequirementSet:
    file = TomlFile(files, name)
    check_count(len(file.get(list, "packages")), name)
    lock = _validated(file)
    defaults = [canonicalize_name(each) for each in lock.default_groups or ()]
    known_groups = [*defaults, *map(canonicalize_name, lock.dependency_groups or ())]
    members = {
        "extras": chosen("extra", extras, lock.extras or (), name),
        "dependency_groups": [*defaults, *chosen("group", groups, known_groups, name)],
    }
    wanted, urls = [], defaultdict[str, list[str]](list)
    for number, package in enumerate(lock.packages):
        if (marker := _marker_of(package, members)) is None:
            continue
        entry = _Entry(package, files, file.place("packages", number), file.folder)
        wanted.append(Wanted(str(requirement_at(entry.requirement() + marker, entry.place)), _SEARCH, entry.hashes()))
        urls[package.name] += entry.file_urls()
    return RequirementSet(
        Requirements(tuple(wanted), search=_SEARCH),
        files.allowed,
        {name: tuple(each) for name, each in urls.items() if each},
        str(lock.requires_python or "") or None,
        tuple(map(str, lock.environments or ())),
    )


def _validated(file: TomlFile) -> Pylock:
    try:
        return Pylock.from_dict(file.table)
    except PylockValidationError as error:
        path = [int(part) if part.isdigit() else part for part in re.findall(r"[\w-]+", error.context or "")]
        reason = shown(error.message.partition("\n")[0]) + f" ({error.context})" * bool(error.context)
        raise InputError("bad-pylock", f"In {file.place(*path)}: {reason}.", _LOCK_AGAIN) from None


def _marker_of(package: Package, members: Mapping[str, Collection[str]]) -> str | None:
    """Return the end of its requirement, with the choice of extras and groups made, or None if that leaves it out."""

    def decided(found: re.Match[str]) -> str:
        return _ALWAYS if (canonicalize_name(found[1]) in members[found[3]]) == (found[2] == "in") else _NEVER

    text = _MEMBERSHIP.sub(decided, str(package.marker or ""))
    if re.sub(rf"{_ALWAYS}|{_NEVER}|\band\b|\bor\b|[() ]", "", text):
        return f" ; {text}"
    return "" if not text or Marker(text).evaluate() else None


class _Entry:
    def __init__(self, package: Package, files: Files, place: str, folder: str) -> None:
        self._package, self._files, self.place, self._folder = package, files, place, folder
        self._listed: list[PackageWheel | PackageSdist] = [*(package.wheels or ()), *filter(None, [package.sdist])]

    def requirement(self) -> str:
        package = self._package
        if source := package.vcs:
            address = source.url or self._uri_of(source.path)
            url = self._url(f"{source.type}+{address.removeprefix('git+')}@{self._commit(source.commit_id)}")
            return f"{package.name} @ {with_fragment(url, subdirectory=source.subdirectory)}"
        if archive := package.archive:
            url = self._url(archive.url) if archive.url else self._uri_of(archive.path)
            return f"{package.name} @ {with_fragment(url, subdirectory=archive.subdirectory)}"
        if folder := package.directory:
            return f"{package.name} @ {with_fragment(self._uri_of(folder.path), subdirectory=folder.subdirectory)}"
        filename = self._listed[0].filename
        return f"{package.name}=={(parse_wheel_filename if package.wheels else parse_sdist_filename)(filename)[1]}"

    def hashes(self) -> tuple[str, ...]:
        listed: Sequence[_File] = [self._package.archive] if self._package.archive else self._listed
        return tuple(map(self._sha256_of, listed))

    def file_urls(self) -> list[str]:
        return [with_fragment(self._file_url(each), sha256=self._sha256_of(each)) for each in self._listed]

    def _file_url(self, file: PackageWheel | PackageSdist) -> str:
        if not (file.url and is_remote(file.url)):
            return self._url(file.url) if file.url else self._uri_of(file.path)
        # The configured index stands in for the public one.
        if not (is_pypi(self._package.index or "") or _PUBLIC_FILE.search(file.url)):
            self._files.admit_if_trusted(file.url)
        return file.url

    def _url(self, address: str) -> str:
        return url_at(address, self._files, self.place, self._folder)

    def _uri_of(self, path: str | None) -> str:
        return self._files.path(path or "", self.place, self._folder).as_uri()

    def _commit(self, text: str) -> str:
        try:
            return parse_commit(text) if self._package.vcs and self._package.vcs.type == "git" else text
        except InputError as error:
            raise bad_requirement(f"In {self.place}, {error.message}", _LOCK_AGAIN) from None

    def _sha256_of(self, file: _File) -> str:
        digest = {name.lower(): value.lower() for name, value in file.hashes.items()}.get("sha256", "")
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise bad_requirement(f"In {self.place}, a file of {self._package.name} has no SHA-256.", _LOCK_AGAIN)
        return digest
