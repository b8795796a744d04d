"""The people who are signed in through the provider."""

from fastapi import APIRouter, Request, Response

from wheelyard.service.access import people
from wheelyard.service.access.rules import Owner
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.web.paging import PageDep
from wheelyard.web.rendering import redirect, render

router = APIRouter(prefix="/people")


@router.get("")
def list_people(request: Request, page: PageDep, who: Owner, service: ServiceDep) -> Response:
    with service.db.reading() as session:
        found, next_after = people.list_people(session, service.settings, page)
    return render(request, "people.html", people=found, next_after=next_after, groups=service.settings.oidc_roles)


@router.post("/{name}/sign-out")
def sign_person_out(request: Request, name: str, who: Owner, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        people.sign_person_out(session, service.settings, name)
    return redirect(request, "/people")
