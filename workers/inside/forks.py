"""Runs a repair tool in a fork of this process."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Callable, Mapping, Sequence


def in_a_fork(
    module: str, arguments: Sequence[str], env: Mapping[str, str], prepare: Callable[[], None] | None = None
) -> int:
    """Run a tool's main() in a fork and return its status.

    A fork has the tool already imported, and a search path in `env` cannot replace Python's own libraries.
    """
    tool = module.partition(".")[0]

    def run() -> None:
        os.environ.update(env)
        if prepare:
            prepare()
        sys.argv = [tool, *arguments]
        sys.exit(importlib.import_module(module).main())

    process = multiprocessing.get_context("fork").Process(target=run, name=tool)
    process.start()
    process.join()
    return abs(process.exitcode or 0)
