"""Usage: call_backend.py JSON. Calls one PEP 517 hook of the project in the current folder."""

import copy
import gc
import importlib
import inspect
import itertools
import json
import os
import sys
import tempfile
import threading
import traceback

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401


class CountedNames(object):
    """Sequential names for temporary folders. Random ones would end up in debug information and build ids."""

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
        # Forked processes would all produce the same sequence, so they keep random names.
        return "%08d" % next(self.numbers) if os.getpid() == self.process else str(next(self.random))

    next = __next__


def compile_in_parallel(jobs):
    # type: (int) -> None
    """Make setuptools compile an extension's files in parallel. The objects and their link order do not change."""
    from distutils.unixccompiler import UnixCCompiler

    serial = UnixCCompiler.compile
    stock = {name: getattr(UnixCCompiler, name) for name in ("_compile", "spawn")}

    def compile_all(self, *arguments, **options):
        # type: (Any, *Any, **Any) -> Any
        # A project that overrides these methods may change the compiler per file, so compile serially.
        if any(name in vars(self) or getattr(self.__class__, name) != method for name, method in stock.items()):
            return inherited(self, *arguments, **options)
        pending, errors = [], []  # type: list[Any], list[BaseException]
        collector = copy.copy(self)  # with build_ext's `parallel`, other threads use this compiler too
        collector._compile = lambda *one: pending.append(one)
        objects = inherited(collector, *arguments, **options)

        def work():
            # type: () -> None
            with slots:
                for one in remaining:
                    try:
                        if not errors:
                            self._compile(*one)
                    except BaseException as error:
                        errors.append(error)

        # Largest files first, so that one long compilation does not run alone at the end.
        remaining = iter(sorted(pending, key=lambda one: -os.path.getsize(one[1]) if os.path.isfile(one[1]) else 0))
        threads = [threading.Thread(target=work) for _ in range(min(jobs, len(pending)))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]
        return objects

    # Patch the class that defines `compile`, so that a project's own patch still replaces ours.
    owner = next(each for each in inspect.getmro(UnixCCompiler) if "compile" in vars(each))
    inherited, slots = getattr(serial, "__func__", serial), threading.Semaphore(jobs)
    owner.compile = compile_all  # type: ignore[attr-defined]


def leave_wheel_uncompressed(output):
    # type: (str) -> None
    """The repair unpacks the backend's wheel at once, and writes another zip. Other archives stay as they are."""
    import zipfile

    usual = getattr(zipfile.ZipFile, "_open_to_write", None)

    def open_to_write(archive, member, *arguments, **options):
        # type: (Any, Any, *Any, **Any) -> Any
        if str(archive.filename).startswith(output + "/") and str(archive.filename).endswith(".whl"):
            member.compress_type = zipfile.ZIP_STORED
        return usual(archive, member, *arguments, **options)  # type: ignore[misc]

    if usual:
        zipfile.ZipFile._open_to_write = open_to_write  # type: ignore[attr-defined]


def native(value):
    # type: (Any) -> Any
    """Convert JSON's unicode strings to str on Python 2, where distutils needs that."""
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


def load_quickly(name):
    # type: (str) -> Any
    """Importing makes many objects and little garbage, so keep the collector away from them, now and at the exit."""
    gc.disable()
    backend = load(name)
    if hasattr(gc, "freeze"):
        gc.freeze()
    gc.enable()
    return backend


def call_hook(hook, backend, backend_path, config_settings, output):
    # type: (str, str, list[str], dict[str, Any], str) -> None
    sys.path[:1] = [os.path.abspath(path) for path in backend_path]
    del sys.argv[1:]
    tempfile._name_sequence = CountedNames()  # type: ignore[attr-defined]
    hooks = load(backend) if backend_path else load_quickly(backend)
    jobs = os.environ.get("MAX_JOBS", "")
    if hook == "wheel" and backend.startswith("setuptools.") and jobs.isdigit() and int(jobs) > 1:
        compile_in_parallel(int(jobs))
    if hook == "wheel" and not backend_path:  # a project's own backend could do anything with that wheel
        leave_wheel_uncompressed(output)
    if hook in ("requires", "sdist-requires"):
        ask = getattr(hooks, "get_requires_for_build_" + ("wheel" if hook == "requires" else "sdist"), None)
        asked = ask(config_settings) if ask else []
        with open(os.path.join(output, "requires.json"), "w") as answer:
            json.dump(asked, answer)
    elif hasattr(hooks, "build_" + hook):
        getattr(hooks, "build_" + hook)(output, config_settings)
    else:
        sys.exit("The backend %s has no build_%s." % (backend, hook))


if __name__ == "__main__":
    call_hook(**native(json.loads(sys.argv[1])))
