"""Reads submitted forms, and catches input errors so that a form can be shown again with its values."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile

from wheelyard.core.errors import InputError
from wheelyard.core.limits import LARGEST_WHEELHOUSE_BODY
from wheelyard.service.access.principals import ForbiddenError, UnauthorisedError
from wheelyard.service.api.problems import describe_validation_errors
from wheelyard.service.audit.drafts import note


class Form:
    def __init__(self, data: FormData | None = None) -> None:
        self._data = data or FormData()

    def text(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def all(self, name: str) -> list[str]:
        """Return all values of a field, with the CRLF line breaks that browsers send converted to LF."""
        return [value.replace("\r\n", "\n") for value in self._data.getlist(name) if isinstance(value, str)]

    def uploads(self, name: str) -> list[UploadFile]:
        """A field in which no file was chosen is sent as a file with no name."""
        return [value for value in self._data.getlist(name) if isinstance(value, UploadFile) and value.filename]

    def words(self, name: str) -> list[str]:
        return self.text(name).replace(",", " ").split()


async def _form(request: Request) -> AsyncIterator[Form]:
    # The front door has limited the body. Starlette alone would refuse a text field of over 1 MiB.
    async with request.form(max_part_size=LARGEST_WHEELHOUSE_BODY) as data:
        yield Form(data)


FormDep = Annotated[Form, Depends(_form)]


@dataclass
class Refusal:
    """The input error, if any, that a form submission caused."""

    error: InputError | None = None

    @property
    def status(self) -> int:
        return self.error.http_status if self.error else 200


@contextmanager
def catching_refusal() -> Iterator[Refusal]:
    """Catch the errors that the user can correct in the form. Access errors are not caught."""
    refusal = Refusal()
    try:
        yield refusal
    except (ForbiddenError, UnauthorisedError):
        raise
    except InputError as error:
        refusal.error = error
    except ValidationError as error:
        refusal.error = InputError(
            "malformed-request", describe_validation_errors(error.errors()), "Correct that field."
        )
    if refusal.error:
        note(code=refusal.error.code)
