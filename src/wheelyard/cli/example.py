"""The example build that `wheelyard up --example` queues on the first start."""

import shutil
from importlib import resources
from typing import Self

import typer

from wheelyard.cli.early_images import example_python
from wheelyard.cli.output import print_build
from wheelyard.core.records import StepName, StepStatus
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.builds import requests, views
from wheelyard.service.context import Service
from wheelyard.service.database.queries import NamePage
from wheelyard.service.projects.registration import NewProject, add_project, list_projects

_NAME = "hello"
_FIRST_START = Principal("first start", Role.ADMIN)


class Example:
    def __init__(self, service: Service, build_id: int, address: str) -> None:
        self._service = service
        self._build_id = build_id
        self._address = address
        self._announced: set[StepName] = set()

    @classmethod
    def queue_if_first(cls, service: Service, address: str) -> Self | None:
        folder = service.settings.data / "examples" / _NAME
        with service.db.writing() as session:
            if folder.exists() or list_projects(session, _FIRST_START, NamePage(limit=1))[0]:
                return None
            shutil.copytree(str(resources.files("wheelyard") / "examples" / _NAME), folder)
            add_project(session, NewProject(name=_NAME, source=str(folder), pythons=[example_python()]))
            [row] = requests.queue_builds(
                session, _FIRST_START, requests.BuildRequest(project=_NAME, python=example_python())
            )
        service.broker.wake()
        return cls(service, row.id, address)

    def announce(self) -> None:
        typer.echo(f"Building an example, images included: {self._address}/builds/{self._build_id}")

    def report(self) -> bool:
        """Print the steps that have started since the last call. Return whether the build has ended."""
        with self._service.db.reading() as session:
            build = views.describe_build(
                session, views.find_build(session, _FIRST_START, self._build_id), self._address
            )
        for step in build.steps:
            if step.status not in (StepStatus.PENDING, StepStatus.SKIPPED) and step.name not in self._announced:
                self._announced.add(step.name)
                typer.echo(f"  {step.name}")
        if build.status.ended:
            print_build(build)
            typer.echo(f"Artifacts:   {self._address}/artifacts")
        return build.status.ended
