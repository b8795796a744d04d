"""The pages of wheels: search, a distribution's table, one wheel, and "Which wheel fits my machine?"."""

import uuid
from collections import defaultdict
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from packaging.version import Version

from wheelyard.core.errors import NotFoundError
from wheelyard.core.limits import LARGEST_ID
from wheelyard.core.targets import PYTHONS
from wheelyard.core.toolchains import CUDAS
from wheelyard.service.access.principals import Principal
from wheelyard.service.access.rules import Admin, Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.builds import views
from wheelyard.service.catalogue import catalogue, distributions, fit
from wheelyard.service.catalogue.catalogue import PublishedWheel, WheelFilter
from wheelyard.service.context import Service
from wheelyard.service.database.queries import NamePage
from wheelyard.web.forms import Form, FormDep, Refusal, catching_refusal
from wheelyard.web.paging import FIRST_PAGE
from wheelyard.web.rendering import pythons_or_sdist, redirect, render
from wheelyard.web.target_names import variant_name, variant_order
from wheelyard.wheels.machines import OTHER_SYSTEMS, SYSTEMS

router = APIRouter()

_PAGE_SIZE = 20
_TABLE_SIZE = 500
_FIRST_CHIPS = NamePage(limit=24)

Before = Annotated[int | None, Query(ge=1, le=LARGEST_ID)]


@router.get("/artifacts")
def search_wheels(
    request: Request,
    who: Reader,
    service: ServiceDep,
    base_url: BaseUrl,
    q: Annotated[str, Query(max_length=200)] = "",
    before: Before = None,
) -> Response:
    with service.db.reading() as session:
        wanted = WheelFilter(q, before=before, with_sdists=True)
        rows, next_before = catalogue.search_wheels(session, who, wanted, _PAGE_SIZE)
        # A reused wheel has a row for each build that returned it.
        distinct = {(row.sha256, row.channel, row.variant): row for row in rows}
        wheels = catalogue.describe_published(session, list(distinct.values()), base_url)
        names, more = distributions.list_distributions(session, who, _FIRST_CHIPS)
        if more and q:
            names, more = distributions.list_distributions(session, who, _FIRST_CHIPS.model_copy(update={"q": q}))
    return render(
        request, "artifacts.html", wheels=wheels, next_before=next_before, q=q, distributions=names, more=more
    )


@router.get("/artifacts/{name}")
def show_distribution(
    request: Request,
    name: str,
    who: Reader,
    service: ServiceDep,
    base_url: BaseUrl,
    channel: str = "",
    before: Before = None,
) -> Response:
    with service.db.reading() as session:
        channels, more = distributions.channels_of(session, who, name, channel)
        if not channels:
            raise NotFoundError("unknown-distribution", f"No index offers {name[:80]!r}.", "Search the artifacts.")
        channel = channel if channel in channels else channels[0]
        wanted = WheelFilter(distribution=name, channel=channel, listed_only=True, before=before, with_sdists=True)
        rows, next_before = catalogue.search_wheels(session, who, wanted, _TABLE_SIZE)
        wheels = catalogue.describe_published(session, rows, base_url)
    table: defaultdict[tuple[str, str], defaultdict[str, list[PublishedWheel]]] = defaultdict(lambda: defaultdict(list))
    wheels.sort(key=variant_order)
    for wheel in sorted(wheels, key=lambda wheel: Version(wheel.own_version), reverse=True):
        cells = table[wheel.own_version, variant_name(wheel)]
        cells[pythons_or_sdist(wheel.filename)].append(wheel)
    columns = sorted(
        {column for cells in table.values() for column in cells},
        key=lambda text: (text == "sdist", len(text.rstrip("+t")), text),
    )
    return render(
        request,
        "distribution.html",
        name=name,
        channels=channels,
        more=more,
        channel=channel,
        table=table,
        columns=columns,
        indexes={variant_name(wheel): wheel.index_url for wheel in wheels},
        next_before=next_before,
    )


@router.get("/wheels/{wheel_id}")
def show_wheel(request: Request, wheel_id: int, who: Reader, service: ServiceDep, base_url: BaseUrl) -> Response:
    with service.db.reading() as session:
        row = catalogue.find_wheel(session, who, wheel_id)
        [wheel] = catalogue.describe_published(session, [row], base_url)
        made_by = views.find_build(session, who, row.build_id)
        build = views.describe_build(session, made_by, base_url) if made_by.attempt == row.attempt else None
    return render(request, "wheel.html", wheel=wheel, build=build, project_id=made_by.project_id)


@router.post("/wheels/{wheel_id}/yank")
def yank_wheel(request: Request, wheel_id: int, who: Admin, form: FormDep, service: ServiceDep) -> Response:
    reason = "".join(filter(str.isprintable, form.text("reason"))).strip()[:500]
    with service.db.writing() as session:
        catalogue.set_yanked(session, who, wheel_id, reason)
    return redirect(request, f"/wheels/{wheel_id}")


@router.post("/wheels/{wheel_id}/unyank")
def unyank_wheel(request: Request, wheel_id: int, who: Admin, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        catalogue.set_yanked(session, who, wheel_id, None)
    return redirect(request, f"/wheels/{wheel_id}")


@router.get("/fit")
def ask_what_fits(request: Request, who: Reader, service: ServiceDep) -> Response:
    return _fit_page(request, who, service, Form(), Refusal(), None)


@router.post("/fit")
def say_what_fits(request: Request, who: Reader, form: FormDep, service: ServiceDep, base_url: BaseUrl) -> Response:
    answer = None
    with catching_refusal() as refusal, service.db.reading() as session:
        question = fit.FitQuestion(**{name: form.text(name) for name in fit.FitQuestion.model_fields})
        answer = fit.answer(session, who, question, base_url)
    return _fit_page(request, who, service, form, refusal, answer)


def _fit_page(
    request: Request, who: Principal, service: Service, form: Form, refusal: Refusal, answer: fit.Fit | None
) -> Response:
    with service.db.reading() as session:
        names, more = distributions.list_distributions(session, who, FIRST_PAGE)
    return render(
        request,
        "fit.html",
        status=refusal.status,
        error=refusal.error,
        form=form,
        answer=answer,
        distributions=names,
        more=more,
        pythons=PYTHONS,
        cudas=list(CUDAS),
        key=uuid.uuid4().hex,
        systems=[*SYSTEMS, *OTHER_SYSTEMS],
    )
