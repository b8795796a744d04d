"""Stores the recipe changes that a build suggests: its diagnosis's fix, and the packages that it added."""

import tomllib
from dataclasses import dataclass

from sqlmodel import Session

from wheelyard.core.downloads import Downloader
from wheelyard.core.errors import ConflictError, InputError
from wheelyard.core.progress import Progress
from wheelyard.core.records import Addition, Status
from wheelyard.recipes.additions import additions_missing_from, change_for_additions
from wheelyard.recipes.changes import apply_change, pin_downloads, render_change
from wheelyard.recipes.plans import make_plan
from wheelyard.recipes.reading import parse_recipe
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.builds.logs import append_lines
from wheelyard.service.builds.project_changes import change_project
from wheelyard.service.builds.requests import retry_build
from wheelyard.service.builds.views import find_build
from wheelyard.service.context import Service
from wheelyard.service.database.tables import WHEELHOUSES, BuildRow, ProjectRow
from wheelyard.service.projects.registration import ProjectChange


def apply_fix(service: Service, who: Principal, build_id: int, seen: str | None) -> None:
    """Apply the suggested change and retry. `seen` is the change that the admin approved, which must still match."""
    settings = service.settings

    def hash_of(url: str) -> str:
        who.require(Role.ADMIN, None)  # the URL comes from a build log, and could point into the server's network
        downloader = Downloader(settings.cache / "downloads", tries=2, ca_bundle=settings.ca_bundle)
        with downloader.client:
            return downloader.fetch(url, None, Progress(lambda _: None))

    with service.db.reading() as session:
        suggested = _suggested_change(_find_with_recipe(session, who, build_id), seen)
    change = pin_downloads(suggested, hash_of)
    with service.db.writing() as session:
        _suggested_change(build := session.get_one(BuildRow, build_id), suggested)
        _add_to_recipe(session, who, build, change)
        append_lines(session, build, [f"{who.name} added to the recipe:", *change.strip().split("\n")])
        retry_build(session, who, build_id)
    service.broker.wake()


@dataclass(frozen=True)
class FixOffer:
    hosts: list[str]
    changes_more: bool
    needs_service_admin: bool


def describe_fix(change: str) -> FixOffer:
    table = tomllib.loads(change)
    hosts = table.pop("download-hosts", [])
    needs_service_admin = bool(hosts) or any("downloads" in each for each in (table, table.get("gpu", {})))
    return FixOffer(hosts, bool(table), needs_service_admin)


def keep_additions(session: Session, who: Principal, build_id: int, seen: str | None) -> ProjectRow:
    """Put the build's added packages into the project's recipe, unless it has them. No build is queued."""
    build = _find_with_recipe(session, who, build_id)
    suggested = None if build.of_build else render_change(change_for_additions(_additions_of(build)))
    if suggested is None:
        raise ConflictError(
            "nothing-added", f"Build {build.id} added no package to its recipe.", "Edit the recipe by hand."
        )
    _require_unchanged(build, suggested, seen)
    if change := render_change(change_for_additions(unkept_additions(session, build))):
        _add_to_recipe(session, who, build, change)
    return session.get_one(ProjectRow, build.project_id)


def unkept_additions(session: Session, build: BuildRow) -> list[Addition]:
    """Return the build's added packages that the project's stored recipe lacks for this build's target and ref."""
    if not (added := _additions_of(build)):
        return []
    try:
        recipe = parse_recipe(session.get_one(ProjectRow, build.project_id).recipe or "")
        return additions_missing_from(make_plan(recipe, build.target, build.ref), added)
    except InputError:
        return added  # storing them reports the recipe's error


def _find_with_recipe(session: Session, who: Principal, build_id: int) -> BuildRow:
    build = find_build(session, who, build_id, Role.ADMIN)
    if session.get_one(ProjectRow, build.project_id).name == WHEELHOUSES:
        raise ConflictError(
            "part-of-wheelhouse",
            f"Build {build.id} is part of a wheelhouse, which has no recipe.",
            "Add the package as a project with that recipe, and build it. Wheelhouses then take its release.",
        )
    if build.from_fork:
        raise ConflictError(
            "from-fork",
            f"Build {build.id} ran a fork's code, which can make it suggest any change to the recipe.",
            "If the project needs that change, edit the recipe by hand.",
        )
    return build


def _additions_of(build: BuildRow) -> list[Addition]:
    return [] if build.status == Status.QUEUED else [Addition.model_validate(each) for each in build.added]


def _add_to_recipe(session: Session, who: Principal, build: BuildRow, change: str) -> None:
    project = session.get_one(ProjectRow, build.project_id)
    recipe = apply_change(project.recipe, change, build.target, build.ref)
    change_project(session, who, project.name, ProjectChange(recipe=recipe))


def _suggested_change(build: BuildRow, seen: str | None) -> str:
    fixable = build.status == Status.FAILED and build.of_build is None
    change: str | None = build.diagnosis.get("recipe") if fixable and build.diagnosis else None
    if change is None:
        raise ConflictError("no-fix", f"Build {build.id} has no suggested recipe change.", "Edit the recipe by hand.")
    _require_unchanged(build, change, seen)
    return change


def _require_unchanged(build: BuildRow, change: str, seen: str | None) -> None:
    if seen is not None and seen.strip() != change.strip():
        raise ConflictError(
            "fix-changed",
            f"Build {build.id} now suggests a different recipe change.",
            "Review the new change, then apply it.",
        )
