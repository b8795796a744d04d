"""The webhooks of forges: pushes and pull requests."""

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
from wheelyard.service.context import Service
from wheelyard.service.database.tables import ProjectRow
from wheelyard.service.forges.pull_events import PullEvent, is_pull_event, read_pull_event
from wheelyard.service.forges.repositories import Forge
from wheelyard.service.pulls.following import follow
from wheelyard.service.triggers import pushes

router = APIRouter(prefix="/api/v1/projects", tags=["Projects"])


class PushAnswer(BuildList, frozen=True):
    ignored: str | None = Field(default=None, description="Why nothing was queued.")


async def _raw_body(request: Request) -> bytes:
    return await request.body()


@router.post("/{name}/webhooks/{forge}", status_code=202, responses={200: {"model": PushAnswer}})
def receive_push(
    name: str,
    forge: Forge,
    who: Anyone,
    body: Annotated[bytes, Depends(_raw_body)],
    request: Request,
    response: Response,
    service: ServiceDep,
    base_url: BaseUrl,
) -> PushAnswer:
    """Receive a push or a pull request's event. The project's `webhook_secret` authenticates it, not a token."""
    with service.db.reading() as session:
        project = pushes.authenticate(forge, look_up_project(session, name), request.headers, body)
    if is_pull_event(forge, request.headers):
        event = read_pull_event(forge, pushes.read_json(request.headers, body))
        answer = _follow_pull_request(service, project, event, base_url)
        response.status_code = 200 if answer.ignored else 202
        return answer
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


def _follow_pull_request(service: Service, project: ProjectRow, event: PullEvent, base_url: str) -> PushAnswer:
    with service.db.writing() as session:
        if isinstance(queued := follow(session, service.settings, project, event), str):
            return PushAnswer(builds=[], ignored=queued)
        answer = PushAnswer(builds=views.describe_builds(session, queued, base_url))
    service.broker.wake(len(queued))
    return answer
