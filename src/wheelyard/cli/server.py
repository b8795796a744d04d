"""`wheelyard up`, `serve` and `worker`."""

import logging
import socket
from contextlib import nullcontext
from typing import Annotated

import typer

from wheelyard.cli.service_log import start_logging
from wheelyard.core.errors import InputError
from wheelyard.core.limits import LARGEST_HEADERS

Host = Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")]
Port = Annotated[int | None, typer.Option(help="The port to listen on.", show_default="8000")]


def up(
    host: Host = None,
    port: Port = None,
    example: Annotated[bool, typer.Option("--example", help="On the first start, build an example project.")] = False,
) -> None:
    """Run the API, the dashboard, Redis and a worker, and restart any of them that exits."""
    from wheelyard.cli.early_images import assembling_example_images
    from wheelyard.core.settings import load_settings

    settings = load_settings(host=host, port=port)
    start_logging(settings.log_format)
    _listen(settings.host, settings.port).close()
    with assembling_example_images(settings) if example else nullcontext():
        from wheelyard.cli.supervisor import Supervisor  # slow to load

        Supervisor(settings).run(with_example=example)


def serve(host: Host = None, port: Port = None) -> None:
    """Run the API, the dashboard and the package index."""
    import uvicorn

    from wheelyard.core.installation import admin_token
    from wheelyard.core.settings import load_settings
    from wheelyard.service.builds.address import record_port
    from wheelyard.service.chores.registry import CHORES
    from wheelyard.service.chores.running import repeating
    from wheelyard.service.context import open_service
    from wheelyard.web.app import create_app

    settings = load_settings(host=host, port=port)
    start_logging(settings.log_format)
    app = create_app(service := open_service(settings))
    admin_token(settings)
    listener = _listen(settings.host, settings.port)
    with service.db.writing() as session:
        record_port(session, settings)
    logging.getLogger(__name__).info("Listening on %s, port %d", settings.host, settings.port)
    # Event streams never end by themselves, so a shutdown cannot wait for them.
    config = uvicorn.Config(app, log_config=None, access_log=False, proxy_headers=False, timeout_graceful_shutdown=2)
    config.h11_max_incomplete_event_size = 4 * LARGEST_HEADERS  # so that our own refusal comes first
    with repeating(service, CHORES):
        uvicorn.Server(config).run([listener])


def worker() -> None:
    """Run a worker, which builds what the API has queued."""
    from wheelyard.core.settings import load_settings
    from wheelyard.workers.daemon.starting import start_worker

    settings = load_settings()
    start_logging(settings.log_format)
    start_worker(settings).run()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            "cannot-listen",
            f"Cannot listen on {host}, port {port}: {(error.strerror or str(error)).partition(' (while')[0]}.",
            "Stop what uses that port, or choose another with --port or --host.",
        ) from None
    # Connections inherit this. Without it, a reply in two writes waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
