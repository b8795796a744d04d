"""Usage: call_backend.py JSON. Calls one PEP 517 hook of the project in the current folder."""

import importlib
import itertools
import json
import os
import sys
import tempfile
import traceback

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401


class CountedNames(object):
    """Backends build in temporary folders, whose random names would reach debug information and build ids."""

    def __init__(self):
        # type: () -> None
        self.process = os.getpid()
        self.numbers = itertools.count()
        self.random = tempfile._RandomNameSequence()  # type: ignore[attr-defined]

    def __iter__(self):
        # type: () -> CountedNames
        return self

    def __next__(self):
        # type: () -> str
        # Forked processes would all count the same.
        return "%08d" % next(self.numbers) if os.getpid() == self.process else str(next(self.random))

    next = __next__


def native(value):
    # type: (Any) -> Any
    """On Python 2, JSON gives unicode where distutils wants str."""
    if isinstance(value, dict):
        return {native(key): native(item) for key, item in value.items()}
    if isinstance(value, list):
        return [native(item) for item in value]
    return value if isinstance(value, str) else value.encode("utf-8")


def load(name):
    # type: (str) -> Any
    module, _, attributes = name.partition(":")
    try:
        backend = importlib.import_module(module.strip())
        for attribute in filter(None, attributes.strip().split(".")):
            backend = getattr(backend, attribute)
    except (ImportError, AttributeError, ValueError):
        traceback.print_exc()
        sys.exit("The backend %s cannot be imported. Is it in [build-system] requires?" % name)
    return backend


def call_hook(hook, backend, backend_path, config_settings, output):
    # type: (str, str, list[str], dict[str, Any], str) -> None
    sys.path[:1] = [os.path.abspath(path) for path in backend_path]
    del sys.argv[1:]
    tempfile._name_sequence = CountedNames()  # type: ignore[attr-defined]
    hooks = load(backend)
    if hook == "requires":
        ask = getattr(hooks, "get_requires_for_build_wheel", None)
        asked = ask(config_settings) if ask else []
        with open(os.path.join(output, "requires.json"), "w") as answer:
            json.dump(asked, answer)
    elif hasattr(hooks, "build_wheel"):
        hooks.build_wheel(output, config_settings)
    else:
        sys.exit("The backend %s has no build_wheel." % backend)


if __name__ == "__main__":
    call_hook(**native(json.loads(sys.argv[1])))
