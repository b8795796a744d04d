"""Builds the OpenAPI document: FastAPI's own, plus each route's required role, error response and examples."""

from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import iter_route_contexts

from wheelyard import __version__
from wheelyard.service.access.rules import AccessRule
from wheelyard.service.api import examples
from wheelyard.service.api.problems import ProblemDocument
from wheelyard.service.wheelhouses.requests import WheelhouseRequest

_SUMMARY = """Queue builds, follow them, and find their wheels.

Send a token as `Authorization: Bearer TOKEN`. Reading needs no token on loopback, or with `WHEELYARD_OPEN_READS`.
Errors are RFC 9457 problem documents with a `code` and a `hint`."""


def rules_of(app: FastAPI) -> Iterator[tuple[str, str, AccessRule | None]]:
    """Yield the method, path and access rule of every route."""
    for route in iter_route_contexts(app.routes):
        dependant = getattr(route, "dependant", None)
        calls = (dependency.call for dependency in dependant.dependencies) if dependant else ()
        rule = next((call for call in calls if isinstance(call, AccessRule)), None)
        for method in sorted(route.methods or ["GET"]):
            yield method, route.path_format or "", rule


def describe_api(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title="Wheelyard", version=__version__, description=_SUMMARY, routes=app.routes)
    schemas = document["components"]["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas |= {model.__name__: model.model_json_schema() for model in (ProblemDocument, WheelhouseRequest)}
    for name, example in examples.BY_SCHEMA.items():
        schemas[name]["examples"] = [example]
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    problem = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
    for method, path, rule in rules_of(app):
        if (operation := document["paths"].get(path, {}).get(method.lower())) is None:
            continue
        operation["summary"] = operation["summary"].capitalize()
        operation["responses"].pop("422", None)
        operation["responses"]["default"] = {"description": "A client or server error.", "content": problem}
        if rule and rule.role:
            operation["security"] = [{"token": []}]
            operation["x-role"] = rule.role.value + (", for every project" if rule.whole_service else "")
    return document
