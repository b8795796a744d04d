"""Sets a commit's status through each forge's API."""

import json
from collections.abc import Iterable
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from wheelyard.core.addresses import hide_credentials, host_of
from wheelyard.core.pull_records import CommitState
from wheelyard.service.forges.repositories import Forge, forge_root
from wheelyard.service.outbox.kinds import CallError
from wheelyard.service.outbox.posting import RefusedError, post_json

# GitHub's limit, which is the lowest.
_LONGEST_DESCRIPTION = 140
# For GitHub and Gitea, and for GitLab.
_STATES = {
    CommitState.WAITING: ("pending", "pending"),
    CommitState.BUILDING: ("pending", "running"),
    CommitState.SUCCEEDED: ("success", "success"),
    CommitState.FAILED: ("failure", "failed"),
    CommitState.ERRORED: ("error", "failed"),
    CommitState.CANCELLED: ("error", "canceled"),
}


class CommitStatus(BaseModel, frozen=True):
    forge: Forge
    repository: str
    commit: str
    # GitLab files a status under a ref.
    ref: str
    context: str
    state: CommitState
    description: str
    # The dashboard's path that it links to.
    page: str


def set_status(
    client: httpx.Client, status: CommitStatus, *, source: str, token: str, site_url: str, forge_urls: Iterable[str]
) -> None:
    if (root := forge_root(source, status.repository, forge_urls)) is None:
        raise CallError(f"The project's source is no longer the repository {status.repository}.", final=True)
    body = {"target_url": site_url + status.page, "description": _shortened(status.description)}
    if status.forge is Forge.GITLAB:
        url = f"{root}/api/v4/projects/{quote(status.repository, safe='')}/statuses/{status.commit}"
        body |= {"state": _STATES[status.state][1], "name": status.context, "ref": status.ref}
    else:
        api = f"{root}/api/v1" if status.forge is Forge.GITEA else _github_api(root)
        url = f"{api}/repos/{quote(status.repository)}/statuses/{status.commit}"
        body |= {"state": _STATES[status.state][0], "context": status.context}
    is_over_ssh = not source.removeprefix("git+").startswith(("http://", "https://"))
    if_elsewhere = f" If the forge is not at {hide_credentials(root)}, set WHEELYARD_FORGE_URLS." if is_over_ssh else ""
    try:
        post_json(client, url, json.dumps(body).encode(), {"Authorization": f"Bearer {token}"})
    except RefusedError as error:
        # GitLab refuses the state that a status already has, as when a call is repeated.
        if error.status == httpx.codes.BAD_REQUEST and "Cannot transition status" in error.reply:
            return
        if error.status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN, httpx.codes.NOT_FOUND):
            hint = f"Check that the project's `forge_token` may set commit statuses in {status.repository}."
            raise CallError(f"{error} {hint}{if_elsewhere}", wait=error.wait) from None
        raise
    except CallError as error:
        raise CallError(f"{error}{if_elsewhere}") from None


def _github_api(root: str) -> str:
    host = (host_of(f"{root}/") or "").removeprefix("www.").removeprefix("ssh.")
    return f"https://api.{host}" if host == "github.com" or host.endswith(".ghe.com") else f"{root}/api/v3"


def _shortened(text: str) -> str:
    """GitHub also refuses characters of four bytes, such as emoji."""
    plain = "".join(each if each.isprintable() and len(each.encode()) < 4 else "?" for each in " ".join(text.split()))
    return plain if len(plain) <= _LONGEST_DESCRIPTION else f"{plain[: _LONGEST_DESCRIPTION - 1]}…"
