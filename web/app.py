"""The ASGI application."""

from functools import cache
from pathlib import Path
from types import ModuleType
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import DataError
from starlette.exceptions import HTTPException

from wheelyard.core.errors import WheelyardError
from wheelyard.service.access.throttle import Throttle
from wheelyard.service.api import (
    audit,
    builds,
    calls,
    logs,
    matrices,
    people,
    projects,
    pulls,
    recipes,
    releases,
    removals,
    reproducing,
    schedules,
    state,
    tokens,
    webhooks,
    wheelhouses,
    wheels,
    workers,
)
from wheelyard.service.api.auditing import Auditing
from wheelyard.service.api.description import describe_api
from wheelyard.service.api.feeds import Feeds
from wheelyard.service.api.front_door import FrontDoor
from wheelyard.service.api.index import routes as index
from wheelyard.service.api.index.memo import IndexMemo
from wheelyard.service.api.index.shortcut import IndexShortcut
from wheelyard.service.api.problems import problem_of
from wheelyard.service.audit.drafts import note
from wheelyard.service.context import Service
from wheelyard.service.monitoring.build_counts import BuildCounts
from wheelyard.web.pages import (
    access,
    artifacts,
    build,
    build_lists,
    downloads,
    matrix,
    overview,
    project_settings,
    provider,
    queue,
    reference,
    wheelhouse_form,
)
from wheelyard.web.pages import audit as audit_page
from wheelyard.web.pages import people as people_page
from wheelyard.web.pages import pulls as pull_pages
from wheelyard.web.pages import releases as release_pages
from wheelyard.web.pages import removals as removal_pages
from wheelyard.web.pages import wheelhouses as wheelhouse_pages
from wheelyard.web.rendering import redirect, render, site_path

_API_PATHS = ("/api/", "/simple", "/index/", "/files/", "/healthz", "/metrics", "/openapi.json")


def create_app(service: Service) -> FastAPI:
    app = FastAPI(openapi_url=None)  # pages/reference.py serves /openapi.json, with an access rule
    app.openapi = cache(lambda: describe_api(app))  # type: ignore[method-assign]
    app.state.service = service
    app.state.throttle = Throttle()
    app.state.build_counts = BuildCounts()
    app.state.feeds = Feeds(service)
    # Routes are matched in this order, so the index, which gets the most requests, comes first.
    api: tuple[ModuleType, ...] = (
        index,
        builds,
        calls,
        logs,
        matrices,
        reproducing,
        projects,
        schedules,
        removals,
        pulls,
        recipes,
        releases,
        webhooks,
        wheels,
        tokens,
        people,
        audit,
        workers,
        state,
    )
    api += (wheelhouses,)
    pages: tuple[ModuleType, ...]
    pages = (queue, build_lists, matrix, build, downloads, artifacts, project_settings, overview, access, reference)
    pages += (audit_page, people_page, provider)
    pages = (removal_pages, *pages)  # before /projects/{name}/{section}
    for module in (*api, *pages, pull_pages, wheelhouse_form, wheelhouse_pages, release_pages):
        app.include_router(module.router, include_in_schema=module in api)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    sections = {route.path.split("/")[1] for module in (*api, *pages) for route in module.router.routes}
    app.add_middleware(Auditing, db=service.db)
    app.add_middleware(IndexShortcut, settings=service.settings)
    app.add_middleware(FrontDoor, settings=service.settings, sections=sections | {"static"})
    app.add_middleware(IndexMemo, settings=service.settings)
    for kind in (WheelyardError, RequestValidationError, HTTPException, DataError, Exception):
        app.add_exception_handler(kind, _error_response)
    return app


def _error_response(request: Request, error: Exception) -> Response:
    problem, path = problem_of(error), site_path(request)
    note(code=problem.code)
    if path.startswith(_API_PATHS):
        return problem.response()
    if "text/html" not in request.headers.get("accept", ""):
        response = problem.response()
        del response.headers["WWW-Authenticate"]  # a script's request must not open the browser's password prompt
        return response
    if problem.code == "no-token":
        back = f"{quote(path)}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
        return redirect(request, f"/sign-in?next={quote(back, safe='/')}")
    return render(request, "problem.html", status=problem.status, problem=problem)
