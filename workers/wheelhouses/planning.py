"""Works out a wheelhouse's packages: what to install, what to build, and what each build needs first.

No project code runs here, so a source's dependencies can be wrong until it is built. The caller builds what a plan
leaves waiting, and plans again, until nothing is left.
"""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.version import Version

from wheelyard.core.build_order import newly_held
from wheelyard.core.damage import with_this_watch
from wheelyard.core.errors import BuildFailedError, InputError, WheelyardError
from wheelyard.core.files import digest_of
from wheelyard.core.limits import MOST_PACKAGES
from wheelyard.core.platforms import NATIVE
from wheelyard.core.targets import Target
from wheelyard.core.wheelhouses import FromSource, Origin, PackageState, PackageWheel, PlannedPackage
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.recipes.requirements import name_in
from wheelyard.workers.builder.setup import default_setup
from wheelyard.workers.platforms.registry import PLATFORMS
from wheelyard.workers.requirements.resolver import parse_requirement
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.wheelhouses.building import Job
from wheelyard.workers.wheelhouses.catalogue import Catalogue, Choice, HashedPin
from wheelyard.workers.wheelhouses.cycles import without_cycles
from wheelyard.workers.wheelhouses.history import EarlierBuild
from wheelyard.workers.wheelhouses.releases import SourceRelease, WheelRelease
from wheelyard.workers.wheelhouses.resolving import NamedUrl, Resolution, Selected, dependencies_among
from wheelyard.workers.wheelhouses.uv_resolver import Question

_THREADS = 4


@dataclass(frozen=True)
class _Wanted:
    selected: Selected
    platform: str

    @property
    def id(self) -> str:
        release = self.selected.choice.release
        origin = Origin.BUILT if isinstance(release, SourceRelease) else _origin_of(release)
        # A URL's file must not stand in for the index's file of the same version.
        place = f":{digest_of([release.address])[:16]}" * self.selected.choice.is_named_by_url
        return f"{self.selected.name}:{self.selected.version}:{origin}:{self.platform}{place}"


@dataclass(frozen=True)
class _Examined:
    package: PlannedPackage
    # What its build needs, if it is still to be built.
    needs: Sequence[_Wanted] = ()
    # What an earlier request built it with.
    earlier: EarlierBuild | None = None


class Planner:
    def __init__(self, context: BuildContext, target: Target, wanted: RequirementSet, from_source: FromSource) -> None:
        self._context, self._target, self._wanted, self._from_source = context, target, wanted, from_source
        listed, self._interpreter = wanted.requirements, default_setup(target).interpreter
        self._direct = [each for each in listed.wanted if self._interpreter.needs(parse_requirement(each.text))]
        constraints = [each for each in listed.constraints if self._interpreter.needs(parse_requirement(each.text))]
        self._constraints = [each.text for each in constraints]
        hashed = (each for each in (*constraints, *self._direct) if each.hashes)
        pins = {each.name: HashedPin(parse_requirement(each.text).specifier, each.hashes) for each in hashed}
        self._for_set = Catalogue(context, wanted, from_source, self._interpreter, pins)
        self._urls: Mapping[str, NamedUrl] = {}
        self._versions: dict[str, Version] = {}
        self._environments: dict[tuple[str, ...], dict[str, Selected]] = {}

    @cached_property
    def _for_builds(self) -> Catalogue:
        """Build requirements run in the builder image, whatever platform the wheelhouse is for."""
        if self._target.platform == NATIVE.name:
            return replace(self._for_set, pins={}) if self._for_set.pins else self._for_set
        native = default_setup(replace(self._target, platform=NATIVE.name)).interpreter
        return Catalogue(self._context, self._wanted, self._from_source, native)

    def plan(self, earlier: Sequence[PlannedPackage] = ()) -> list[PlannedPackage]:
        """`earlier` is the last plan of the same request, with the outcomes of its builds."""
        self._require_python()
        for catalogue in (self._for_set, self._for_builds):
            catalogue.forget_builds()
        self._environments.clear()
        self._versions = {each.name: Version(each.version) for each in sorted(earlier, key=lambda p: p.is_installed)}
        installed = self._select_set()
        self._versions |= {name: each.version for name, each in installed.items()}
        wanted = {name: _Wanted(each, self._target.platform) for name, each in installed.items()}
        packages, published = self._examine_all(list(wanted.values()), installed)
        direct = {each.name for each in self._direct}
        for name, each in wanted.items():
            requires = [
                wanted[other.name].id for other in dependencies_among(each.selected, installed, self._interpreter)
            ]
            role = {"is_installed": True, "is_direct": name in direct, "requires": requires}
            packages[each.id] = packages[each.id].model_copy(update=role)
        acyclic = without_cycles(packages, published.keys(), lambda key: self._downloaded_instead(published[key]))
        return _with_outcomes(acyclic, earlier)

    def _require_python(self) -> None:
        if not self._interpreter.satisfies(stated := self._wanted.requires_python):
            message = f"The requirements are for Python {stated}, and {self._target.python} was asked for."
            raise InputError("wrong-python", message, "Choose a Python that they are for.")

    def _select_set(self) -> dict[str, Selected]:
        search = self._wanted.requirements.search
        texts = [each.text for each in self._direct]
        question = Question(texts, self._constraints, (), self._versions, search.prereleases, search.dependencies)
        selected = (resolution := Resolution(self._for_set, {})).select(question)
        self._urls = resolution.urls
        return selected

    def _examine_all(
        self, wanted: list[_Wanted], installed: Mapping[str, Selected]
    ) -> tuple[dict[str, PlannedPackage], dict[str, _Wanted]]:
        """Return every package, and those to be built that also have a published wheel."""
        seen, examined = {each.id: each for each in wanted}, dict[str, _Examined]()
        with ThreadPoolExecutor(_THREADS) as threads:
            while wanted:
                if len(seen) > MOST_PACKAGES:
                    message = f"The requirements and their build requirements come to over {MOST_PACKAGES:,} packages."
                    raise InputError("too-many-packages", message, "Split them into several wheelhouses.")
                found = list(threads.map(with_this_watch(lambda each: self._examine(each, installed)), wanted))
                examined |= {each.package.id: each for each in found}
                needed = (need for each in found for need in each.needs)
                wanted = [need for need in needed if seen.setdefault(need.id, need) is need]
        packages = {key: each.package for key, each in examined.items()}
        for tool in (tool for each in examined.values() if each.earlier for tool in each.earlier.tools):
            only_shown = {
                "is_installed": False,
                "is_direct": False,
                "requires": [],
                "reused": tool.origin is Origin.BUILT,
            }
            packages.setdefault(tool.id, PlannedPackage(**tool.model_dump() | only_shown))
        return packages, {key: each for key, each in seen.items() if each.selected.choice.published}

    def _examine(self, wanted: _Wanted, installed: Mapping[str, Selected]) -> _Examined:
        self._context.progress.check()
        release = wanted.selected.choice.release
        if isinstance(release, WheelRelease):
            return _Examined(self._downloaded(wanted, release))
        package = _package(wanted, Origin.BUILT, PackageState.WAITING)
        try:
            return self._examine_source(package, release, installed)
        except (InputError, BuildFailedError) as error:
            return _Examined(_failed(package, error))

    def _examine_source(
        self, package: PlannedPackage, release: SourceRelease, installed: Mapping[str, Selected]
    ) -> _Examined:
        is_all = self._from_source.is_all
        usable = [each for each in release.earlier_builds if each.is_from_source_throughout or not is_all]
        usable = [each for each in usable if self._is_current(each, release, installed)]
        if earlier := next((each for each in usable if not (is_all and each.asked)), None):
            return _reused(package, earlier)
        # Its backend asked for more than it declares. Those are built too, and then the package again.
        asked = usable[0].asked if usable else ()
        try:
            environment = self._environment_of(release, asked)
        except BuildFailedError:
            if not usable:
                raise
            return _reused(package, usable[0])
        needs = [_Wanted(each, NATIVE.name) for each in environment.values()]
        job = Job.of(self._context, release, is_all=is_all, has_all_it_asks=bool(asked))
        key = digest_of([release.key, self._target.python, package.platform, is_all, [each.id for each in needs]])
        changes = {"built_with": [each.id for each in needs], "job": job.model_dump(mode="json"), "job_key": key}
        return _Examined(package.model_copy(update=changes), needs)

    def _is_current(self, earlier: EarlierBuild, release: SourceRelease, installed: Mapping[str, Selected]) -> bool:
        """An extension is built again if a library that it was compiled against is now to be of another version."""
        needed = set(map(name_in, earlier.requires))
        used = (tool for tool in earlier.tools if tool.id in earlier.package.built_with and tool.name in needed)
        moved = [
            tool for tool in used if tool.name in installed and Version(tool.version) != installed[tool.name].version
        ]
        if not moved or earlier.wheel.filename.endswith("-any.whl"):
            return True
        now = self._environment_of(release, ())
        return all(tool.name not in now or now[tool.name].version != installed[tool.name].version for tool in moved)

    def _environment_of(self, release: SourceRelease, asked: Sequence[str]) -> dict[str, Selected]:
        ours = PLATFORMS[release.interpreter.target.platform].repair_requirements
        texts = tuple(sorted({*release.facts.build_requires, *asked, *ours}))
        question = Question(texts, preferred=self._versions)
        if any("@" in text for text in texts):  # whether a URL may be followed depends on whose it is
            return self._select_environment(question, release)
        if texts not in self._environments:
            self._environments[texts] = self._select_environment(question, release)
        return self._environments[texts]

    def _select_environment(self, question: Question, release: SourceRelease) -> dict[str, Selected]:
        """Constraints are written for the set, so they hold for a build only where its own requirements allow."""
        if self._constraints:
            with suppress(BuildFailedError):
                limited = replace(question, constraints=self._constraints)
                return Resolution(self._for_builds, self._urls).select(limited, release)
        return Resolution(self._for_builds, self._urls).select(question, release)

    def _downloaded(self, wanted: _Wanted, release: WheelRelease) -> PlannedPackage:
        pin, path = release.pin, self._context.sources.wheel_file(release.pin)
        if pin.url and pin.sha256 not in (store := self._context.resources.artifacts):
            store.add(path)  # another worker may lack the credentials to fetch it
        wheel = PackageWheel(filename=pin.filename, sha256=pin.sha256, size=path.stat().st_size)
        package = _package(wanted, _origin_of(release), PackageState.READY)
        return package.model_copy(update={"wheel": wheel, "pin": pin.model_dump(mode="json")})

    def _downloaded_instead(self, wanted: _Wanted) -> PlannedPackage:
        choice = wanted.selected.choice
        assert choice.published
        why = "It is not built for this use, since it is in a cycle of build requirements."
        selected = replace(wanted.selected, choice=Choice(choice.offer, choice.published, why))
        return self._downloaded(replace(wanted, selected=selected), choice.published)


def _origin_of(release: WheelRelease) -> Origin:
    return Origin.PROJECT if release.file.pin and release.file.pin.built_here else Origin.PUBLISHED


def _package(wanted: _Wanted, origin: Origin, state: PackageState) -> PlannedPackage:
    selected = wanted.selected
    return PlannedPackage(
        id=wanted.id,
        name=selected.name,
        version=str(selected.version),
        platform=wanted.platform,
        origin=origin,
        why=selected.choice.why,
        source=selected.choice.release.address,
        state=state,
    )


def _reused(package: PlannedPackage, earlier: EarlierBuild) -> _Examined:
    kept = earlier.package.model_dump(include={"built_with", "build", "lock_sha256"})
    changes = {"state": PackageState.READY, "wheel": earlier.wheel, "reused": True, "job_key": earlier.job_key}
    return _Examined(package.model_copy(update=kept | changes), earlier=earlier)


def _failed(package: PlannedPackage, error: WheelyardError) -> PlannedPackage:
    outcome = {"state": PackageState.FAILED, "error": error.problem, "diagnosis": error.plain_diagnosis}
    return package.model_copy(update=outcome)


def _with_outcomes(packages: Iterable[PlannedPackage], earlier: Sequence[PlannedPackage]) -> list[PlannedPackage]:
    """A build that failed in this request is not tried again, and one that succeeded does not count as reused."""
    failed = {each.job_key: each for each in earlier if each.state is PackageState.FAILED and each.job_key}
    made = {each.wheel.sha256 for each in earlier if each.wheel and not each.reused}
    found = {}
    for package in packages:
        if package.state is PackageState.WAITING and (before := failed.get(package.job_key or "")):
            changes = {name: getattr(before, name) for name in ("state", "error", "diagnosis", "build")}
        else:
            changes = {"reused": package.reused and package.wheel is not None and package.wheel.sha256 not in made}
        found[package.id] = package.model_copy(update=changes)
    found |= {each.id: each for each in newly_held(list(found.values()))}
    return sorted(found.values(), key=lambda each: (not each.is_installed, each.id))
