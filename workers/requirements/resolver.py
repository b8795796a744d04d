"""Resolves requirements for the target's Python, with resolvelib. Nothing is imported or run to do it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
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
from wheelyard.wheels.artifacts import WheelMetadata
from wheelyard.workers.lock.model import Pin
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.sources.index import IndexFile, PackageIndex

_MAX_ROUNDS = 2000

# A distribution, and one of its extras or "".
_Key = tuple[str, str]


class Supplier(Protocol):
    """Supplies the wheel for an index file or a URL, building it in a sandbox if there is only source."""

    def pin_file(self, name: str, file: IndexFile) -> Pin: ...
    def pin_url(self, name: str, url: str) -> Pin: ...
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
    url: str | None = None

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

    @cached_property
    def pin(self) -> Pin:
        assert not isinstance(self.origin, WheelMetadata)
        return self.supplier.pin_file(self.name, self.origin) if isinstance(self.origin, IndexFile) else self.origin

    @cached_property
    def metadata(self) -> RawMetadata:
        if isinstance(self.origin, WheelMetadata):
            return parse_email(self.origin.content)[0]
        served = self.index.metadata(self.origin) if isinstance(self.origin, IndexFile) and self.origin.tags else None
        return parse_email(served or self.supplier.metadata(self.pin).content)[0]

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


class Resolver(resolvelib.AbstractProvider[_Need, _Candidate, _Key]):
    def __init__(
        self,
        index: PackageIndex,
        interpreter: Interpreter,
        supplier: Supplier,
        progress: Progress,
        given: Iterable[WheelMetadata] = (),
    ) -> None:
        """A wheel in `given` satisfies every requirement on its name, at any version, and is not in the result."""
        self._index = index
        self._interpreter = interpreter
        self._supplier = supplier
        self._progress = progress
        self._releases: dict[str, _Release] = {}
        self._given = {
            wheel.name: _Release(wheel.name, Version(wheel.version), wheel, None, index, supplier) for wheel in given
        }

    def resolve(self, requirements: Iterable[str]) -> tuple[Pin, ...]:
        needs = list(self._needs(map(parse_requirement, requirements), ""))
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
        return tuple(
            result.mapping[key].release.pin
            for key in sorted(result.mapping)
            if not key[1] and key[0] not in self._given
        )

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
        needs = [*requirements[identifier], *(requirements.get((name, ""), ()) if extra else ())]
        specifier = SpecifierSet([clause for need in needs for clause in need.specifier])
        urls = {need.url for need in needs if need.url}
        if name in self._given:
            releases = [self._given[name]]
        elif urls:
            releases = [self._release_at(name, url) for url in urls]
            releases = [release for release in releases if len(urls) == 1 and release.version in specifier]
        else:
            releases = [self._release_of(name, file) for file in self._best_files(name, specifier)]
        refused = {candidate.release for candidate in incompatibilities[identifier]}
        return lambda: (
            _Candidate(identifier, release)
            for release in releases
            if release not in refused and self._interpreter.satisfies(release.requires_python)
        )

    def is_satisfied_by(self, requirement: _Need, candidate: _Candidate) -> bool:
        if candidate.key[0] in self._given:
            return True
        right_place = requirement.url in (None, candidate.release.url)
        return right_place and requirement.specifier.contains(candidate.release.version, prereleases=True)

    def get_dependencies(self, candidate: _Candidate) -> list[_Need]:
        (name, extra), release = candidate.key, candidate.release
        itself = [_Need((name, ""), SpecifierSet(f"=={release.version}"), release.url)] if extra else []
        return [*itself, *self._needs(map(parse_requirement, release.metadata.get("requires_dist", ())), extra)]

    def _needs(self, requirements: Iterable[Requirement], extra: str) -> Iterator[_Need]:
        for requirement in requirements:
            if self._interpreter.needs(requirement, extra):
                for wanted in ("", *sorted(map(canonicalize_name, requirement.extras))):
                    yield _Need((canonicalize_name(requirement.name), wanted), requirement.specifier, requirement.url)

    def _best_files(self, name: str, specifier: SpecifierSet) -> list[IndexFile]:
        """Return the best file of each matching version, most preferred first."""
        exact = any(clause.operator in ("==", "===") and not clause.version.endswith("*") for clause in specifier)
        by_version: defaultdict[Version, list[IndexFile]] = defaultdict(list)
        for file in self._index.files(name):
            if (exact or not file.yanked) and self._interpreter.satisfies(file.requires_python):
                by_version[file.version].append(file)
        usable: dict[Version, IndexFile] = {}
        last_resort = set()
        for version, files in by_version.items():
            ranked = {file: rank for file in files if (rank := self._interpreter.rank(file.tags)) is not None}
            if ranked:
                usable[version] = max(ranked, key=lambda file: (-ranked[file], file.build, file.filename))
            elif sdists := [file for file in files if not file.tags]:
                usable[version] = min(sdists, key=lambda file: file.filename)
                if len(sdists) < len(files):
                    # This version has wheels, but none for the target. It is probably native code, so prefer an older
                    # wheel.
                    last_resort.add(version)
        versions = sorted(specifier.filter(usable), key=lambda v: (v not in last_resort, v), reverse=True)
        return [usable[version] for version in versions]

    def _release_of(self, name: str, file: IndexFile) -> _Release:
        return self._releases.setdefault(
            file.url, _Release(name, file.version, file, None, self._index, self._supplier)
        )

    def _release_at(self, name: str, url: str) -> _Release:
        key = f"{name} @ {url}"
        if key not in self._releases:
            pin = self._supplier.pin_url(name, url)
            self._releases[key] = _Release(name, Version(pin.version), pin, url, self._index, self._supplier)
        return self._releases[key]

    def _unsatisfiable_error(self, causes: list[tuple[_Need, _Candidate | None]]) -> BuildFailedError:
        asked = dict.fromkeys(
            f"{need} (needed by {parent.key[0]} {parent.release.version})" if parent else str(need)
            for need, parent in causes
        )
        name, python = causes[0][0].key[0], self._interpreter.target.python
        if self._index.files(name):
            versions = (str(file.version) for file in self._best_files(name, SpecifierSet()))
            offer = f"Versions of {name} for Python {python}: {list_choices(versions)}."
        else:
            offer = f"The package index has no project {name!r}."
        return BuildFailedError(
            "unsatisfiable-requirements",
            f"Nothing satisfies {' and '.join(list(asked)[:6])}. {offer}",
            "Correct the requirement, choose another Python, or check WHEELYARD_PYTHON_INDEX.",
        )
