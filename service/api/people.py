"""/api/v1/people"""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from wheelyard.service.access import people
from wheelyard.service.access.rules import Owner
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.database.queries import NamePage

router = APIRouter(prefix="/api/v1/people", tags=["People"])


class PeopleList(BaseModel, json_schema_extra={"examples": [{"people": [people.EXAMPLE], "next_after": "@dev"}]}):
    people: list[people.SignedInPerson]
    next_after: str | None


@router.get("")
def list_people(page: Annotated[NamePage, Query()], who: Owner, service: ServiceDep) -> PeopleList:
    """List those who are signed in through the provider, by name."""
    with service.db.reading() as session:
        found, next_after = people.list_people(session, service.settings, page)
        return PeopleList(people=found, next_after=next_after)


@router.post("/{name}/sign-out")
def sign_person_out(name: str, who: Owner, service: ServiceDep) -> people.SignedInPerson:
    """End a person's sessions. The next sign-in gets the groups that the person has by then."""
    with service.db.writing() as session:
        return people.sign_person_out(session, service.settings, name)
