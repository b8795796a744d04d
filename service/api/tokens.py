"""/api/v1/tokens"""

from fastapi import APIRouter, Response
from pydantic import BaseModel

from wheelyard.service.access import tokens
from wheelyard.service.access.rules import Owner
from wheelyard.service.api.dependencies import ServiceDep

router = APIRouter(prefix="/api/v1/tokens", tags=["Tokens"])


class TokenList(BaseModel):
    tokens: list[tokens.Token]


@router.post("", status_code=201)
def create_token(new: tokens.NewToken, who: Owner, service: ServiceDep, response: Response) -> tokens.IssuedToken:
    """Only its hash is kept, so this answer cannot be repeated: the same name again gets 409."""
    response.headers["Cache-Control"] = "no-store"
    with service.db.writing() as session:
        return tokens.issue_token(session, who, new)


@router.get("")
def list_tokens(who: Owner, service: ServiceDep) -> TokenList:
    with service.db.reading() as session:
        return TokenList(tokens=tokens.list_tokens(session))


@router.delete("/{name}")
def revoke_token(name: str, who: Owner, service: ServiceDep) -> tokens.Token:
    """This also ends the dashboard sessions that the token started."""
    with service.db.writing() as session:
        return tokens.revoke_token(session, name)
