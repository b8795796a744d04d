"""The form that asks for a wheelhouse."""

import uuid
from dataclasses import dataclass, field

from fastapi import APIRouter, Request, Response
from sqlmodel import Session

from wheelyard.core.errors import InputError
from wheelyard.core.targets import DEFAULT_PYTHON, LINUX, PYTHONS
from wheelyard.core.wheelhouses import ALL, Wheelhouse
from wheelyard.service.access.principals import Role
from wheelyard.service.access.rules import Operator
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.api.idempotency import Once
from wheelyard.service.api.wheelhouse_uploads import text_of
from wheelyard.service.wheelhouses import requests, views
from wheelyard.web.forms import Form, FormDep, catching_refusal
from wheelyard.web.rendering import redirect, render

router = APIRouter(prefix="/wheelhouses")


@dataclass
class _Files:
    """A browser cannot choose a file again, so after an error each upload is shown, and sent back, as text."""

    name: str = ""
    text: str = ""
    included: dict[str, str] = field(default_factory=dict)

    def take_uploads(self, form: Form) -> None:
        """An upload takes the place of the text that has its role or its name."""
        for upload in form.uploads("upload"):
            self.name, self.text = upload.filename or "", text_of(upload)
        for upload in form.uploads("included"):
            self.included[upload.filename or ""] = text_of(upload)


@router.get("/new")
def show_form(request: Request, who: Operator, service: ServiceDep) -> Response:
    who.require(Role(service.settings.wheelhouse_role), None)
    return _form_page(request, Form(), _Files())


@router.post("")
def create_wheelhouse(
    request: Request, who: Operator, form: FormDep, service: ServiceDep, base_url: BaseUrl
) -> Response:
    who.require(Role(service.settings.wheelhouse_role), None)
    kept = zip(form.all("included_name"), form.all("included_text"), strict=False)
    files = _Files(form.text("file").strip(), form.text("requirements"), {name.strip(): text for name, text in kept})
    with catching_refusal() as refusal:
        files.take_uploads(form)
        wanted = _request_of(form, files)
        checked = requests.check_request(service.settings, who, wanted)

        def create(session: Session) -> Wheelhouse:
            return views.describe_wheelhouse(session, requests.create_wheelhouse(session, who, checked), base_url)

        # The form carries an idempotency key, so that a double click asks only once.
        key = form.text("key") and f"{form.text('key')} {wanted!r}"
        created = Once(service.db, key or None, "wheelhouse form").run(who.name, wanted, Wheelhouse, create)
        service.broker.wake()
        return redirect(request, f"/wheelhouses/{created.id}")
    return _form_page(request, form, files, refusal.error)


def _request_of(form: Form, files: _Files) -> requests.WheelhouseRequest:
    if not files.text.strip():
        raise InputError("no-requirements", "There are no requirements.", "Paste them, or choose a file that has some.")
    return requests.WheelhouseRequest(
        requirements=files.text,
        file=files.name or "requirements.txt",
        files={name: text for name, text in files.included.items() if name},
        python=form.text("python") or DEFAULT_PYTHON,
        platform=form.text("platform") or LINUX,
        from_source=_from_source(form),
        extras=form.words("extras"),
        groups=form.words("groups"),
    )


def _from_source(form: Form) -> list[str]:
    """Names count even if their choice was not ticked, since typing them says what is meant."""
    choice, names = form.text("from_source"), form.words("names")
    if choice == "names" and not names:
        hint = "Type their names, or choose another option under Build from source."
        raise InputError("bad-from-source", "No package is named to be built from source.", hint)
    return [ALL] if choice == ALL else names


def _form_page(request: Request, form: Form, files: _Files, error: InputError | None = None) -> Response:
    return render(
        request,
        "new_wheelhouse.html",
        status=error.http_status if error else 200,
        error=error,
        form=form,
        files=files,
        pythons=PYTHONS,
        default_python=DEFAULT_PYTHON,
        key=uuid.uuid4().hex,
    )
