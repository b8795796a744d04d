"""The ASGI application."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from wheelyard import __version__
from wheelyard.core.errors import WheelyardError
from wheelyard.service.api import builds, health, logs, projects
from wheelyard.service.api.problems import problem_of
from wheelyard.service.context import Service
from wheelyard.service.index import routes as index
from wheelyard.web import pages


def create_app(service: Service) -> FastAPI:
    app = FastAPI(title="Wheelyard", version=__version__, redoc_url=None)
    app.state.service = service
    for router in (projects.router, builds.router, logs.router, health.router, index.router, pages.router):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for kind in (WheelyardError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _answer_error)
    return app


def _answer_error(request: Request, error: Exception) -> Response:
    problem = problem_of(error)
    if request.headers.get("accept", "").startswith("text/html"):
        return pages.render(request, "problem.html", {"problem": problem}, problem.status, problem.headers)
    return problem.response()
