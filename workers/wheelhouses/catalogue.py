"""The versions of each package that the indexes offer to a wheelhouse, each with the file that it would use."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelyard.core.addresses import AllowedAddresses, hide_credentials, local_path_of
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.wheelhouses import UNKNOWN_VERSION, FromSource
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sources.index import IndexFile
from wheelyard.workers.sources.indexes import Indexes
from wheelyard.workers.wheelhouses.file_choice import FileChoice, FileChooser
from wheelyard.workers.wheelhouses.named_files import files_in, locked_file
from wheelyard.workers.wheelhouses.releases import Release, SourceRelease, WheelRelease, listed_release, release_at
from wheelyard.workers.wheelhouses.uv_resolver import Offer


@dataclass(frozen=True)
class Choice:
    offer: Offer
    release: Release
    why: str = ""
    # The published wheel that a source is built in place of.
    published: WheelRelease | None = None
    # It comes from a URL, from an index that the requirements name, or from a project here.
    is_private: bool = False

    @property
    def has_wheel(self) -> bool:
        return isinstance(self.release, WheelRelease) or self.published is not None


@dataclass(frozen=True)
class HashedPin:
    versions: SpecifierSet
    hashes: tuple[str, ...]


@dataclass
class Catalogue:
    """Its methods may be called from several threads."""

    context: BuildContext
    wanted: RequirementSet
    from_source: FromSource
    interpreter: Interpreter
    pins: Mapping[str, HashedPin] = field(default_factory=dict)
    # By name and URL. Catalogues for one target share these.
    releases: dict[tuple[str, str], Release] = field(default_factory=dict)
    # Why versions are not on offer.
    left_out: dict[str, dict[Version, str]] = field(default_factory=dict, init=False)
    _listed: dict[str, dict[Version, Choice]] = field(default_factory=dict, init=False)
    _locks: dict[str, threading.Lock] = field(default_factory=dict, init=False)

    def choices(self, name: str) -> dict[Version, Choice]:
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._listed:
                self._listed[name] = self._listed_choices(name)
            return self._listed[name]

    def choice_at(self, name: str, url: str, allowed: AllowedAddresses) -> Choice:
        allowed.check(url.removeprefix("git+"))
        with self._locks.setdefault(name, threading.Lock()):
            if (name, url) not in self.releases:
                self.releases[name, url] = release_at(self.context, self.interpreter, name, url, allowed)
        release = self.releases[name, url]
        file = release.pin if isinstance(release, WheelRelease) else release.source
        if name in self.pins and getattr(file, "sha256", None) not in self.pins[name].hashes:
            message = f"{hide_credentials(url)} has none of the hashes that the requirements list for {name}."
            raise BuildFailedError("hash-mismatch", message, "Correct the URL, or list its SHA-256.")
        if isinstance(release, WheelRelease):
            return Choice(Offer(release.file.version), release, is_private=True)
        offer = Offer(release.version or UNKNOWN_VERSION)
        return Choice(offer, release, "A requirement names its source.", is_private=True)

    def is_owned(self, name: str) -> bool:
        owned = self.context.at_hand.owned
        return owned is not None and owned(name) is not None

    def forget_builds(self) -> None:
        for release in self.releases.values():
            if isinstance(release, SourceRelease):
                release.forget_builds()

    def _listed_choices(self, name: str) -> dict[Version, Choice]:
        by_version: defaultdict[Version, list[IndexFile]] = defaultdict(list)
        for file in self._files(name):
            by_version[file.version].append(file)
        search, has_listed_hash = self.wanted.requirements.search, partial(self._has_listed_hash, name)
        chooser = FileChooser(name, self.interpreter, search, self.from_source, has_listed_hash)
        chosen = {version: chooser.choose(files) for version, files in by_version.items()}
        self.left_out[name] = {version: reason for version, reason in chosen.items() if isinstance(reason, str)}
        choices = {
            version: self._choice_of(name, each) for version, each in chosen.items() if not isinstance(each, str)
        }
        if search.prefers_wheels and any(choice.has_wheel for choice in choices.values()):
            for version, choice in choices.items():
                if not choice.has_wheel:  # uv takes a yanked version only if it is pinned
                    choices[version] = replace(choice, offer=replace(choice.offer, yanked=True))
        return choices

    def _choice_of(self, name: str, chosen: FileChoice) -> Choice:
        file, published = chosen.file, WheelRelease(self.context, name, wheel) if (wheel := chosen.instead_of) else None
        release = self.releases.setdefault((name, file.url), listed_release(self.context, self.interpreter, name, file))
        offer = Offer(file.version, file.requires_python, file.yanked)
        return Choice(offer, release, chosen.why, published, is_private=bool(file.allowed or file.pin))

    def _files(self, name: str) -> list[IndexFile]:
        """A lock file's URLs on hosts that are not allowed are looked for on the index, which may mirror them."""
        wanted = self.wanted
        urls = wanted.locked_urls.get(name, ()) if name in self.pins else ()
        locked = [file for url in urls if (file := locked_file(name, url, wanted.allowed))]
        if locked and all(wanted.allowed.allows(file.url) for file in locked):
            return locked
        indexes = Indexes(self.context.index, wanted.allowed, self.context.at_hand)
        search = wanted.requirements.search
        folders = {page: path for page in search.link_pages if (path := local_path_of(page))}
        files = [file for folder in folders.values() for file in files_in(folder, name, wanted.allowed)]
        pages = tuple(page for page in search.link_pages if page not in folders)
        files += indexes.files(name, replace(search, link_pages=pages))
        listed = {file.filename for file in files}
        return files if any(file.filename in listed for file in locked) else [*files, *locked]

    def _has_listed_hash(self, name: str, file: IndexFile) -> bool:
        if (pin := self.pins.get(name)) is None:
            return True
        # An index that gives no hashes must not have every version downloaded.
        is_pinned = pin.versions.contains(file.version, prereleases=True)
        return is_pinned and (file.sha256 or self.context.index.download(file)) in pin.hashes
