"""The part of the lock step that gives a build its sdist, from which its wheels are then built.

A backend may write other bytes for another Python or platform. So the first build of a source to make an sdist leaves
a record of it, and every other build takes that file, together with the lock that made it.
"""

from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from wheelyard.core.damage import require_no_damage
from wheelyard.core.errors import InputError
from wheelyard.core.files import digest_of
from wheelyard.core.seals import seal
from wheelyard.recipes.plans import Plan
from wheelyard.storage.kept_records import KeptFiles, read_value, record_key
from wheelyard.wheels.artifacts import Artifact
from wheelyard.wheels.sdists import read_sdist
from wheelyard.workers.builder.sdists import make_sdist
from wheelyard.workers.diagnosis.forgotten_files import paths_in
from wheelyard.workers.lock.model import ArchiveSource, Lock, Sdist, plan_identity
from wheelyard.workers.lock.revisions import CURRENT_REVISION
from wheelyard.workers.preflight.sdist_checks import unchanged_sdist
from wheelyard.workers.runtime.failure import Omissions
from wheelyard.workers.sources.project_files import read_build_system
from wheelyard.workers.steps.preflight import CheckedSource
from wheelyard.workers.steps.request import BuildRun
from wheelyard.workers.steps.retries import retry_network_errors

_SUFFIXES = {b"\x1f\x8b": ".tar.gz", b"PK": ".zip"}
# The keys that change the source's files. Builds that differ in these cannot share an sdist.
_CHANGING_THE_TREE = ("package-dir", "patches", "downloads")


class _Record(KeptFiles, frozen=True):
    """Its one file is the sdist. Retention removes the two together."""

    made_by: Lock


_RECORD = TypeAdapter(_Record)


def with_sdist(run: BuildRun, source: CheckedSource) -> CheckedSource:
    """Return the source with its sdist, whose files have replaced those of its tree."""
    context, planned = run.context, source.preflight.planned
    context.failure.omissions = None
    if (given := unchanged_sdist(planned)) is not None:
        run.recorder.say("The source is an sdist, so it is published as it is")
        return replace(source, sdist=Sdist(file=_keep_given(run, given), made_by=None))
    record = _recorded(run, source)
    if record:
        run.recorder.say(f"Taking the sdist that was made on Python {record.made_by.python}, {record.made_by.platform}")
    record = record or _make_and_record(run, source)
    [file], store = record.wheels, context.resources.artifacts
    context.sources.copied |= {sha256 for sha256 in record.inputs if sha256 in store}
    run.recorder.say(f"The wheels are built from {file.filename} ({file.sha256[:12]})")

    in_source = paths_in(source.fetched.tree.path)
    planned = replace(planned, sdist=store.path(file.sha256))
    source = replace(source, preflight=replace(source.preflight, planned=planned))
    source.reset_tree(context)
    tree, plan = source.fetched.tree.path, planned.plan
    context.failure.omissions = Omissions(in_source - paths_in(tree), plan.package_dir, source.preflight.system.backend)
    preflight = replace(source.preflight, system=read_build_system(tree, plan))
    return replace(source, preflight=preflight, sdist=Sdist(file=file, made_by=record.made_by))


def _keep_given(run: BuildRun, source: ArchiveSource) -> Artifact:
    path = run.context.sources.stored_file(source.sha256)
    with path.open("rb") as file:
        suffix = _SUFFIXES.get(file.read(2))
    if suffix is None:
        message = "The source is neither a .tar.gz nor a .zip file, so no index would take it as an sdist."
        raise InputError("cannot-make-sdist", message, "Build it without an sdist.")
    metadata = read_sdist(path)
    return _stored(run, path, f"{metadata.name.replace('-', '_')}-{metadata.version}{suffix}")


def _recorded(run: BuildRun, source: CheckedSource) -> _Record | None:
    store = run.context.resources.artifacts
    record = read_value(store.storage, _key(run, source), _RECORD, renew=True)
    return record if record and store.intact(record.wheels[0].sha256, record.wheels[0].filename) else None


def _make_and_record(run: BuildRun, source: CheckedSource) -> _Record:
    """Return the record of the build that was first, which may not be this one."""
    context, checked, storage = run.context, source.preflight, run.context.resources.artifacts.storage
    planned = checked.supplier.with_dependencies(checked.planned)
    pins = retry_network_errors(context, lambda _: checked.supplier.for_sdist(planned, checked.system))
    context.failure.lock = lock = source.lock_with(pins, planned.dependencies)
    environment = checked.supplier.environment(pins)
    run.recorder.say(f"Making the sdist with {checked.system.backend}")
    made = retry_network_errors(
        context, lambda _: make_sdist(context, checked.builder, planned, environment, is_release=lock.release)
    )
    require_no_damage()
    lock = lock.with_downloads(made.downloads)
    inputs = sorted(context.sources.copied | lock.downloaded_hashes)
    own = _Record(wheels=(_stored(run, made.path, made.path.name),), inputs=tuple(inputs), made_by=lock)
    key = _key(run, source)
    lost_its_file = storage.entry(key) is not None and _recorded(run, source) is None
    storage.write(key, seal(_RECORD, own), only_new=not lost_its_file)
    return _recorded(run, source) or own


def _stored(run: BuildRun, path: Path, filename: str) -> Artifact:
    blob = run.context.resources.artifacts.add(path, keep_copy=True)
    return Artifact(filename=filename, sha256=blob.sha256, size=blob.size)


def _key(run: BuildRun, source: CheckedSource) -> str:
    """The same for every Python, platform and variant. A request for a fresh build shares only with its own builds."""
    request, recipe = run.request, run.request.recipe
    inputs = [
        *("sdist", CURRENT_REVISION, request.project, source.fetched.is_release),
        source.preflight.planned.source.model_dump(mode="json"),
        recipe and recipe.model_dump(mode="json"),
        _changes_to_tree(source.plan),
        request.asked_at if request.refresh or not request.reuse else None,
    ]
    return record_key(digest_of(inputs))


def _changes_to_tree(plan: Plan) -> list[object]:
    return [plan_identity(plan).get(key) for key in _CHANGING_THE_TREE]
