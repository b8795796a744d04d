"""`wheelyard shell`."""

import os
import select
import shutil
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from wheelyard.cli.build import RecipeOption, Ref, request_for
from wheelyard.cli.grid_flags import Against, Cpu, Gpu, fields_of
from wheelyard.cli.rebuild import AllowImage, AllowNetwork, Hosts, one_shot
from wheelyard.core import targets
from wheelyard.core.errors import InputError
from wheelyard.core.grids import Axes, GridRequest

_CHUNK = 1 << 16


def shell(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(help="A source, or the lock of a failed build or a wheel, as a file or URL.")
    ],
    ref: Ref = None,
    python: Annotated[str, typer.Option(help="A Python version.")] = targets.DEFAULT_PYTHON,
    gpu: Gpu = False,
    cpu: Cpu = False,
    cuda: Annotated[str | None, typer.Option(metavar="VERSION", help="A CUDA version, which implies --gpu.")] = None,
    against: Against = None,
    platform: Annotated[str, typer.Option(help=f"{targets.ANY_PLATFORM}.")] = targets.LINUX,
    recipe: RecipeOption = None,
    command: Annotated[
        str | None, typer.Option("--command", "-c", help="Run this command, and exit with its code.")
    ] = None,
    allow_network: AllowNetwork = False,
    allow_image: AllowImage = False,
    allow_host: Hosts = None,
) -> None:
    """Open a shell in a build's exact environment."""
    from wheelyard.workers.lock.validation import Permissions
    from wheelyard.workers.tasks.shell import Terminal

    size = shutil.get_terminal_size() if sys.stdin.isatty() and sys.stdout.isatty() else None
    terminal = Terminal(lambda connection: _relay(connection, raw=bool(size)), size, os.environ.get("TERM", "dumb"))
    run = one_shot(Path(), allow_host)
    if source.endswith(".json"):
        raise typer.Exit(run.shell_of_lock(source, Permissions(allow_network, allow_image), command, terminal))
    fields = fields_of(python=python, cpu=cpu, gpu=gpu, cuda=cuda, against=against, platform=platform)
    defaulted = {name for name in ("python", "platform") if _is_default(context, name)}
    wanted = GridRequest(Axes.parse(**{name: value for name, value in fields.items() if name not in defaulted}))
    if (count := len(wanted.targets())) > 1:
        message = f"A shell has the environment of one build, and these flags name {count}."
        raise InputError("several-builds", message, "Give one value for each, and one version of each framework.")
    request = request_for(source, ref, wanted, recipe, allow_host)
    raise typer.Exit(run.shell_of_source(request, wanted, command, terminal))


def _is_default(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is None or source.name == "DEFAULT"


def _relay(connection: socket.socket, *, raw: bool) -> None:
    import termios
    import tty

    with ExitStack() as stack:
        if raw:
            stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSANOW)
        typed, reading = b"", True
        connection.setblocking(False)
        while True:
            sources = [connection.fileno(), *[0] * (reading and not typed)]
            readable, writable, _ = select.select(sources, [connection] * bool(typed), [])
            if connection.fileno() in readable:
                if not (said := connection.recv(_CHUNK)):
                    return
                sys.stdout.buffer.write(said)
                sys.stdout.flush()
            elif writable:
                typed = typed[connection.send(typed) :]
            elif not (reading := bool(typed := os.read(0, _CHUNK))):
                connection.shutdown(socket.SHUT_WR)
