"""The routes that pip uses: index pages, and the files that they link to."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from packaging.utils import canonicalize_name
from sqlmodel import col

from wheelyard.core.channels import RELEASE, channel_from_path, index_path
from wheelyard.core.damage import DamagedError
from wheelyard.core.errors import InputError, NotFoundError
from wheelyard.core.targets import CPU
from wheelyard.service.access.principals import Principal
from wheelyard.service.access.rules import Reader
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.api.index import pages, passing_on
from wheelyard.service.api.index.files import file_response
from wheelyard.service.api.index.memo import FROM_UPSTREAM
from wheelyard.service.catalogue import catalogue
from wheelyard.service.catalogue.distributions import names_on_index
from wheelyard.service.context import Service
from wheelyard.service.database.tables import ListingRow, WheelRow
from wheelyard.service.maintenance.mending import replace_companion

router = APIRouter(include_in_schema=False, lifespan=passing_on.closing_connections)

_MEDIA_TYPES = {"": "application/octet-stream", ".metadata": "text/plain; charset=utf-8"}
_PAGE_COLUMNS = [
    getattr(WheelRow, name)
    for name in ("filename", "sha256", "metadata_sha256", "version", "requires_python", "yanked", "size", "created_at")
]
_METHODS = ["GET", "HEAD"]
_INDEXES = ("/simple", "/index/release/{variant}/simple", "/index/{kind}/{ref}/{variant}/simple")


class NotAcceptableError(InputError):
    http_status = 406


@dataclass(frozen=True)
class _Index:
    channel: str
    variant: str
    media_type: str


async def _index(request: Request) -> _Index:
    media_type = pages.negotiate(
        request.query_params.get("format", "").replace(" ", "+") or request.headers.get("accept")
    )
    if media_type is None:
        raise NotAcceptableError(
            "not-acceptable", "The index supports none of the requested formats.", f"Accept {pages.JSON} or text/html."
        )
    parts = request.path_params
    channel = channel_from_path(parts["kind"], parts["ref"]) if "kind" in parts else RELEASE
    return _Index(channel, parts.get("variant", CPU), media_type)


IndexDep = Annotated[_Index, Depends(_index)]


def list_distributions(request: Request, who: Reader, index: IndexDep, service: ServiceDep) -> Response:
    with service.db.reading() as session:
        names = names_on_index(session, who, index.channel, index.variant)
    return _page(request, pages.root_page(names, index.media_type), index.media_type)


async def list_files(request: Request, name: str, who: Reader, index: IndexDep, service: ServiceDep) -> Response:
    if (normal := canonicalize_name(name)) != name:
        return RedirectResponse(f"../{quote(normal, safe='')}/", 301)
    root = "/".join([".."] * (request.scope["route"].path.count("/") - 1))
    if own := await run_in_threadpool(_own_page, service, who, index, name, root):
        return _page(request, own, index.media_type)
    if passed := await passing_on.passed_page(request, service, name, root, index.media_type):
        response = _page(request, passed, index.media_type)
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


for _prefix in _INDEXES:
    router.add_api_route(f"{_prefix}/", list_distributions, methods=_METHODS)
    router.add_api_route(f"{_prefix}/{{name}}/", list_files, methods=_METHODS)


@router.api_route("/files/{sha256}/{filename}", methods=_METHODS)
def download(request: Request, sha256: str, filename: str, who: Reader, service: ServiceDep) -> Response:
    """Serve a wheel, or its `.metadata` (PEP 658), `.lock.json`, `.intoto.json` or `.cdx.json` companion file."""
    stem, _, companion = filename.rpartition(".whl")
    query = catalogue.readable_wheels(who).where(WheelRow.sha256 == sha256, WheelRow.filename == f"{stem}.whl")
    with service.db.reading() as session:
        present = col(WheelRow.removed_at).is_(None).desc()
        wheel = session.exec(query.order_by(present, col(WheelRow.rejected), col(WheelRow.id))).first()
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
    headers = {"ETag": f'"{intact.name}"', "Cache-Control": "private, max-age=31536000, immutable"}
    if _matches_etag(request, headers["ETag"]):
        return Response(status_code=304, headers=headers)
    headers["Content-Type"] = _MEDIA_TYPES.get(companion, "application/json")
    return file_response(request, service.artifacts, intact, headers, None if companion else filename)


@router.api_route("/files/upstream/{name}/{sha256}/{filename}", methods=_METHODS)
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


def _page(request: Request, text: str, media_type: str) -> Response:
    digest = hashlib.sha256((media_type + text).encode()).hexdigest()
    etag = f'"{digest[:32]}"'
    # Any max-age would hide a new build from pip and uv.
    headers = {"ETag": etag, "Cache-Control": "no-cache", "Vary": "Accept"}
    if _matches_etag(request, etag):
        return Response(status_code=304, headers=headers)
    return Response(text, media_type=media_type, headers=headers)


def _matches_etag(request: Request, etag: str) -> bool:
    known = {tag.strip().removeprefix("W/") for tag in request.headers.get("if-none-match", "").split(",")}
    return etag in known or "*" in known
