"""The routes that pip uses: index pages, and the files that they link to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlmodel import col, select

from wheelyard.core.channels import RELEASE, channel_from_path, index_path
from wheelyard.core.damage import DamagedError
from wheelyard.core.errors import NotFoundError
from wheelyard.core.targets import CPU
from wheelyard.service.access.principals import Principal
from wheelyard.service.access.rules import Reader
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.api.index import pages, passing_on, wheelhouses
from wheelyard.service.api.index.memo import FROM_UPSTREAM
from wheelyard.service.api.index.responses import METHODS, MediaType, page_response, spelling_redirect, stored_response
from wheelyard.service.catalogue import catalogue
from wheelyard.service.catalogue.distributions import names_on_index
from wheelyard.service.context import Service
from wheelyard.service.database.tables import BuildRow, ListingRow, WheelRow
from wheelyard.service.maintenance.mending import replace_companion

router = APIRouter(include_in_schema=False, lifespan=passing_on.closing_connections)

_PAGE_COLUMNS = [
    getattr(WheelRow, name)
    for name in ("filename", "sha256", "metadata_sha256", "version", "requires_python", "yanked", "size", "created_at")
]
_COMPANIONS = (".metadata", ".lock.json", ".intoto.json", ".cdx.json")
_WHEELHOUSE = "/index/wheelhouse/{wheelhouse_id}"
_INDEXES = ("/simple", "/index/release/{variant}/simple", "/index/{kind}/{ref}/{variant}/simple")


@dataclass(frozen=True)
class _Index:
    channel: str
    variant: str
    media_type: str


async def _index(request: Request, media_type: MediaType) -> _Index:
    parts = request.path_params
    channel = channel_from_path(parts["kind"], parts["ref"]) if "kind" in parts else RELEASE
    return _Index(channel, parts.get("variant", CPU), media_type)


IndexDep = Annotated[_Index, Depends(_index)]


def list_distributions(request: Request, who: Reader, index: IndexDep, service: ServiceDep) -> Response:
    with service.db.reading() as session:
        names = names_on_index(session, who, index.channel, index.variant)
    return page_response(request, pages.root_page(names, index.media_type), index.media_type)


async def list_files(request: Request, name: str, who: Reader, index: IndexDep, service: ServiceDep) -> Response:
    if redirect := spelling_redirect(name):
        return redirect
    root = "/".join([".."] * (request.scope["route"].path.count("/") - 1))
    if own := await run_in_threadpool(_own_page, service, who, index, name, root):
        return page_response(request, own, index.media_type)
    if passed := await passing_on.passed_page(request, service, name, root, index.media_type):
        response = page_response(request, passed, index.media_type)
        response.headers[FROM_UPSTREAM] = "true"
        return response
    raise NotFoundError(
        "unknown-distribution",
        f"The index {index_path(index.channel, index.variant)} has no wheel of {name[:80]!r}.",
        "Each branch has an index of its own: use the index_url of the build.",
    )


def _own_page(service: Service, who: Principal, index: _Index, name: str, root: str) -> str | None:
    query = catalogue.readable_wheels(who).join(ListingRow).order_by(col(WheelRow.id))
    query = query.where(
        ListingRow.channel == index.channel, ListingRow.variant == index.variant, ListingRow.distribution == name
    )
    with service.db.reading() as session:
        # Loading whole rows would take most of the request's time.
        wheels: Sequence[Any] = session.connection().execute(query.with_only_columns(*_PAGE_COLUMNS)).all()
    return pages.project_page(name, wheels, root, index.media_type) if wheels else None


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
