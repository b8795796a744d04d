"""Reads a request for a wheelhouse from JSON, or from a form with files."""

import codecs
import json
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile

from wheelyard.core.errors import InputError
from wheelyard.core.limits import LARGEST_WHEELHOUSE_BODY
from wheelyard.service.wheelhouses.requests import WheelhouseRequest

_LISTS = ("from_source", "extras", "groups")
_FORMS = ("multipart/form-data", "application/x-www-form-urlencoded")


def request_from_form(form: FormData) -> WheelhouseRequest:
    """`requirements` is text or a file, and each of `files` is a file. Empty fields count as left out."""
    fields: dict[str, Any] = {}
    for name, value in form.multi_items():
        if isinstance(value, UploadFile):
            if name == "files" and value.filename:
                fields.setdefault("files", {})[value.filename] = text_of(value)
            elif value.filename:
                fields["requirements" if name == "file" else name] = text_of(value)
                fields.setdefault("file", value.filename)
        elif name in _LISTS:
            fields.setdefault(name, []).extend(value.replace(",", " ").split())
        elif value.strip() and name != "csrf":
            fields[name] = value
    return WheelhouseRequest.model_validate(fields)


def text_of(upload: UploadFile) -> str:
    content = upload.file.read()
    try:
        # PowerShell's `>` writes UTF-16.
        return content.decode("utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8")
    except UnicodeDecodeError as error:
        message = f"{(upload.filename or '')[:200]!r} is not UTF-8 text at byte {error.start}."
        raise InputError("bad-requirement", message, "Save it as UTF-8.") from None


async def _uploaded(request: Request) -> WheelhouseRequest:
    try:
        if request.headers.get("content-type", "").lower().startswith(_FORMS):
            async with request.form(max_part_size=LARGEST_WHEELHOUSE_BODY) as form:
                return request_from_form(form)
        return WheelhouseRequest.model_validate(json.loads(await request.body()))
    except ValidationError as error:
        raise RequestValidationError([each | {"loc": ("body", *each["loc"])} for each in error.errors()]) from None
    except ValueError as error:
        raise RequestValidationError([{"type": "json_invalid", "loc": ("body", getattr(error, "pos", 0))}]) from None


UploadDep = Annotated[WheelhouseRequest, Depends(_uploaded)]

_FILE = {"type": "string", "format": "binary"}
_FORM_FIELDS = {"requirements": _FILE, "files": {"type": "array", "items": _FILE}}
# The body is read by hand, so FastAPI cannot describe it.
BODY_DESCRIPTION = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": {"$ref": "#/components/schemas/WheelhouseRequest"}},
            _FORMS[0]: {"schema": {"type": "object", "required": ["requirements"], "properties": _FORM_FIELDS}},
        },
    }
}
