"""The API reference page, rendered from the OpenAPI document with no JavaScript and no external resources."""

import json
import shlex
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from wheelyard.service.access.rules import Anyone
from wheelyard.service.api.dependencies import BaseUrl
from wheelyard.web.rendering import render

router = APIRouter()

Schema = dict[str, Any]

_PATH_EXAMPLES = {
    "number": "12",
    "wheelhouse_id": "2",
    "build_id": "7",
    "other_id": "9",
    "release_id": "7",
    "matrix": "7",
    "wheel_id": "4",
    "name": "mylib",
    "forge": "github",
    "worker": "yard-1-7",
}


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    required: bool
    description: str


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    summary: str
    description: str
    role: str | None
    fields: list[Field]
    command: str
    status: str
    answer: str


@router.get("/openapi.json")
def get_document(request: Request, who: Anyone, base_url: BaseUrl) -> Response:
    return JSONResponse({**request.app.openapi(), "servers": [{"url": base_url}]})


@router.get("/docs")
def show_reference(request: Request, who: Anyone, base_url: BaseUrl) -> Response:
    document = request.app.openapi()
    schemas = document["components"]["schemas"]
    groups = defaultdict(list)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            groups[operation["tags"][0]].append(_read_operation(method.upper(), path, operation, schemas, base_url))
    records = {name: _fields_of(schemas[name], schemas) for name in ("Build", "Step", "Wheel", "ProblemDocument")}
    return render(request, "reference.html", about=document["info"]["description"], groups=groups, records=records)


def _read_operation(method: str, path: str, operation: Schema, schemas: Schema, base_url: str) -> Operation:
    fields = [
        Field(
            entry["name"],
            f"{_kind(entry['schema'], schemas)}, in the {entry['in']}",
            entry["required"],
            entry.get("description", ""),
        )
        for entry in operation.get("parameters", [])
    ]
    command = ["curl", *(["-X", method] if method != "GET" else []), base_url + path.format(**_PATH_EXAMPLES)]
    if "x-role" in operation:
        command.append('\\\n  -H "Authorization: Bearer $WHEELYARD_TOKEN"')
    if body := _json_schema(operation.get("requestBody", {}), schemas):
        fields += _fields_of(body, schemas)
        command.append(f"\\\n  --json {shlex.quote(json.dumps(body['examples'][0]))}")
    status, response = next(iter(operation["responses"].items()))
    answer = _json_schema(response, schemas)
    return Operation(
        method=method,
        path=path,
        summary=operation["summary"],
        description=operation.get("description", ""),
        role=operation.get("x-role"),
        fields=fields,
        command=" ".join(command),
        status=status,
        answer=json.dumps(answer["examples"][0], indent=2, ensure_ascii=False)
        if answer
        else ", ".join(response["content"]),
    )


def _json_schema(holder: Schema, schemas: Schema) -> Schema:
    schema = holder.get("content", {}).get("application/json", {}).get("schema", {})
    reference = schema.get("anyOf", [schema])[0].get("$ref", "")
    found: Schema = schemas.get(reference.rpartition("/")[2], {})
    return found


def _fields_of(schema: Schema, schemas: Schema) -> list[Field]:
    return [
        Field(name, _kind(field, schemas), name in schema.get("required", ()), field.get("description", ""))
        for name, field in schema["properties"].items()
    ]


def _kind(schema: Schema, schemas: Schema) -> str:
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return _kind(schemas[name], schemas) if "enum" in schemas[name] else name
    if "enum" in schema:
        return " | ".join(schema["enum"])
    if "anyOf" in schema:
        return " or ".join(_kind(choice, schemas) for choice in schema["anyOf"] if choice.get("type") != "null")
    if isinstance(schema.get("type"), list):
        return " or ".join(schema["type"])
    return f"list of {_kind(schema['items'], schemas)}" if "items" in schema else schema.get("type", "any")
