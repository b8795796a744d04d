"""Projects: the list, the form that adds one, and each one's settings."""

import re
from collections.abc import Callable
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from wheelyard.core.errors import InputError
from wheelyard.core.targets import PYTHONS
from wheelyard.recipes.reading import RecipeError
from wheelyard.recipes.ready import ready_recipes
from wheelyard.service.access.principals import Principal
from wheelyard.service.access.project_lookup import find_project
from wheelyard.service.access.rules import Admin, Owner, Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.builds import project_changes, views
from wheelyard.service.context import Service
from wheelyard.service.database.queries import NamePage
from wheelyard.service.forges.repositories import Forge
from wheelyard.service.projects import registration
from wheelyard.service.releases.views import ReleaseFilter, list_releases
from wheelyard.service.triggers.schedule_views import describe_schedule
from wheelyard.web.forms import Form, FormDep, Refusal, catching_refusal
from wheelyard.web.paging import FIRST_PAGE, PageDep
from wheelyard.web.rendering import redirect, render

router = APIRouter(prefix="/projects")

_RELEASES_SHOWN = 5

Section = Literal[
    "recipe", "builds", "schedule", "releases", "upload", "verifying", "memory", "source", "webhook", "pulls", "notify"
]


@router.get("")
def list_projects(request: Request, page: PageDep, who: Reader, service: ServiceDep) -> Response:
    return _list_page(request, who, service, page, Form(), Refusal())


@router.post("")
def add_project(request: Request, who: Owner, form: FormDep, service: ServiceDep) -> Response:
    with catching_refusal() as refusal:
        source = form.text("source").strip()
        new = registration.NewProject(
            name=form.text("name").strip() or _name_from(source), source=source, recipe=form.text("recipe")
        )
        with service.db.writing() as session:
            registration.add_project(session, new)
        return redirect(request, f"/projects/{new.name}")
    return _list_page(request, who, service, FIRST_PAGE, form, refusal)


@router.get("/{name}")
def show_project(request: Request, name: str, who: Reader, service: ServiceDep, base_url: BaseUrl) -> Response:
    return _project_page(request, who, service, base_url, name, None, Form(), Refusal())


@router.post("/{name}/{section}")
def change_project(
    request: Request, name: str, section: Section, who: Admin, form: FormDep, service: ServiceDep, base_url: BaseUrl
) -> Response:
    with catching_refusal() as refusal:
        change = registration.ProjectChange.model_validate(_CHANGES[section](form))
        with service.db.writing() as session:
            project_changes.change_project(session, who, name, change)
        return redirect(request, f"/projects/{name}?saved={section}#{section}")
    return _project_page(request, who, service, base_url, name, section, form, refusal)


def _source_change(form: Form) -> dict[str, Any]:
    """Read the source form. Stored secrets are never shown, so an empty field keeps the stored value."""
    change: dict[str, Any] = {"source": form.text("source")}
    if form.text("forget"):
        return change | {"credential": None}
    given = {name: value for name in ("token", "username", "ssh_key") if (value := form.text(name).strip())}
    return change | ({"credential": given} if given.keys() - {"username"} else {})


def _secrets_change(form: Form, *names: str) -> dict[str, Any]:
    if form.text("forget"):
        return dict.fromkeys(names)
    return {name: value for name in names if (value := form.text(name).strip())}


def _upload_change(form: Form) -> dict[str, Any]:
    if form.text("forget"):
        return {"upload_url": None}
    texts = {name: form.text(name).strip() or None for name in ("upload_url", "upload_username", "upload_index_url")}
    is_as_shown = {name: form.text(f"earlier_{name}") == texts[name] for name in ("upload_url", "upload_index_url")}
    if is_as_shown["upload_index_url"] and not is_as_shown["upload_url"]:
        texts["upload_index_url"] = None  # the earlier index's files would be taken for the new one's
    choices = {"upload_variants": form.words("upload_variants"), "auto_upload": bool(form.text("auto_upload"))}
    return texts | choices | _secrets_change(form, "upload_token")


_CHANGES: dict[Section, Callable[[Form], dict[str, Any]]] = {
    "recipe": lambda form: {"recipe": form.text("recipe")},
    "builds": lambda form: {
        "pythons": form.all("python"),
        "gpu": [choice == "on" for choice in form.all("gpu")],
        **({"platforms": form.all("platform")} if form.text("platforms_shown") else {}),
        "push_branches": form.words("push_branches"),
        "push_tags": form.words("push_tags"),
        "release_pattern": form.text("release_pattern").strip(),
        "sdist": bool(form.text("sdist")),
        "public_badge": bool(form.text("public_badge")),
    },
    "schedule": lambda form: {"schedule": None if form.text("forget") else form.text("schedule")},
    "memory": lambda _: {"learned_memory": None},
    "verifying": lambda form: {
        "verify": form.text("verify"),
        "require_reproducible": bool(form.text("require_reproducible")),
    },
    "releases": lambda form: {"releases": form.text("releases")},
    "upload": _upload_change,
    "source": _source_change,
    "webhook": lambda form: _secrets_change(form, "webhook_secret"),
    "pulls": lambda form: {"pull_requests": bool(form.text("pull_requests"))} | _secrets_change(form, "forge_token"),
    "notify": lambda form: _secrets_change(form, "notify_url", "notify_secret"),
}


def _name_from(source: str) -> str:
    last = re.split(r"[/:]", source.partition("==")[0].rstrip("/").removesuffix("/.git"))[-1]
    return last.removesuffix(".git").removesuffix(".tar.gz").strip()


def _list_page(
    request: Request, who: Principal, service: Service, page: NamePage, form: Form, refusal: Refusal
) -> Response:
    with service.db.reading() as session:
        projects, next_after = registration.list_projects(session, who, page)
        newest = views.newest_builds(session, [project.id for project in projects])
    return render(
        request,
        "projects.html",
        status=refusal.status,
        error=refusal.error,
        form=form,
        entries=[(registration.describe_project(project), newest.get(project.id)) for project in projects],
        next_after=next_after,
        recipes=ready_recipes(),
    )


def _project_page(
    request: Request,
    who: Principal,
    service: Service,
    base_url: str,
    name: str,
    refused_section: Section | None,
    form: Form,
    refusal: Refusal,
) -> Response:
    with service.db.reading() as session:
        row = find_project(session, who, name)
        schedule = describe_schedule(session, row, base_url)
        releases = list_releases(session, who, ReleaseFilter(project=name, limit=_RELEASES_SHOWN)).releases
    error: InputError | None = refusal.error
    return render(
        request,
        "project.html",
        status=refusal.status,
        project=registration.describe_project(row),
        project_id=row.id,
        schedule=schedule,
        releases=releases,
        refused=refused_section,
        error=error,
        faults=error.faults if isinstance(error, RecipeError) else [],
        form=form,
        pythons=PYTHONS,
        forges=dict(zip(Forge, ("GitHub", "Gitea", "GitLab"), strict=True)),
        base_url=base_url,
    )
