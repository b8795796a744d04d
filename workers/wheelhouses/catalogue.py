"""Decides, for each version of a package, whether a wheelhouse would download a wheel or build the source."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qs, unquote, urldefrag, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.wheelhouses import FromSource
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.requirements.resolver import parse_requirement
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sources.index import IndexFile
from wheelyard.workers.sources.indexes import Indexes
from wheelyard.workers.wheelhouses.releases import Release, SourceRelease, WheelRelease, listed_release, release_at
from wheelyard.workers.wheelhouses.uv_resolver import Dependencies, Offer

# Stands for the version of a source that only its build can tell.
UNKNOWN_VERSION = Version("0")


@dataclass(frozen=True)
class Choice:
    offer: Offer
    release: Release
    why: str = ""
    # The published wheel that a source is built in place of.
    published: WheelRelease | None = None


@dataclass
class Catalogue:
    """`hashes` limits a name's files. Build requirements have a catalogue of their own, with no such limit."""

    context: BuildContext
    wanted: RequirementSet
    from_source: FromSource
    interpreter: Interpreter
    # The packages that a requirement gives a URL for. No index is asked for them.
    urls: dict[str, str]
    hashes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    releases: dict[tuple[str, str], Release] = field(default_factory=dict)
    # Why versions are not on offer.
    left_out: dict[str, dict[Version, str]] = field(default_factory=dict, init=False)
    _listed: dict[str, dict[Version, Choice]] = field(default_factory=dict, init=False)
    _locks: dict[str, threading.Lock] = field(default_factory=dict, init=False)

    def offers(self, name: str) -> list[Offer]:
        return [choice.offer for choice in self.choices(name).values()]

    def dependencies(self, name: str, version: Version) -> Dependencies:
        found = self.choices(name)[version].release.dependencies
        return replace(found, requires=tuple(map(self._as_uv_may_see, found.requires)))

    def _as_uv_may_see(self, text: str) -> str:
        try:
            return self.without_url(text)
        except BuildFailedError:
            return text.replace("@", "?")  # uv mends old spellings, and skips a release that it cannot read

    def without_url(self, text: str) -> str:
        """Return a requirement that uv may see. Its URL becomes the only source of that name."""
        requirement = parse_requirement(text)
        if requirement.url:
            if requirement.marker is None or "extra" in str(requirement.marker) or self.interpreter.needs(requirement):
                self.urls.setdefault(canonicalize_name(requirement.name), requirement.url)
            requirement.url = None
        return str(requirement)

    def choices(self, name: str) -> dict[Version, Choice]:
        with self._locks.setdefault(name, threading.Lock()):
            if name in self.urls:
                return self._choice_at(name, self.urls[name])
            if name not in self._listed:
                self._listed[name] = self._listed_choices(name)
            return self._listed[name]

    def is_owned(self, name: str) -> bool:
        owned = self.context.at_hand.owned
        return owned is not None and name not in self.urls and owned(name) is not None

    def _choice_at(self, name: str, url: str) -> dict[Version, Choice]:
        if (name, url) not in self.releases:
            self.releases[name, url] = release_at(self.context, self.interpreter, name, url, self.wanted.allowed)
        release = self.releases[name, url]
        file = release.pin if isinstance(release, WheelRelease) else release.source
        if name in self.hashes and getattr(file, "sha256", None) not in self.hashes[name]:
            message = f"{hide_credentials(url)} has none of the hashes that the requirements list for {name}."
            raise BuildFailedError("hash-mismatch", message, "Correct the URL, or list its SHA-256.")
        if isinstance(release, WheelRelease):
            return {release.file.version: Choice(Offer(release.file.version), release)}
        version = release.version or UNKNOWN_VERSION
        return {version: Choice(Offer(version), release, "The requirements name its source.")}

    def _listed_choices(self, name: str) -> dict[Version, Choice]:
        by_version: defaultdict[Version, list[IndexFile]] = defaultdict(list)
        for file in self._files(name):
            by_version[file.version].append(file)
        choices, self.left_out[name] = dict[Version, Choice](), {}
        for version, files in by_version.items():
            if isinstance(choice := self._choose(name, files), str):
                self.left_out[name][version] = choice
            else:
                choices[version] = choice
        if self.wanted.requirements.search.prefers_wheels and any(map(_has_wheel, choices.values())):
            # uv takes a yanked version only if it is pinned.
            last = {v: replace(c, offer=replace(c.offer, yanked=True)) for v, c in choices.items() if not _has_wheel(c)}
            return choices | last
        return choices

    def _files(self, name: str) -> list[IndexFile]:
        """A lock file's URLs on hosts that are not allowed are looked for on the index, which may mirror them."""
        wanted = self.wanted
        locked = (
            []
            if name not in self.hashes
            else list(filter(None, map(self._locked_file, wanted.locked_urls.get(name, ()))))
        )
        if locked and all(wanted.allowed.allows(file.url) for file in locked):
            return locked
        files = Indexes(self.context.index, wanted.allowed, self.context.at_hand).files(
            name, wanted.requirements.search
        )
        listed = {file.filename for file in files}
        return files if any(file.filename in listed for file in locked) else [*files, *locked]

    def _locked_file(self, url: str) -> IndexFile | None:
        plain, fragment = urldefrag(url)
        filename, sha256 = unquote(urlsplit(plain).path).rpartition("/")[2], parse_qs(fragment)["sha256"][0]
        try:
            is_wheel = filename.endswith(".whl")
            _, version, build, tags = (
                parse_wheel_filename(filename) if is_wheel else (*parse_sdist_filename(filename), (), frozenset())
            )
        except ValueError:
            return None
        return IndexFile(filename, plain, version, sha256, None, False, False, tags, build, self.wanted.allowed)

    def _choose(self, name: str, files: list[IndexFile]) -> Choice | str:
        """Return what to use of one version's files, or why none can be used."""
        search, target = self.wanted.requirements.search, self.interpreter.target
        no_wheel = f"no wheel for Python {target.python} on {target.spec.title}"
        fitting = [file for file in files if not file.tags or self.interpreter.rank(file.tags) is not None]
        hashed = [file for file in fitting if self._has_listed_hash(name, file)]
        usable = [file for file in hashed if not file.yanked] or hashed
        wheel = max((file for file in usable if file.tags), key=self._preference, default=None)
        sdist = min((file for file in usable if not file.tags), key=_sdist_order, default=None)
        no_source = (
            "the requirements say --only-binary"
            if not search.accepts(name, is_wheel=False)
            else None
            if sdist
            else "the requirements do not list the hash of its source distribution"
            if any(not file.tags for file in fitting)
            else "it has no source distribution"
        )
        must_build = name in self.from_source.names or not search.accepts(name, is_wheel=True)
        if sdist and not no_source and (must_build or self.from_source.is_all or not wheel):
            why = "It was asked for from source." if wheel else f"It has {no_wheel}."
            published = WheelRelease(self.context, name, wheel) if wheel else None
            return Choice(_offer_of(sdist), self._release(name, sdist), why, published)
        if wheel and (wheel.pin or not must_build):
            is_unwanted = (must_build or self.from_source.is_all) and not wheel.pin
            return Choice(
                _offer_of(wheel), self._release(name, wheel), f"It is not built, since {no_source}." * is_unwanted
            )
        if fitting and not hashed:
            return "none of its files that fit has a hash that the requirements list"
        return f"it must be built from source, but {no_source}" if wheel else f"it has {no_wheel}, and {no_source}"

    def _has_listed_hash(self, name: str, file: IndexFile) -> bool:
        if name not in self.hashes:
            return True
        is_pinned = any(pin.specifier.contains(file.version, prereleases=True) for pin in self._requirements_on(name))
        # An index that gives no hashes must not have every version downloaded.
        return is_pinned and (file.sha256 or self.context.index.download(file)) in self.hashes[name]

    def _requirements_on(self, name: str) -> Iterable[Requirement]:
        listed = self.wanted.requirements
        return (
            parse_requirement(each.text)
            for each in (*listed.wanted, *listed.constraints)
            if each.hashes and each.name == name
        )

    def _preference(self, wheel: IndexFile) -> tuple[object, ...]:
        return self.interpreter.satisfies(wheel.requires_python), -(self.interpreter.rank(wheel.tags) or 0), wheel.build

    def _release(self, name: str, file: IndexFile) -> Release:
        return self.releases.setdefault((name, file.url), listed_release(self.context, self.interpreter, name, file))

    def forget_builds(self) -> None:
        for release in self.releases.values():
            if isinstance(release, SourceRelease):
                release.forget_builds()


def _has_wheel(choice: Choice) -> bool:
    return isinstance(choice.release, WheelRelease) or choice.published is not None


def _offer_of(file: IndexFile) -> Offer:
    return Offer(file.version, file.requires_python, file.yanked)


def _sdist_order(file: IndexFile) -> tuple[bool, str]:
    return not file.filename.endswith(".tar.gz"), file.filename
