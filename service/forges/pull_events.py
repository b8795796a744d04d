"""Reads each forge's pull request event into one form."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Annotated, Any

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, Field, StrictInt, ValidationError

from wheelyard.core.addresses import OBJECT_ID
from wheelyard.core.errors import InputError
from wheelyard.core.limits import LARGEST_ID
from wheelyard.service.forges.repositories import Forge

_EVENTS = {Forge.GITHUB: "pull_request", Forge.GITEA: "pull_request", Forge.GITLAB: "Merge Request Hook"}


def _one_line(text: object) -> object:
    return "".join(each if each.isprintable() else " " for each in text[:255]) if isinstance(text, str) else text or ""


def _web_url(url: str) -> str:
    return url if url.startswith(("http://", "https://")) else ""


def _with_zone(time: object) -> object:
    """Older GitLabs write `2026-01-15 09:30:00 UTC`."""
    return time.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-") if isinstance(time, str) else time


_Line = Annotated[str, BeforeValidator(_one_line)]
_WebUrl = Annotated[_Line, AfterValidator(_web_url)]


class Action(StrEnum):
    OPENED = auto()
    REOPENED = auto()
    OTHER = auto()


_ACTIONS = {"opened": Action.OPENED, "open": Action.OPENED, "reopened": Action.REOPENED, "reopen": Action.REOPENED}


class PullEvent(BaseModel, frozen=True):
    """The whole state of a pull request, which every event about it carries."""

    forge: Forge
    action: Action
    number: StrictInt = Field(ge=1, le=LARGEST_ID)
    repository: _Line = Field(min_length=1)
    title: _Line
    author: _Line
    url: _WebUrl
    branch: _Line
    from_fork: bool
    is_open: bool
    changed_at: Annotated[AwareDatetime, BeforeValidator(_with_zone)]
    # Gitea names none once the branch is deleted.
    commit: _Line = Field(pattern=rf"^({OBJECT_ID})?$")


def is_pull_event(forge: Forge, headers: Mapping[str, str]) -> bool:
    return headers.get(f"x-{forge}-event") == _EVENTS[forge]


def read_pull_event(forge: Forge, payload: object) -> PullEvent:
    fields = _of_gitlab(payload) if forge is Forge.GITLAB else _of_github_or_gitea(payload)
    try:
        return PullEvent(forge=forge, action=_ACTIONS.get(str(fields.pop("action")), Action.OTHER), **fields)
    except ValidationError as error:
        message = f"The pull request's payload has no usable {str(error.errors()[0]['loc'][0]).replace('_', ' ')}."
        raise InputError("bad-webhook", message, "Send the forge's payload unchanged.") from None


def _of_github_or_gitea(payload: object) -> dict[str, Any]:
    pull = _at(payload, "pull_request")
    branch = _at(pull, "head", "ref")
    # Gitea lets a mere reader open one with no fork, by pushing to refs/for/. It then has no branch.
    has_no_branch = not isinstance(branch, str) or branch.startswith("refs/")
    return {
        "action": _at(payload, "action"),
        "number": _at(pull, "number") or _at(payload, "number"),
        "repository": _at(payload, "repository", "full_name"),
        "title": _at(pull, "title"),
        "author": _at(pull, "user", "login"),
        "url": _at(pull, "html_url"),
        "branch": branch,
        "from_fork": has_no_branch or not _same(_at(pull, "head", "repo", "id"), _at(pull, "base", "repo", "id")),
        "is_open": _at(pull, "state") != "closed",
        "changed_at": _at(pull, "updated_at"),
        "commit": _at(pull, "head", "sha"),
    }


def _of_gitlab(payload: object) -> dict[str, Any]:
    pull = _at(payload, "object_attributes")
    # `user` is whoever caused the event.
    is_author = _same(_at(payload, "user", "id"), _at(pull, "author_id"))
    return {
        "action": _at(pull, "action"),
        "number": _at(pull, "iid"),
        "repository": _at(payload, "project", "path_with_namespace"),
        "title": _at(pull, "title"),
        "author": _at(payload, "user", "username") if is_author else "",
        "url": _at(pull, "url"),
        "branch": _at(pull, "source_branch"),
        "from_fork": not _same(_at(pull, "source_project_id"), _at(pull, "target_project_id")),
        "is_open": _at(pull, "state") not in ("closed", "merged"),
        "changed_at": _at(pull, "updated_at"),
        "commit": _at(pull, "last_commit", "id"),
    }


def _same(one: object, other: object) -> bool:
    return one is not None and one == other


def _at(value: object, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
