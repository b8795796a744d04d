"""The flags that choose a request's builds, which `build`, `submit` and `shell` share."""

from typing import Annotated

import typer

from wheelyard.core.grids import split_values
from wheelyard.core.targets import ANY_PLATFORM, LINUX

Gpu = Annotated[bool, typer.Option("--gpu", help="Build with CUDA.")]
Cpu = Annotated[bool, typer.Option("--cpu", help="Build without CUDA. With --gpu or --cuda, build both.")]
Cudas = Annotated[
    list[str] | None,
    typer.Option(metavar="VERSION", help="A CUDA version, which implies --gpu; repeat it for several."),
]
Against = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME==VERSION", help="A framework to compile against, or `none`; repeat it for several."),
]
Platforms = Annotated[
    list[str] | None, typer.Option(help=f"{ANY_PLATFORM}; repeat it for several.", show_default=LINUX)
]


def fields_of(*, cpu: bool, gpu: bool, **lists: list[str] | str | None) -> dict[str, list[str] | list[bool]]:
    """Return the flags as the fields of a request. One that is not given is left to the recipe's [matrix]."""
    fields: dict[str, list[str] | list[bool]] = {
        # Earlier servers do not split.
        name: [piece for text in ([given] if isinstance(given, str) else given) for piece in split_values(text)]
        for name, given in lists.items()
        if given is not None
    }
    devices = [False] * cpu + [True] * (gpu or "cuda" in fields)
    return fields | {"gpu": devices} if devices else fields
