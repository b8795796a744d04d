"""One build's page, and the parts of it that its script fetches."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from sqlmodel import Session

from wheelyard.core.limits import LARGEST_ID
from wheelyard.core.records import Status, Task
from wheelyard.recipes.additions import change_for_additions
from wheelyard.recipes.changes import render_change
from wheelyard.service.access.principals import Role
from wheelyard.service.access.rules import Admin, Builder, Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.audit.drafts import note
from wheelyard.service.builds import requests, views
from wheelyard.service.builds.downloads import notable_downloads
from wheelyard.service.builds.fixing import apply_fix, describe_fix, keep_additions, unkept_additions
from wheelyard.service.builds.uploading import offered_upload_host
from wheelyard.service.catalogue import comparison
from wheelyard.service.database.tables import BuildRow
from wheelyard.service.outbox import calls
from wheelyard.web import log_view
from wheelyard.web.forms import FormDep
from wheelyard.web.rendering import fragment, redirect, render
from wheelyard.web.time_chart import bars_of

router = APIRouter(prefix="/builds/{build_id}")

_CLOSED_WINDOW = 100
_DOWNLOADS_SHOWN = 25

Line = Annotated[int, Query(ge=0, le=LARGEST_ID)]


def _summary_of(session: Session, row: BuildRow, base_url: str) -> dict[str, Any]:
    """Return the variables of `parts/build_summary.html`."""
    build = views.describe_build(session, row, base_url).model_copy(update={"timings": views.timings_of(row)})
    return {
        "build": build,
        "bars": bars_of(build),
        "project_id": row.project_id,
        "upload_host": offered_upload_host(session, row),
        "added_recipe": render_change(change_for_additions(build.added)),
        "unkept": unkept_additions(session, row),
        "downloads": notable_downloads(session, row, _DOWNLOADS_SHOWN),
        "fix": describe_fix(build.diagnosis.recipe) if build.diagnosis and build.diagnosis.recipe else None,
    }


@router.get("")
def show_build(
    request: Request,
    build_id: int,
    who: Reader,
    service: ServiceDep,
    base_url: BaseUrl,
    line: Line = 0,
    q: Annotated[str, Query(max_length=200)] = "",
    after: Line = 0,
) -> Response:
    with service.db.reading() as session:
        row = views.find_build(session, who, build_id)
        summary, folds = _summary_of(session, row, base_url), log_view.folds_of(session, row)
    windows = {}
    for fold in folds:
        around = line if fold.first <= line <= fold.last else None
        size = log_view.WINDOW if around or fold.open else _CLOSED_WINDOW if fold.current else 0
        windows[fold.id] = log_view.window(service.db, build_id, fold.first, fold.last, around, size)
    return render(
        request,
        "build.html",
        **summary,
        folds=folds,
        windows=windows,
        line=line,
        q=q,
        matches=log_view.search(service.db, row, q, after) if q else [],
        most_matches=log_view.MOST_MATCHES,
    )


@router.get("/state")
def read_state(request: Request, build_id: int, who: Reader, service: ServiceDep, base_url: BaseUrl) -> Response:
    with service.db.reading() as session:
        row = views.find_build(session, who, build_id)
        summary, folds = _summary_of(session, row, base_url), log_view.folds_of(session, row)
    build = summary["build"]
    state = {
        "ended": build.status.ended,
        "settled": build.status.ended and all(task.status.ended for task in build.follow_ups),
        "summary": fragment(request, "parts/build_summary.html", **summary),
        "folds": fragment(request, "parts/folds.html", build=build, folds=folds, windows={}, line=0),
    }
    return JSONResponse(state, headers={"Cache-Control": "no-store"})


@router.get("/lines")
def read_lines(
    request: Request,
    build_id: int,
    first: Line,
    last: Line,
    who: Reader,
    service: ServiceDep,
    around: Line = 0,
    size: Annotated[int, Query(ge=0, le=log_view.WINDOW)] = log_view.WINDOW,
) -> Response:
    with service.db.reading() as session:
        row = views.find_build(session, who, build_id)
    window = log_view.window(service.db, build_id, max(first, 1), min(last, row.log_lines), around or None, size)
    return render(request, "parts/lines.html", window=window, line=0)


@router.post("/cancel")
def cancel_build(request: Request, build_id: int, who: Builder, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        requests.cancel_build(session, service.settings, who, build_id)
    return redirect(request, f"/builds/{build_id}")


@router.post("/retry")
def retry_build(request: Request, build_id: int, who: Builder, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        requests.retry_build(session, who, build_id)
    service.broker.wake()
    return redirect(request, f"/builds/{build_id}")


@router.post("/retry-calls")
def retry_calls(request: Request, build_id: int, who: Builder, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        calls.retry_calls(session, views.find_build(session, who, build_id, Role.BUILD))
    return redirect(request, f"/builds/{build_id}#calls")


@router.post("/fix")
def fix_build(request: Request, build_id: int, who: Admin, form: FormDep, service: ServiceDep) -> Response:
    apply_fix(service, who, build_id, form.text("recipe"))
    return redirect(request, f"/builds/{build_id}")


@router.post("/refresh")
def take_new_content(request: Request, build_id: int, who: Builder, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        queued = requests.queue_with_new_content(session, who, build_id).id
    service.broker.wake()
    return redirect(request, f"/builds/{queued}")


@router.post("/keep-added")
def keep_added(request: Request, build_id: int, who: Admin, form: FormDep, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        keep_additions(session, who, build_id, form.text("recipe"))
    return redirect(request, f"/builds/{build_id}")


@router.post("/follow-up")
def ask_for_follow_up(request: Request, build_id: int, who: Builder, form: FormDep, service: ServiceDep) -> Response:
    task = Task.BUNDLE if form.text("task") == Task.BUNDLE else Task.VERIFY
    note(action=f"{task}-build")
    with service.db.writing() as session:
        requests.ask_for_follow_up(session, who, build_id, task)
    service.broker.wake()
    return redirect(request, f"/builds/{build_id}")


@router.get("/compare")
def compare_builds(
    request: Request, build_id: int, who: Reader, service: ServiceDep, base_url: BaseUrl, other: Line = 0
) -> Response:
    with service.db.reading() as session:
        build = views.describe_build(session, views.find_build(session, who, build_id), base_url)
        rows, _ = views.list_builds(session, who, views.BuildFilter(project=build.project, status=Status.SUCCEEDED))
    others = [row for row in rows if row.id != build_id]
    compared = comparison.compare_builds(service, who, other, build_id) if other else None
    return render(request, "compare.html", build=build, others=others, comparison=compared)


@router.post("/pin")
def pin_build(request: Request, build_id: int, who: Admin, form: FormDep, service: ServiceDep) -> Response:
    note(action="pin-build" if form.text("pinned") else "unpin-build")
    with service.db.writing() as session:
        requests.pin_build(session, who, build_id, bool(form.text("pinned")))
    return redirect(request, f"/builds/{build_id}")
