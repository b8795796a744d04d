"""/api/v1/tokens"""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from wheelyard.service.access import tokens
from wheelyard.service.access.rules import Owner
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.database.queries import NamePage

router = APIRouter(prefix="/api/v1/tokens", tags=["Tokens"])


class TokenList(BaseModel):
    tokens: list[tokens.Token]
    next_after: str | None


@router.post("", status_code=201)
def create_token(new: tokens.NewToken, who: Owner, service: ServiceDep, response: Response) -> tokens.IssuedToken:
    """Create a token. Only its hash is stored, so the secret is returned once; repeating the request gets 409."""
    response.headers["Cache-Control"] = "no-store"
    with service.db.writing() as session:
        return tokens.issue_token(session, who, new)


@router.get("")
def list_tokens(page: Annotated[NamePage, Query()], who: Owner, service: ServiceDep) -> TokenList:
    """List tokens by name."""
    with service.db.reading() as session:
        found, next_after = tokens.list_tokens(session, page)
        return TokenList(tokens=found, next_after=next_after)


@router.delete("/{name}")
def revoke_token(name: str, who: Owner, service: ServiceDep) -> tokens.Token:
    """Revoke a token, and end the dashboard sessions that it started."""
    with service.db.writing() as session:
        return tokens.revoke_token(session, name)
