"""Tests a wheelhouse as a whole: its wheels must agree with each other, install together and import."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name
from pydantic import TypeAdapter

from wheelyard.core.archives import CheckedZip
from wheelyard.core.errors import BuildFailedError, list_choices
from wheelyard.core.files import digest_of
from wheelyard.core.records import Finding, Severity
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.core.targets import Target
from wheelyard.core.usage import use
from wheelyard.core.wheelhouses import Origin, PlannedPackage
from wheelyard.images.layers import Image, bare_image
from wheelyard.recipes.model import WheelTest
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.wheels.artifacts import read_wheel
from wheelyard.workers.builder.setup import BuilderSetup, default_setup
from wheelyard.workers.builder.standby import Standby
from wheelyard.workers.inside.any_python import import_check
from wheelyard.workers.inspection.imports import OutputOfTest
from wheelyard.workers.lock.model import WheelPin
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.requirements.resolver import parse_requirement
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.paths import WHEELS
from wheelyard.workers.sandbox.interface import Mount

_OUTCOMES = TypeAdapter(dict[str, str])
_FAILED_IMPORTS = 1


@dataclass(frozen=True)
class _NoRequirements:
    """Every wheel is installed as one under test."""

    def installed(self) -> list[Mount]:
        return []

    def wheel_files(self) -> Mapping[str, Path]:
        return {}


def wheel_path(context: BuildContext, package: PlannedPackage) -> Path:
    assert package.wheel
    store = context.resources.artifacts
    if package.pin and package.wheel.sha256 not in store:
        return context.sources.wheel_file(WheelPin.model_validate(package.pin))
    return store.path(package.wheel.sha256)


def check_set(
    context: BuildContext,
    target: Target,
    wanted: RequirementSet,
    packages: Sequence[PlannedPackage],
    report: Callable[[Finding], None],
) -> None:
    """Report what is wrong with a set whose wheels are all ready, and raise if any of that is an error."""
    installed = {package.name: package for package in packages if package.is_installed and package.wheel}
    files = {name: (each.wheel.filename, wheel_path(context, each)) for name, each in installed.items() if each.wheel}
    setup = default_setup(target)
    findings = [*_unmet_requirements(installed, files, setup.interpreter), *_shared_files(files)]
    findings += _unknown_extras(wanted, files, setup.interpreter)
    image = bare_image(setup.image, target.spec, setup.glibc)
    key = digest_of([image.digest, sorted(each.wheel.sha256 for each in installed.values() if each.wheel)])
    record = context.settings.data / "backend-answers" / f"set-{key[:32]}.json"
    if use(record) and (outcomes := read_sealed(record, _OUTCOMES)) is not None:
        context.progress.say("This set was installed and imported before")
    else:
        outcomes = _install_and_import(context, setup, image, dict(files.values())) if files else {}
    if any(not outcome.startswith(import_check.OK) for outcome in outcomes.values()):
        folder = context.folders.with_files(dict(files.values()))
        findings += (
            finding
            for name, (filename, _) in files.items()
            for finding in _import_findings(installed[name], import_check.Wheel(str(folder / filename)), outcomes)
        )
    for finding in findings:
        report(finding)
    if error := next((each for each in findings if each.severity is Severity.ERROR), None):
        raise BuildFailedError(
            error.code, error.message, "The wheels are kept. Change the requirements, and ask again."
        )
    write_sealed(record, _OUTCOMES, outcomes)


def _unmet_requirements(
    installed: Mapping[str, PlannedPackage], files: Mapping[str, tuple[str, Path]], interpreter: Interpreter
) -> Iterator[Finding]:
    """As `pip check` does. A lock file or --no-deps can leave a set with such gaps."""
    for name, (filename, path) in files.items():
        for text in read_wheel(path, filename).requires:
            with suppress(BuildFailedError):
                if interpreter.needs(wanted := parse_requirement(text)):
                    found, needs = (
                        installed.get(canonicalize_name(wanted.name)),
                        f"{installed[name]} requires {wanted.name}",
                    )
                    if found is None:
                        yield Finding.error(
                            "missing-dependency", f"{needs}, which the set lacks. Add it to the requirements."
                        )
                    elif not wanted.specifier.contains(found.version, prereleases=True):
                        yield Finding.error(
                            "conflicting-versions",
                            f"{needs}{wanted.specifier}, and the set has {found}. Change one of their pins.",
                        )


def _unknown_extras(
    wanted: RequirementSet, files: Mapping[str, tuple[str, Path]], interpreter: Interpreter
) -> Iterator[Finding]:
    """A misspelt extra adds nothing, which would otherwise show only where the set is used."""
    for each in wanted.requirements.wanted:
        requirement = parse_requirement(each.text)
        if requirement.extras and each.name in files and interpreter.needs(requirement):
            filename, path = files[each.name]
            stated = parse_email(read_wheel(path, filename).content)[0].get("provides_extra", ())
            known = sorted(set(map(canonicalize_name, stated)))
            for extra in sorted(set(map(canonicalize_name, requirement.extras)).difference(known)):
                message = f"{each.name} has no extra {extra!r}. Its extras are: {list_choices(known, extra)}."
                yield Finding.warning("unknown-extra", message)


def _shared_files(files: Mapping[str, tuple[str, Path]]) -> Iterator[Finding]:
    first: dict[str, tuple[str, int]] = {}
    clashes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name, (_, path) in files.items():
        with CheckedZip(path) as archive:
            for member in archive.infolist():
                place = import_check.installed_path(member.filename)
                owner, checksum = first.setdefault(place, (name, member.CRC))
                if checksum != member.CRC and place.endswith((".py", ".so", ".pyd")):
                    clashes[owner, name].append(place)
    for (one, other), places in clashes.items():
        message = f"{one} and {other} both install {list_choices(places)}, with different contents."
        yield Finding.warning("overwritten-files", f"{message} The one that is installed last wins; keep only one.")


def _install_and_import(
    context: BuildContext, setup: BuilderSetup, image: Image, wheels: Mapping[str, Path]
) -> dict[str, str]:
    context.runner.prepare(image)
    context.progress.say(f"Installing the set in the {image.kind} image, and importing its packages")
    mounts = [
        *setup.platform.job_mounts(context.runner, setup.image),
        *setup.platform.test_mounts(context.runner, image, _NoRequirements()),
        Mount(context.folders.with_files(wheels), WHEELS),
    ]
    output, statuses = OutputOfTest(WheelTest()), list[int]()

    def failure(status: int) -> BuildFailedError:
        statuses.append(status)
        message = f"The wheels could not be installed and imported in the {image.kind} image (exit code {status})."
        return BuildFailedError("test-failed", message, "See the log above.")

    job = Standby(context, image, setup.platform.test_command(image), mounts, early=False)
    try:
        job.go({"settings": "_command=\n"}, failure, output.read)
    except BuildFailedError:
        if statuses != [_FAILED_IMPORTS] or not any(
            each.startswith(import_check.FAILED) for each in output.imports.values()
        ):
            raise
    return output.imports


def _import_findings(
    package: PlannedPackage, wheel: import_check.Wheel, outcomes: Mapping[str, str]
) -> Iterator[Finding]:
    """A published wheel would fail in the same way without Wheelyard, as when it needs a library of the system."""
    failed = [name for name in wheel.modules if outcomes.get(name, "").startswith(import_check.FAILED)]
    if failed:
        is_ours = package.origin is Origin.BUILT and any(
            name in wheel.extensions or name in wheel.main for name in failed
        )
        reason = outcomes[failed[0]].removeprefix(import_check.FAILED).strip()
        message = f"{package} is installed, but {list_choices(failed)} cannot be imported: {reason}"
        yield (Finding.error if is_ours else Finding.warning)("import-failed", message)
