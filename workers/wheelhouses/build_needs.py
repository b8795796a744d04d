"""What each of a wheelhouse's builds needs in its environment, and whether an earlier build still serves."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from wheelyard.core.errors import BuildFailedError
from wheelyard.recipes.requirements import Search, name_in
from wheelyard.workers.platforms.registry import PLATFORMS
from wheelyard.workers.requirements.resolver import parse_requirement
from wheelyard.workers.wheelhouses.catalogue import Catalogue
from wheelyard.workers.wheelhouses.history import EarlierBuild
from wheelyard.workers.wheelhouses.releases import SourceRelease
from wheelyard.workers.wheelhouses.resolving import NamedUrl, Resolution, Selected, names_content
from wheelyard.workers.wheelhouses.uv_resolver import Question


class BuildNeeds:
    """`installed` is the set. A build gets the set's version of a package, and its URL, wherever it can."""

    def __init__(
        self,
        catalogue: Catalogue,
        installed: Mapping[str, Selected],
        urls: Mapping[str, NamedUrl],
        constraints: Sequence[str],
        preferred: Mapping[str, Version],
    ) -> None:
        self._catalogue, self._installed, self._urls, self._constraints = catalogue, installed, urls, constraints
        self._preferred = {**preferred, **{name: each.version for name, each in installed.items()}}
        self._known: dict[tuple[str, ...], dict[str, Selected]] = {}

    def of(self, release: SourceRelease, asked: Sequence[str] = ()) -> dict[str, Selected]:
        interpreter = release.interpreter
        wanted = {*release.facts.build_requires, *asked, *PLATFORMS[interpreter.target.platform].repair_requirements}
        if interpreter.target.spec.emulation:  # as the build will judge their markers
            wanted = {settled for text in wanted if (settled := interpreter.settled(parse_requirement(text)))}
        texts = tuple(sorted(wanted))
        if any("@" in text for text in texts):  # whether a URL may be followed depends on whose it is
            return self._select(texts, release)
        if texts not in self._known:
            self._known[texts] = self._select(texts, release)
        return self._known[texts]

    def _select(self, texts: Sequence[str], release: SourceRelease) -> dict[str, Selected]:
        """Constraints are written for the set, so they hold for a build only where its own requirements allow."""
        question = Question(texts, preferred=self._preferred)
        if self._constraints:
            with suppress(BuildFailedError):
                limited = replace(question, constraints=self._constraints)
                return Resolution(self._catalogue, self._urls).select(limited, release)
        return Resolution(self._catalogue, self._urls).select(question, release)

    def still_serves(self, earlier: EarlierBuild, release: SourceRelease) -> bool:
        """A newer release of a build tool is no reason to build again."""
        return self._has_same_private_tools(earlier, release) and not self._has_moved_library(earlier, release)

    def _has_same_private_tools(self, earlier: EarlierBuild, release: SourceRelease) -> bool:
        """What came from a URL, another index or a project here must be the same now, and the other way round."""
        catalogue, before = self._catalogue, set(filter(names_content, earlier.package.built_with))
        search, names = catalogue.wanted.requirements.search, [tool.name for tool in earlier.environment]
        may_differ = search.indexes != Search().indexes or any(n in self._urls or catalogue.is_owned(n) for n in names)
        if not (before or may_differ):
            return True
        now = self.of(release, earlier.also_given)
        return before == set(filter(names_content, (each.id for each in now.values())))

    def _has_moved_library(self, earlier: EarlierBuild, release: SourceRelease) -> bool:
        """An extension is built again if a dependency that it was compiled against is now of another version."""
        needed = set(map(name_in, earlier.requires)) & self._installed.keys()
        versions = {tool.name: Version(tool.version) for tool in earlier.environment if tool.name in needed}
        moved = [name for name, version in versions.items() if version != self._installed[name].version]
        if not moved or earlier.wheel.filename.endswith("-any.whl"):
            return False
        now = self.of(release)
        return any(name in now and now[name].version == self._installed[name].version for name in moved)
