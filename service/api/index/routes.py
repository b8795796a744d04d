"""The routes that pip uses: index pages, and the files that they link to."""

from collections.abc import Mapping

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlmodel import col, select

from wheelyard.core.channels import RELEASE, channel_from_path, index_path
from wheelyard.core.damage import DamagedError
from wheelyard.core.errors import NotFoundError
from wheelyard.core.targets import CPU
from wheelyard.service.access.rules import Reader
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.api.index import pages, passing_on, wheelhouses
from wheelyard.service.api.index.memo import FROM_UPSTREAM
from wheelyard.service.api.index.own_pages import own_page
from wheelyard.service.api.index.responses import (
    METHODS,
    MediaType,
    page_response,
    spelling_redirect,
    stored_response,
)
from wheelyard.service.catalogue import catalogue
from wheelyard.service.catalogue.distributions import names_on_index
from wheelyard.service.database.tables import BuildRow, WheelRow
from wheelyard.service.maintenance.mending import replace_companion

router = APIRouter(include_in_schema=False, lifespan=passing_on.closing_connections)

_COMPANIONS = (".metadata", ".lock.json", ".intoto.json", ".cdx.json")
_WHEELHOUSE = "/index/wheelhouse/{wheelhouse_id}"
_INDEXES = ("/simple", "/index/release/{variant}/simple", "/index/{kind}/{ref}/{variant}/simple")


def path_to_top(page_path: str) -> str:
    return "/".join([".."] * (page_path.count("/") - 1))


def channel_and_variant(parts: Mapping[str, str]) -> tuple[str, str]:
    return channel_from_path(parts["kind"], parts["ref"]) if "kind" in parts else RELEASE, parts.get("variant", CPU)


def list_distributions(request: Request, who: Reader, media_type: MediaType, service: ServiceDep) -> Response:
    with service.db.reading() as session:
        names = names_on_index(session, who, *channel_and_variant(request.path_params))
    return page_response(request, pages.root_page(names, media_type), media_type)


async def list_files(request: Request, name: str, who: Reader, media_type: MediaType, service: ServiceDep) -> Response:
    """`shortcut.py` gives the same answers to some of these requests first."""
    channel, variant = channel_and_variant(request.path_params)
    if redirect := spelling_redirect(name):
        return redirect
    root = path_to_top(request.scope["route"].path)
    if own := await run_in_threadpool(own_page, service.db, who, channel, variant, name, root, media_type):
        return page_response(request, own, media_type)
    if passed := await passing_on.passed_page(request, service, name, root, media_type):
        response = page_response(request, passed, media_type)
        response.headers[FROM_UPSTREAM] = "true"
        return response
    raise NotFoundError(
        "unknown-distribution",
        f"The index {index_path(channel, variant)} has no wheel of {name[:80]!r}.",
        "Each branch has an index of its own: use the index_url of the build.",
    )


# These come first, or a wheelhouse's page of a package called `simple` would be taken for a branch's index.
router.add_api_route(f"{_WHEELHOUSE}/simple/", wheelhouses.list_packages, methods=METHODS)
router.add_api_route(f"{_WHEELHOUSE}/simple/{{name}}/", wheelhouses.list_wheels, methods=METHODS)
router.add_api_route(f"{_WHEELHOUSE}/files/{{sha256}}/{{filename}}", wheelhouses.download_wheel, methods=METHODS)
for _prefix in _INDEXES:
    router.add_api_route(f"{_prefix}/", list_distributions, methods=METHODS)
    router.add_api_route(f"{_prefix}/{{name}}/", list_files, methods=METHODS)


@router.api_route("/files/{sha256}/{filename}", methods=METHODS)
def download(request: Request, sha256: str, filename: str, who: Reader, service: ServiceDep) -> Response:
    """Serve a wheel or an sdist, or one of its companion files, such as `.metadata` (PEP 658)."""
    companion = next((suffix for suffix in _COMPANIONS if filename.endswith(suffix)), "")
    name = filename.removesuffix(companion)
    query = catalogue.readable_wheels(who).where(WheelRow.sha256 == sha256, WheelRow.filename == name)
    with service.db.reading() as session:
        present = col(WheelRow.removed_at).is_(None).desc()
        # A fork that made the same bytes first must not supply another build's lock.
        of_fork = select(BuildRow.from_fork).where(BuildRow.id == WheelRow.build_id).scalar_subquery()
        wheel = session.exec(query.order_by(present, of_fork, col(WheelRow.rejected), col(WheelRow.id))).first()
    if wheel and wheel.removed_at:
        raise NotFoundError(
            "file-expired",
            f"Retention removed {wheel.filename} on {wheel.removed_at:%Y-%m-%d}.",
            "Build it again, and pin the build to keep it.",
        )
    if wheel is None or (stored := wheel.companions.get(companion)) is None:
        raise NotFoundError(
            "unknown-file", f"There is no file {filename[:200]!r} here.", "The Artifacts page lists the files."
        )
    if (intact := service.artifacts.intact(stored, filename)) is None:
        service.artifacts.note_missing(stored, filename)
        if (intact := replace_companion(service, wheel, companion)) is None:
            raise DamagedError(
                f"The stored file {filename} is damaged or missing, so it is not served.",
                f"Ask for build {wheel.build_id} again. If that gives other bytes, restore the file from a backup.",
            )
    return stored_response(request, service.artifacts, intact, filename, companion)


@router.api_route("/files/upstream/{name}/{sha256}/{filename}", methods=METHODS)
async def download_from_upstream(
    request: Request, name: str, sha256: str, filename: str, _: Reader, service: ServiceDep
) -> Response:
    if response := await passing_on.passed_file(request, service, name, sha256, filename):
        return response
    raise NotFoundError(
        "unknown-file",
        f"This index passes on no file {filename[:200]!r}.",
        "Resolve your requirements again: the upstream index may have removed it, or a project here may own its name.",
    )
