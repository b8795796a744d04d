"""A client that calls the application in this process, so that local and remote administration share their code."""

import asyncio

import httpx

from wheelyard.cli.output import print_log_line
from wheelyard.client.api import Client
from wheelyard.core.installation import admin_token
from wheelyard.core.settings import load_settings
from wheelyard.service.audit.entries import Actor
from wheelyard.service.context import open_service
from wheelyard.web.app import create_app


class _InProcessTransport(httpx.BaseTransport):
    def __init__(self, transport: httpx.ASGITransport) -> None:
        self._transport = transport

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        async def exchange() -> httpx.Response:
            response = await self._transport.handle_async_request(request)
            return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())

        return asyncio.run(exchange())


def connect_in_process() -> Client:
    settings = load_settings()
    app = create_app(open_service(settings))
    app.state.local_user = Actor.at_this_terminal()
    transport = _InProcessTransport(httpx.ASGITransport(app))
    return Client(
        "http://localhost", admin_token(settings), patience_seconds=0, warn=print_log_line, transport=transport
    )
