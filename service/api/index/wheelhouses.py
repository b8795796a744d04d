"""A wheelhouse's index, which offers exactly its wheels and passes on no other name."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request, Response
from packaging.utils import parse_wheel_filename
from sqlmodel import col, select

from wheelyard.core.channels import file_path
from wheelyard.core.errors import NotFoundError
from wheelyard.service.access.principals import Principal
from wheelyard.service.access.rules import Monitor
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.api.index import pages
from wheelyard.service.api.index.responses import MediaType, page_response, spelling_redirect, stored_response
from wheelyard.service.context import Service
from wheelyard.service.database.tables import PackageRow
from wheelyard.service.wheelhouses.results import companions_of, lost_file, require_succeeded
from wheelyard.service.wheelhouses.views import find_wheelhouse


def list_packages(
    request: Request, wheelhouse_id: int, who: Monitor, media_type: MediaType, service: ServiceDep
) -> Response:
    names = sorted(row.name for row in _offered(service, who, wheelhouse_id))
    return page_response(request, pages.root_page(names, media_type), media_type)


def list_wheels(
    request: Request, wheelhouse_id: int, name: str, who: Monitor, media_type: MediaType, service: ServiceDep
) -> Response:
    if redirect := spelling_redirect(name):
        return redirect
    if not (files := list(map(_file_of, _offered(service, who, wheelhouse_id, PackageRow.name == name)))):
        message = f"Wheelhouse {wheelhouse_id} has no wheel of {name[:80]!r}."
        raise NotFoundError("unknown-distribution", message, "Add it to the requirements of a new wheelhouse.")
    versions = [str(parse_wheel_filename(file["filename"])[1]) for file in files]
    return page_response(request, pages.page_of_files(name, files, versions, media_type), media_type)


def download_wheel(
    request: Request, wheelhouse_id: int, sha256: str, filename: str, who: Monitor, service: ServiceDep
) -> Response:
    """Serve a wheel, or its `.metadata` or `.lock.json`. A wheelhouse that failed still serves those that it has."""
    stem, _, companion = filename.rpartition(".whl")
    with service.db.reading() as session:
        own = PackageRow.wheelhouse_id == find_wheelhouse(session, who, wheelhouse_id).id
        row = session.exec(select(PackageRow).where(own, PackageRow.sha256 == sha256)).first()
    stored = companions_of(row).get(companion) if row and row.facts["wheel"]["filename"] == f"{stem}.whl" else None
    if stored is None:
        message = f"Wheelhouse {wheelhouse_id} has no file {filename[:200]!r}."
        raise NotFoundError("unknown-file", message, "Its report lists its wheels.")
    if (intact := service.artifacts.intact(stored, filename)) is None:
        raise lost_file(service.artifacts, stored, filename)
    return stored_response(request, service.artifacts, intact, filename, companion)


def _offered(service: Service, who: Principal, wheelhouse_id: int, *conditions: bool) -> Sequence[PackageRow]:
    with service.db.reading() as session:
        require_succeeded(find_wheelhouse(session, who, wheelhouse_id))
        query = select(PackageRow).where(PackageRow.wheelhouse_id == wheelhouse_id, *conditions)
        return session.exec(query.where(col(PackageRow.metadata_sha256).is_not(None))).all()


def _file_of(row: PackageRow) -> dict[str, Any]:
    wheel = row.facts["wheel"]
    return {
        "filename": wheel["filename"],
        "url": "../.." + file_path(wheel["sha256"], wheel["filename"]),
        "hashes": {"sha256": wheel["sha256"]},
        "requires-python": row.requires_python,
        "core-metadata": {"sha256": row.metadata_sha256},
        "yanked": False,
        "size": wheel["size"],
    }
