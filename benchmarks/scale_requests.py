"""The requests whose cost must not grow with an installation. `{last}` stands for the id of the newest build."""

from dataclasses import dataclass
from typing import Any

import httpx


@dataclass(frozen=True)
class Request:
    path: str
    body: dict[str, Any] | None = None
    status: int = 200

    def __str__(self) -> str:
        return f"{'GET' if self.body is None else 'POST'} {self.path}"

    def send(self, client: httpx.Client, last: int) -> httpx.Response:
        response = client.request("GET" if self.body is None else "POST", self.path.format(last=last), json=self.body)
        if response.status_code != self.status:
            raise RuntimeError(f"{self} answered {response.status_code}: {response.text[:500]}")
        return response


_PAGES = (
    *("/projects/p1/pulls", "/projects/p1/pulls/1"),
    *("/", "/?project=p1", "/?status=queued", "/?status=cancelled", "/?python=3.9", "/?ref=old", "/?variant=cu128"),
    *("/?project=p1&status=succeeded", "/builds/new", "/builds/new?project=p1", "/builds/1", "/builds/{last}"),
    *("/builds/{last}/state", "/builds/1/compare", "/artifacts", "/artifacts?q=py3", "/artifacts?q=p1-1.1-"),
    *("/artifacts?q=nothing", "/artifacts/p1", "/wheels/1", "/fit", "/projects", "/projects?q=p50", "/projects/p1"),
    *("/overview", "/tokens", "/docs", "/artifacts/p1?channel=branch/main", "/builds/1/downloads"),
    *("/people", "/audit", "/audit?project=p1&since=2026-01-01"),
    "/reserved-names",
    *("/matrices/1", "/wheelhouses", "/wheelhouses/new", "/wheelhouses/1"),
)
_API = (
    *("projects/p1/pulls", "projects/p1/pulls/1"),
    *(
        "builds",
        "builds?task=verify",
        "builds?task=any",
        "builds/{last}",
        "builds/1/log",
        "wheels",
        "wheels/1",
        "matrices/1",
    ),
    *("wheels?distribution=p1", "wheels?channel=release", "wheels?channel=branch/none", "overview", "workers"),
    *("people?limit=50", "audit", "audit?outcome=refused"),
    *("projects/p1/schedule", "reserved-names?limit=50"),
    *("wheelhouses", "wheelhouses/1"),
    *("releases", "releases?project=p1", "releases?status=awaiting_approval"),
    *("projects?limit=50", "projects/p1", "projects/p1/badge.svg", "projects/p1/badge.svg?ref=old", "tokens?limit=50"),
)

REQUESTS = (
    *map(Request, (*_PAGES, "/healthz", "/metrics", "/index/branch/b10/cpu/simple/")),
    *(Request(f"/api/v1/{path}") for path in _API),
    Request("/api/v1/projects/p", status=404),
    Request("/simple/absent/", status=404),
    Request("/api/v1/wheels/fit", {"distribution": "p1", "python": "3.12", "system": "Ubuntu 22.04"}),
    Request("/api/v1/wheels/fit", {"distribution": "p1", "python": "3.12", "frameworks": "torch==2.11.0+cu128"}),
    Request("/api/v1/builds", {"project": "p1", "python": "3.12"}, 202),
)
