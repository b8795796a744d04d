"""The form that queues builds."""

import re
import uuid
from typing import Any

from fastapi import APIRouter, Request, Response
from sqlmodel import Session
from starlette.datastructures import FormData

from wheelyard.core.errors import InputError, WheelyardError
from wheelyard.core.grids import ALL_OPEN, Axes
from wheelyard.core.records import BuildList
from wheelyard.core.remotes import Transport
from wheelyard.core.targets import PYTHONS
from wheelyard.core.toolchains import CUDAS
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.access.project_lookup import find_requested_project
from wheelyard.service.access.rules import Builder
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.api.idempotency import Once
from wheelyard.service.builds import requests, views
from wheelyard.service.context import Service
from wheelyard.service.projects.registration import project_names
from wheelyard.web.forms import Form, FormDep, catching_refusal
from wheelyard.web.paging import FIRST_PAGE
from wheelyard.web.rendering import redirect, render

router = APIRouter()

# People also put a semicolon or only a space after a version.
_BETWEEN_FRAMEWORKS = re.compile(r";|(?<=[0-9*])\s(?=\s{0,20}\w)")


@router.get("/builds/new")
def show_form(request: Request, who: Builder, service: ServiceDep, project: str = "") -> Response:
    """An address that names `python` fills the form in, with all of the fields that it names."""
    preset = Form(FormData([*request.query_params.multi_items()])) if "python" in request.query_params else None
    return _form_page(request, who, service, project, preset)


@router.post("/builds")
def queue_builds(request: Request, who: Builder, form: FormDep, service: ServiceDep, base_url: BaseUrl) -> Response:
    with catching_refusal() as refusal:
        wanted = requests.BuildRequest(
            project=form.text("project"),
            ref=form.text("commit").strip() or form.text("ref"),
            verify=bool(form.text("verify")) or None,
            refresh=bool(form.text("refresh")),
            sdist=bool(form.text("sdist")),
            dry_run=bool(form.text("dry_run")),
            **({} if form.text("usual") else _chosen_axes(form)),
        )

        def queue(session: Session) -> BuildList:
            project = find_requested_project(session, who, wanted.project, Role.BUILD)
            defaults = Axes.parse(gpu=project.gpu, platform=project.platforms) if form.text("usual") else ALL_OPEN
            rows = requests.queue_builds(session, who, wanted, defaults)
            return BuildList(builds=views.describe_builds(session, rows, base_url))

        # The form carries an idempotency key, so that a double click queues only once.
        key = form.text("key") and f"{form.text('key')} {wanted!r}"
        builds = Once(service.db, key or None, "form").run(who.name, wanted, BuildList, queue).builds
        service.broker.wake(len(builds))
        page = "matrices" if builds[0].matrix or form.text("usual") else "builds"
        return redirect(request, f"/{page}/{builds[0].id}")
    return _form_page(request, who, service, form.text("project"), form, refusal.error)


def _chosen_axes(form: Form) -> dict[str, Any]:
    """CUDA versions and frameworks that are left blank come from the recipe."""
    cudas, frameworks = form.all("cuda"), form.text("against").strip()
    return {
        "python": form.all("python"),
        "gpu": [choice == "on" for choice in form.all("gpu")] + [True] * bool(cudas),
        "cuda": cudas or None,
        "against": [] if frameworks.lower() == "none" else _BETWEEN_FRAMEWORKS.sub(",", frameworks) or None,
        "platform": form.all("platform") if form.text("platforms_shown") else None,
    }


def _form_page(
    request: Request,
    who: Principal,
    service: Service,
    name: str,
    form: Form | None = None,
    error: InputError | None = None,
) -> Response:
    with service.db.reading() as session:
        projects, more_projects = project_names(session, who, FIRST_PAGE, Role.BUILD)
        project = None
        with catching_refusal() as unknown:
            if projects:
                project = find_requested_project(session, who, name.strip() or projects[0], Role.BUILD)
    refs = refs_error = None
    try:
        if project:
            refs = Transport.of_project(service.settings, project.source, project.credential).list_refs(project.source)
    except WheelyardError as unreadable:
        refs_error = unreadable
    return render(
        request,
        "queue.html",
        status=error.http_status if error else 200,
        error=error or unknown.error,
        name=name,
        projects=projects,
        more_projects=more_projects,
        project=project,
        refs=refs,
        refs_error=refs_error,
        pythons=PYTHONS,
        cudas=list(CUDAS),
        form=form,
        key=uuid.uuid4().hex,
    )
