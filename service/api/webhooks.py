"""Push webhooks."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from pydantic import Field
from sqlmodel import Session

from wheelyard.core.grids import Axes
from wheelyard.core.records import BuildList
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.access.project_lookup import look_up_project
from wheelyard.service.access.rules import Anyone
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.api.idempotency import Once
from wheelyard.service.builds import requests, views
from wheelyard.service.triggers import pushes

router = APIRouter(prefix="/api/v1/projects", tags=["Projects"])


class PushAnswer(BuildList, frozen=True):
    ignored: str | None = Field(default=None, description="Why nothing was queued.")


async def _raw_body(request: Request) -> bytes:
    return await request.body()


@router.post("/{name}/webhooks/{forge}", status_code=202, responses={200: {"model": PushAnswer}})
def receive_push(
    name: str,
    forge: pushes.Forge,
    who: Anyone,
    body: Annotated[bytes, Depends(_raw_body)],
    request: Request,
    response: Response,
    service: ServiceDep,
    base_url: BaseUrl,
) -> PushAnswer:
    """Receive a push from GitHub, Gitea or GitLab. The project's `webhook_secret` authenticates it, not a token."""
    with service.db.reading() as session:
        project = pushes.authenticate(forge, look_up_project(session, name), request.headers, body)
    push = pushes.read_push(forge, project, request.headers, body)
    if isinstance(push, pushes.Ignored):
        response.status_code = 200
        return PushAnswer(builds=[], ignored=push.reason)
    sender = Principal(f"{forge} push", Role.BUILD, frozenset({project.id}))
    sdist = project.sdist and push.ref.startswith("refs/tags/")
    wanted = requests.BuildRequest(project=name, ref=push.ref, commit=push.commit, sdist=sdist)
    defaults = Axes.parse(gpu=project.gpu, platform=project.platforms)

    def queue(session: Session) -> PushAnswer:
        rows = requests.queue_builds(session, sender, wanted, defaults)
        return PushAnswer(builds=views.describe_builds(session, rows, base_url))

    queued = Once(service.db, push.delivery, "push").run(f"{sender.name} {name}", None, PushAnswer, queue)
    service.broker.wake(len(queued.builds))
    return queued
