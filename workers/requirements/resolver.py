"""Resolves requirements for the target's Python, with resolvelib. Nothing is imported or run to do it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol
from urllib.parse import urlsplit

import resolvelib
from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.errors import BuildFailedError, list_choices
from wheelyard.core.progress import Progress
from wheelyard.core.requirements import read_requirement
from wheelyard.recipes.requirements import Requirements, Search, Wanted
from wheelyard.wheels.artifacts import WheelMetadata
from wheelyard.workers.lock.model import ArchiveSource, Pin, WheelPin
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.requirements import choosing
from wheelyard.workers.sources.index import IndexFile, PackageIndex
from wheelyard.workers.sources.indexes import Indexes

_MAX_ROUNDS = 2000

# A distribution, and one of its extras or "".
_Key = tuple[str, str]


class Supplier(Protocol):
    """Supplies the wheel for an index file or a URL, building it in a sandbox if there is only source."""

    def pin_file(self, name: str, file: IndexFile, search: Search) -> Pin: ...
    def pin_url(self, name: str, url: str, search: Search) -> Pin: ...
    def metadata(self, pin: Pin) -> WheelMetadata: ...


def parse_requirement(text: str) -> Requirement:
    try:
        requirement = read_requirement(text)
        urlsplit(requirement.url or "")
        return requirement
    except ValueError as error:
        raise BuildFailedError(
            "bad-requirement",
            f"{hide_credentials(text)[:200]!r} is not a valid requirement: {error}.",
            "Write it in PEP 508 form, such as numpy>=2.",
        ) from None


@dataclass(frozen=True)
class _Need:
    key: _Key
    specifier: SpecifierSet
    search: Search
    url: str | None = None
    hashes: tuple[str, ...] = ()
    # The project asks for it, and not another package.
    is_direct: bool = False
    # Nothing satisfies a need with a fault. It stands for the dependencies of a release, if they cannot be read.
    fault: str | None = None

    def __str__(self) -> str:
        return self.key[0] + (f" @ {hide_credentials(self.url)}" if self.url else str(self.specifier))


@dataclass(eq=False)
class _Release:
    """One version of a distribution. It is downloaded or built only when the resolver needs its metadata."""

    name: str
    version: Version
    origin: IndexFile | Pin | WheelMetadata
    url: str | None
    index: PackageIndex
    supplier: Supplier
    search: Search

    @cached_property
    def pin(self) -> Pin:
        assert not isinstance(self.origin, WheelMetadata)
        if isinstance(self.origin, IndexFile):
            return self.supplier.pin_file(self.name, self.origin, self.search)
        return self.origin

    @cached_property
    def metadata(self) -> RawMetadata:
        if isinstance(self.origin, WheelMetadata):
            return parse_email(self.origin.content)[0]
        served = self.index.metadata(self.origin) if isinstance(self.origin, IndexFile) and self.origin.tags else None
        fields, undecoded = parse_email(served or self.supplier.metadata(self.pin).content)
        return fields | {"requires_dist": fields.get("requires_dist") or undecoded.get("requires-dist", [])}

    @property
    def requires_python(self) -> str | None:
        """The Requires-Python value. A plain mirror's page omits it, so it may have to be read from the wheel."""
        if isinstance(self.origin, IndexFile) and (self.origin.requires_python or not self.origin.tags):
            return self.origin.requires_python
        return self.metadata.get("requires_python")


@dataclass(frozen=True)
class _Candidate:
    key: _Key
    release: _Release
    # How its dependencies are looked for.
    search: Search


class Resolver(resolvelib.AbstractProvider[_Need, _Candidate, _Key]):
    def __init__(
        self,
        indexes: Indexes,
        interpreter: Interpreter,
        supplier: Supplier,
        progress: Progress,
        requirements: Requirements,
        given: Iterable[WheelMetadata] = (),
    ) -> None:
        """A wheel in `given` satisfies every requirement on its name, at any version, and is not in the result."""
        self._indexes = indexes
        self._interpreter = interpreter
        self._supplier = supplier
        self._progress = progress
        self._requirements = requirements
        self._releases: dict[str, _Release] = {}
        self._given = {
            wheel.name: self._new_release(wheel.name, Version(wheel.version), wheel, None, Search()) for wheel in given
        }
        self._constraints: defaultdict[str, list[_Need]] = defaultdict(list)
        for need in self._direct_needs(requirements.constraints):
            self._constraints[need.key[0]].append(replace(need, is_direct=need.search != Search()))

    def resolve(self) -> tuple[Pin, ...]:
        needs = list(self._direct_needs(self._requirements.wanted))
        try:
            result = resolvelib.Resolver(self, resolvelib.BaseReporter()).resolve(needs, max_rounds=_MAX_ROUNDS)
        except resolvelib.ResolutionImpossible as error:
            raise self._unsatisfiable_error([(cause.requirement, cause.parent) for cause in error.causes]) from None
        except resolvelib.ResolutionTooDeep:
            raise BuildFailedError(
                "unsatisfiable-requirements",
                f"No set of versions was found for {', '.join(map(str, needs))} in {_MAX_ROUNDS} rounds.",
                "Give the requirements lower bounds.",
            ) from None
        chosen = [result.mapping[key].release for key in sorted(result.mapping) if not key[1]]
        for file in (release.origin for release in chosen):
            if isinstance(file, IndexFile) and file.yanked:
                self._progress.say(f"{file.filename} is yanked, and is used since nothing else has its pinned version")
        return tuple(release.pin for release in chosen if release.name not in self._given)

    def identify(self, requirement_or_candidate: _Need | _Candidate) -> _Key:
        return requirement_or_candidate.key

    def get_preference(
        self,
        identifier: _Key,
        resolutions: Mapping[_Key, _Candidate],
        candidates: Mapping[_Key, Iterator[_Candidate]],
        information: Mapping[_Key, Iterator[Any]],
        backtrack_causes: Sequence[Any],
    ) -> tuple[bool, bool, bool, _Key]:
        needs = [entry.requirement for entry in information[identifier]]
        fixed = any(need.url or any(clause.operator == "==" for clause in need.specifier) for need in needs)
        in_conflict = any(cause.requirement.key == identifier for cause in backtrack_causes)
        return not fixed, not in_conflict, not any(need.specifier for need in needs), identifier

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[_Need]],
        incompatibilities: Mapping[_Key, Iterator[_Candidate]],
    ) -> Callable[[], Iterator[_Candidate]]:
        self._progress.check()
        name, extra = identifier
        asked = [*requirements[identifier], *(requirements.get((name, ""), ()) if extra else ())]
        needs = [*asked, *self._constraints[name]]
        search = replace(self._search_for(needs), dependencies=any(need.search.dependencies for need in asked))
        releases = [] if any(need.fault for need in needs) else self._releases_for(name, needs, search)
        refused = {candidate.release for candidate in incompatibilities[identifier]}
        return lambda: (
            _Candidate(identifier, release, search)
            for release in releases
            if release not in refused and self._interpreter.satisfies(release.requires_python)
        )

    def is_satisfied_by(self, requirement: _Need, candidate: _Candidate) -> bool:
        if requirement.fault or (requirement.search.dependencies and not candidate.search.dependencies):
            return False
        if candidate.key[0] in self._given:
            return True
        right_place = requirement.url in (None, candidate.release.url)
        return right_place and requirement.specifier.contains(candidate.release.version, prereleases=True)

    def get_dependencies(self, candidate: _Candidate) -> list[_Need]:
        (name, extra), release, search = candidate.key, candidate.release, candidate.search
        itself = [_Need((name, ""), SpecifierSet(f"=={release.version}"), search, release.url)] if extra else []
        texts = release.metadata.get("requires_dist", ()) if search.dependencies else ()
        try:
            return [*itself, *(need for text in texts for need in self._needs(Wanted(text, search), extra))]
        except BuildFailedError as error:
            fault = f"{name} {release.version} has malformed metadata: {error.message}"
            if not isinstance(release.origin, IndexFile):
                raise BuildFailedError(error.code, fault, error.hint) from None
            self._progress.say(f"{fault} That release is skipped")
            return [_Need(candidate.key, SpecifierSet(), search, fault=fault)]

    def _direct_needs(self, wanted: Iterable[Wanted]) -> Iterator[_Need]:
        return (replace(need, is_direct=True) for each in wanted for need in self._needs(each, ""))

    def _needs(self, wanted: Wanted, extra: str) -> Iterator[_Need]:
        if self._interpreter.needs(requirement := parse_requirement(wanted.text), extra):
            for own_extra in ("", *sorted(map(canonicalize_name, requirement.extras))):
                key = (canonicalize_name(requirement.name), own_extra)
                yield _Need(key, requirement.specifier, wanted.search, requirement.url, wanted.hashes)

    def _search_for(self, needs: Iterable[_Need]) -> Search:
        """One package has one search: the project's word counts before a dependency's, and special options first."""
        shared = self._requirements.search
        return max(needs, key=lambda n: (n.is_direct, n.search not in (shared, Search()), n.search == shared)).search

    def _releases_for(self, name: str, needs: Sequence[_Need], search: Search) -> list[_Release]:
        if name in self._given:
            return [self._given[name]]
        specifier = SpecifierSet([clause for need in needs for clause in need.specifier])
        hashed = [need for need in needs if need.hashes]
        if urls := {need.url for need in needs if need.url}:
            releases = [self._release_at(name, url, search) for url in urls]
            if not all(_sha256_of(release.pin) in need.hashes for release in releases for need in hashed):
                raise _no_such_hash(hashed[0])
            return [release for release in releases if len(urls) == 1 and release.version in specifier]
        return [self._release_of(name, file, search) for file in self._best_files(name, specifier, search, hashed)]

    def _best_files(
        self, name: str, specifier: SpecifierSet, search: Search, hashed: Sequence[_Need] = ()
    ) -> list[IndexFile]:
        """Return the best file of each matching version, most preferred first."""
        preferred = choosing.installable(self._indexes.preferred(name), name, self._interpreter, Search())
        if not hashed and (fitting := [each for each in preferred if specifier.contains(each.version, True)]):
            return fitting
        listed = self._indexes.files(name, search)
        files = choosing.installable(listed, name, self._interpreter, search)
        if hashed and (files := [file for file in files if specifier.contains(file.version, prereleases=True)]):
            digests = {file: file.sha256 or self._indexes.workers.download(file) for file in files}
            if not (files := [file for file in files if all(digests[file] in need.hashes for need in hashed)]):
                raise _no_such_hash(hashed[0])
        late = choosing.versions_to_build_last(listed, name, search)
        return choosing.best_of_each_version(choosing.matching(files, specifier, search), self._interpreter, late)

    def _release_of(self, name: str, file: IndexFile, search: Search) -> _Release:
        return self._releases.setdefault(file.url, self._new_release(name, file.version, file, None, search))

    def _release_at(self, name: str, url: str, search: Search) -> _Release:
        key = f"{name} @ {url}"
        if key not in self._releases:
            pin = self._supplier.pin_url(name, url, search)
            self._releases[key] = self._new_release(name, Version(pin.version), pin, url, search)
        return self._releases[key]

    def _new_release(
        self, name: str, version: Version, origin: IndexFile | Pin | WheelMetadata, url: str | None, search: Search
    ) -> _Release:
        return _Release(name, version, origin, url, self._indexes.workers, self._supplier, search)

    def _unsatisfiable_error(self, causes: list[tuple[_Need, _Candidate | None]]) -> BuildFailedError:
        asked = [
            f"{need} (needed by {parent.key[0]} {parent.release.version})" if parent else str(need)
            for need, parent in causes
            if not need.fault
        ]
        name, python = causes[0][0].key[0], self._interpreter.target.python
        asked += [f"the constraint {need}" for need in self._constraints[name]]
        needs = [*(need for need, _ in causes if need.key[0] == name), *self._constraints[name]]
        search = self._search_for(needs)
        hint = self._hint_for(name, search)
        if fault := next((need.fault for need, _ in causes if need.fault), None):
            offer = fault
        elif url := next((need.url for need in needs if need.url), None):
            release = self._release_at(name, url, search)
            offer = f"That URL has version {release.version}, for Python {release.requires_python or 'of any version'}."
        elif own := self._indexes.explain_owned(name):
            have = [str(file.version) for file in self._best_files(name, SpecifierSet(), search)]
            found = f"has {list_choices(have)}" if have else "has no wheel"
            offer, hint = f"{own[0]}, which {found} for Python {python}.", own[1]
        elif self._indexes.files(name, search):
            versions = (str(file.version) for file in self._best_files(name, SpecifierSet(), search))
            offer = f"Versions of {name} for Python {python}: {list_choices(versions)}."
        else:
            offer = f"The package index has no project {name!r}."
        message = f"Nothing satisfies {' and '.join(list(dict.fromkeys(asked))[:6])}. {offer}"
        return BuildFailedError("unsatisfiable-requirements", message, hint)

    def _hint_for(self, name: str, search: Search) -> str:
        if framework := next((each for each in self._interpreter.target.frameworks if each.name == name), None):
            return f"This build is against {framework}. In `against`, choose a version that the project accepts."
        where = "WHEELYARD_PYTHON_INDEX" if search == Search() else "the options that it is installed with"
        return f"Correct the requirement, choose another Python, or check {where}."


def _sha256_of(pin: Pin) -> str | None:
    file = pin if isinstance(pin, WheelPin) else pin.source
    return file.sha256 if isinstance(file, WheelPin | ArchiveSource) else None


def _no_such_hash(need: _Need) -> BuildFailedError:
    return BuildFailedError(
        "hash-mismatch",
        f"No file of {need} that fits this Python and platform has a hash that its --hash options allow.",
        "If the hashes are for another platform, list this one's too. Otherwise find out why the file has changed.",
    )
