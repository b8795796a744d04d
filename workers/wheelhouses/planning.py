"""Works out a wheelhouse's packages: what to install, what to build, and what each build needs first.

No project code runs here, so a source's dependencies can be wrong until it is built. The caller builds what a plan
leaves waiting, and plans again, until nothing is left.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from packaging.version import Version

from wheelyard.core.build_order import newly_held
from wheelyard.core.damage import with_this_watch
from wheelyard.core.errors import BuildFailedError, InputError, list_choices
from wheelyard.core.files import digest_of
from wheelyard.core.limits import MOST_PACKAGES
from wheelyard.core.platforms import NATIVE
from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.core.wheelhouses import ALL, FromSource, Origin, PackageState, PackageWheel, PlannedPackage
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.workers.builder.setup import default_setup
from wheelyard.workers.requirements.resolver import parse_requirement
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.wheelhouses.build_needs import BuildNeeds
from wheelyard.workers.wheelhouses.building import Job
from wheelyard.workers.wheelhouses.catalogue import Catalogue, HashedPin
from wheelyard.workers.wheelhouses.cycles import without_cycles
from wheelyard.workers.wheelhouses.history import EarlierBuild
from wheelyard.workers.wheelhouses.releases import SourceRelease, WheelRelease
from wheelyard.workers.wheelhouses.resolving import Resolution, Selected, dependencies_among
from wheelyard.workers.wheelhouses.uv_resolver import Question

_THREADS = 4


@dataclass(frozen=True)
class _Examined:
    package: PlannedPackage
    # What its build needs, if it is still to be built.
    needs: Sequence[Selected] = ()
    earlier: EarlierBuild | None = None


class Planner:
    def __init__(self, context: BuildContext, target: Target, wanted: RequirementSet, from_source: FromSource) -> None:
        self._context, self._target, self._wanted, self._is_all = context, target, wanted, from_source.is_all
        listed, self._interpreter = wanted.requirements, default_setup(target).interpreter
        self._direct, self._constraints = (
            [each for each in kind if self._interpreter.needs(parse_requirement(each.text))]
            for kind in (listed.wanted, listed.constraints)
        )
        hashed = (each for each in (*self._constraints, *self._direct) if each.hashes)
        pins = {each.name: HashedPin(parse_requirement(each.text).specifier, each.hashes) for each in hashed}
        self._for_set = Catalogue(context, wanted, from_source, self._interpreter, pins)
        # Build requirements run in the builder image, whatever platform the wheelhouse is for.
        if target.platform == NATIVE.name:
            self._for_builds = replace(self._for_set, pins={}) if pins else self._for_set
        else:
            native = default_setup(replace(target, platform=NATIVE.name)).interpreter
            self._for_builds = Catalogue(context, wanted, from_source, native)

    def _require_target(self) -> None:
        if not self._interpreter.satisfies(stated := self._wanted.requires_python):
            message = f"The requirements are for Python {stated}, and {self._target.python} was asked for."
            raise InputError("wrong-python", message, "Choose a Python that they are for.")
        markers = self._wanted.environments
        if markers and not any(self._interpreter.needs(parse_requirement(f"lock; {each}")) for each in markers):
            target = f"Python {self._target.python} on {self._target.platform}"
            message = f"The lock file is for {' or '.join(markers)[:300]}, and {target} was asked for."
            raise InputError("wrong-platform", message, "Choose a target that it is for, or lock for this one.")

    def plan(self, earlier: Sequence[PlannedPackage] = ()) -> list[PlannedPackage]:
        """`earlier` is the last plan of the same request, with the outcomes of its builds."""
        self._require_target()
        for catalogue in (self._for_set, self._for_builds):
            catalogue.forget_builds()
        kept = {each.name: Version(each.version) for each in sorted(earlier, key=lambda each: each.is_installed)}
        texts, constraints = [each.text for each in self._direct], [each.text for each in self._constraints]
        search, resolution = self._wanted.requirements.search, Resolution(self._for_set, {})
        installed = resolution.select(Question(texts, constraints, (), kept, search.prereleases, search.dependencies))
        needs = BuildNeeds(self._for_builds, installed, resolution.urls, constraints, kept)
        packages, selected = self._examine_all(list(installed.values()), needs)
        direct = {each.name for each in self._direct}
        for name, each in installed.items():
            requires = [other.id for other in dependencies_among(each, installed, self._interpreter)]
            role = {"is_installed": True, "is_direct": name in direct, "requires": requires}
            packages[each.id] = packages[each.id].model_copy(update=role)
        has_published = {key for key, each in selected.items() if each.choice.published}
        acyclic = without_cycles(packages, has_published, lambda key: self._downloaded_instead(selected[key]))
        return _with_outcomes(acyclic, earlier)

    def _examine_all(
        self, wanted: list[Selected], needs: BuildNeeds
    ) -> tuple[dict[str, PlannedPackage], dict[str, Selected]]:
        """Follow build requirements until no new package turns up. Both results are by id."""
        seen, examined = {each.id: each for each in wanted}, list[_Examined]()
        with ThreadPoolExecutor(_THREADS) as threads:
            while wanted:
                if len(seen) > MOST_PACKAGES:
                    message = f"The requirements and their build requirements come to over {MOST_PACKAGES:,} packages."
                    raise InputError("too-many-packages", message, "Split them into several wheelhouses.")
                found = list(threads.map(with_this_watch(lambda each: self._examine(each, needs)), wanted))
                new = {need.id: need for each in found for need in each.needs if need.id not in seen}
                examined, seen, wanted = examined + found, seen | new, list(new.values())
        packages = {each.package.id: each.package for each in examined}
        # The report also says what the reused wheels were built with.
        for tool in (tool for each in examined if each.earlier for tool in each.earlier.tools):
            role = {"is_installed": False, "is_direct": False, "requires": [], "reused": tool.origin is Origin.BUILT}
            packages.setdefault(tool.id, PlannedPackage(**tool.model_dump() | role))
        return packages, seen

    def _examine(self, selected: Selected, needs: BuildNeeds) -> _Examined:
        self._context.progress.check()
        release = selected.choice.release
        if isinstance(release, WheelRelease):
            return _Examined(self._downloaded(selected, release))
        package = _package(selected, PackageState.WAITING)
        try:
            return self._examine_source(package, release, needs)
        except (InputError, BuildFailedError) as error:
            return _Examined(package.failed_with(error))

    def _examine_source(self, package: PlannedPackage, release: SourceRelease, needs: BuildNeeds) -> _Examined:
        usable = [each for each in release.earlier_builds if each.is_from_source_throughout or not self._is_all]
        usable = [each for each in usable if needs.still_serves(each, release)]
        if earlier := next((each for each in usable if not (self._is_all and each.asked)), None):
            return _reused(package, earlier)
        # If its backend asked for more than it declares, those are built too, and then the package again.
        asked = usable[0].asked if usable else ()
        try:
            environment = list(needs.of(release, asked).values())
        except BuildFailedError:
            if not usable:
                raise
            return _reused(package, usable[0])
        job = Job.of(self._context, release, is_all=self._is_all, also_given=asked)
        built_with = [each.id for each in environment]
        key = digest_of([release.key, self._target.python, package.platform, self._is_all, built_with])
        changes = {"built_with": built_with, "job": job.model_dump(mode="json"), "job_key": key}
        return _Examined(package.model_copy(update=changes), environment)

    def _downloaded(self, selected: Selected, release: WheelRelease) -> PlannedPackage:
        pin, path = release.pin, self._context.sources.wheel_file(release.pin)
        if pin.url and pin.sha256 not in (store := self._context.resources.artifacts):
            store.add(path)  # another worker may lack the credentials to fetch it
        wheel = PackageWheel(filename=pin.filename, sha256=pin.sha256, size=path.stat().st_size)
        changes = {"wheel": wheel, "pin": pin.model_dump(mode="json")}
        return _package(selected, PackageState.READY).model_copy(update=changes)

    def _downloaded_instead(self, selected: Selected) -> PlannedPackage:
        wheel = selected.choice.published
        why = "It is not built for this use, since it is in a cycle of build requirements."
        assert wheel
        return self._downloaded(replace(selected, choice=replace(selected.choice, release=wheel, why=why)), wheel)


def request_findings(packages: Sequence[PlannedPackage], from_source: FromSource) -> Iterator[Finding]:
    """Warn of a last plan that is probably not what was meant."""
    names = sorted({each.name for each in packages})
    if not names:
        yield Finding.warning("empty-set", "The markers leave no requirement for this Python and platform.")
    for name in sorted(set(from_source.names) - {ALL, *names}):
        message = f"{name} was asked for from source, but is not among the packages: {list_choices(names, name)}."
        yield Finding.warning("not-in-set", message)


def _package(selected: Selected, state: PackageState) -> PlannedPackage:
    return PlannedPackage(
        id=selected.id,
        name=selected.name,
        version=str(selected.version),
        platform=selected.platform,
        origin=selected.origin,
        why=selected.choice.why,
        source=selected.choice.release.address,
        state=state,
    )


def _reused(package: PlannedPackage, earlier: EarlierBuild) -> _Examined:
    kept = earlier.package.model_dump(include={"built_with", "build", "lock_sha256"})
    changes = {"state": PackageState.READY, "wheel": earlier.wheel, "reused": True, "job_key": earlier.job_key}
    return _Examined(package.model_copy(update=kept | changes), earlier=earlier)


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
