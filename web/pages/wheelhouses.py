"""The list of wheelhouses, and one wheelhouse's page."""

from collections import Counter
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from wheelyard.core.errors import ConflictError
from wheelyard.core.limits import MOST_DRAWN_EDGES, MOST_DRAWN_PACKAGES
from wheelyard.core.wheelhouses import PackageState
from wheelyard.service.access.rules import Monitor, Operator, Owner
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.audit.drafts import note
from wheelyard.service.wheelhouses import requests, views
from wheelyard.web.forms import FormDep
from wheelyard.web.package_graph import lay_out
from wheelyard.web.package_table import sections_of
from wheelyard.web.rendering import redirect, render

router = APIRouter(prefix="/wheelhouses")


@router.get("")
def list_wheelhouses(
    request: Request,
    wanted: Annotated[views.WheelhouseFilter, Query()],
    who: Monitor,
    service: ServiceDep,
    base_url: BaseUrl,
) -> Response:
    with service.db.reading() as session:
        rows, next_before = views.list_wheelhouses(session, who, wanted)
        wheelhouses = views.describe_wheelhouses(session, rows, base_url)
    return render(
        request,
        "wheelhouses.html",
        wheelhouses=wheelhouses,
        next_before=next_before,
        may_create=requests.may_create(who, service.settings),
        needed_role=service.settings.wheelhouse_role,
    )


@router.get("/{wheelhouse_id}")
def show_wheelhouse(
    request: Request, wheelhouse_id: int, who: Monitor, service: ServiceDep, base_url: BaseUrl
) -> Response:
    with service.db.reading() as session:
        wheelhouse = views.describe_wheelhouse(session, views.find_wheelhouse(session, who, wheelhouse_id), base_url)
    counts = Counter(package.state for package in wheelhouse.packages)
    return render(
        request,
        "wheelhouse.html",
        wheelhouse=wheelhouse,
        counts={state: counts[state] for state in PackageState if counts[state]},
        graph=lay_out(wheelhouse.packages),
        most_drawn=(MOST_DRAWN_PACKAGES, MOST_DRAWN_EDGES),
        sections=sections_of(wheelhouse.packages),
    )


@router.post("/{wheelhouse_id}/cancel")
def cancel_wheelhouse(request: Request, wheelhouse_id: int, who: Operator, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        requests.cancel_wheelhouse(session, service.settings, who, wheelhouse_id)
    return redirect(request, f"/wheelhouses/{wheelhouse_id}")


@router.post("/{wheelhouse_id}/retry")
def retry_wheelhouse(request: Request, wheelhouse_id: int, who: Operator, service: ServiceDep) -> Response:
    with suppress(ConflictError):  # after a double click, it has started already
        with service.db.writing() as session:
            wheelhouse_id = requests.repeat_wheelhouse(session, who, wheelhouse_id).id
        service.broker.wake()
    return redirect(request, f"/wheelhouses/{wheelhouse_id}")


@router.post("/{wheelhouse_id}/pin")
def pin_wheelhouse(request: Request, wheelhouse_id: int, who: Owner, form: FormDep, service: ServiceDep) -> Response:
    note(action="pin-wheelhouse" if form.text("pinned") else "unpin-wheelhouse")
    with service.db.writing() as session:
        requests.pin_wheelhouse(session, who, wheelhouse_id, bool(form.text("pinned")))
    return redirect(request, f"/wheelhouses/{wheelhouse_id}")


@router.post("/{wheelhouse_id}/delete")
def delete_wheelhouse(request: Request, wheelhouse_id: int, who: Owner, form: FormDep, service: ServiceDep) -> Response:
    if not form.text("confirmed"):
        return render(request, "delete_wheelhouse.html", wheelhouse_id=wheelhouse_id)
    with service.db.writing() as session:
        requests.delete_wheelhouse(session, who, wheelhouse_id)
    return redirect(request, "/wheelhouses")
