"""Runs a project's build, with the wrappers in place, and reports what it did."""

import filecmp
import glob
import json
import os
import random
import re
import resource
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from wheelyard.workers.inside.caching import Caching
from wheelyard.workers.inside.download_pauses import skip_download_pauses
from wheelyard.workers.inside.own_pip import offer_pip
from wheelyard.workers.inside.proxy import start_proxy
from wheelyard.workers.inside.wrappers import HOME, NOTES, Wrappers

# This file is in the output folder while before-build runs, so that the worker can tell which part failed.
BEFORE_BUILD_MARK = "before-build"

_OPEN_FILES = 65536
_MOST_REPORTED = 50
_DEFINES_A_MODULE = re.compile(rb"PyInit_|PyModExport_|Py_InitModule|PYBIND11_MODULE|NB_MODULE|BOOST_PYTHON_MODULE")


def run(shell: str, script: str, folder: str, env: dict[str, str]) -> None:
    if status := subprocess.run([shell, "-e", "-c", script], cwd=folder, env=env).returncode:
        sys.exit(status if status > 0 else 128 - status)


def exports_of(shell: str, script: str, folder: str, env: dict[str, str]) -> dict[str, str]:
    saved = HOME / "exported"
    save = f"{Path(shell).with_name('env')} -0 >{saved}"
    # Save twice, since the script may end with `exit` or replace the trap.
    run(shell, f"trap {shlex.quote(save)} EXIT\n{script}\n{save}", folder, env)
    if not saved.exists():
        return env
    pairs = (entry.partition("=") for entry in os.fsdecode(saved.read_bytes()).split("\0") if entry)
    return {name: value for name, _, value in pairs if name not in ("PWD", "OLDPWD", "SHLVL", "_")}


def file_times(project: Path) -> dict[Path, int]:
    times: dict[Path, int] = {}
    for folder, subfolders, names in os.walk(project):
        subfolders[:] = [name for name in subfolders if name != ".git"]
        for path in (Path(folder, name) for name in names):
            with suppress(OSError):  # the path may be longer than the system allows
                times[path] = path.lstat().st_mtime_ns
    return times


def collect(new_wheels: list[Path], folder: str, globs: list[str], requirements: str, output: Path) -> None:
    # Path.glob would refuse an absolute pattern.
    found = (glob.glob(each, root_dir=folder, recursive=True, include_hidden=True) for each in globs)  # noqa: PTH207
    wanted = {Path(os.path.normpath(Path(folder, name))) for names in found for name in names}
    for wheel in new_wheels:
        # `pip wheel` leaves the project's dependencies beside its own wheel.
        given = Path(requirements, wheel.name)
        if given.exists() and filecmp.cmp(given, wheel, shallow=False):
            continue
        if not globs or wheel in wanted or wheel.parent in wanted:
            shutil.copyfile(wheel, output / wheel.name)


def compilers_report(project: Path, sources: dict[Path, int]) -> dict[str, list[str]]:
    notes: defaultdict[str, set[str]] = defaultdict(set)
    for line in NOTES.read_text(errors="replace").splitlines() if NOTES.exists() else ():
        kind, _, subject = line.partition("\t")
        notes[kind].add(os.path.normpath(subject))
    failed = [path for path in map(Path, notes["failed"] - notes["made"]) if path.is_relative_to(project)]

    def is_module(path: Path) -> bool:
        if path.suffix == ".pyd":
            return True
        if path.suffix == ".so":
            return ".cpython-" in path.name or ".abi3." in path.name
        return path.is_file() and _DEFINES_A_MODULE.search(path.read_bytes()) is not None

    return {
        "native_flags": list(notes["native"]),
        "feature_flags": list(notes["feature"]),
        "foreign_flags": list(notes["foreign"]),
        "python_headers": list(notes["headers"]),
        "failed_modules": [str(path.relative_to(project)) for path in failed if is_module(path)],
        "failed_sources": [str(path.relative_to(project)) for path in failed if path in sources],
    }


def build(
    project: str,
    folder: str,
    env: dict[str, str],
    wrappers: dict[str, Any],
    before_build: str | None,
    script: str,
    wheels: list[str] | None,
    requirements: str,
    output: str,
    processors: int | None,
    caching: dict[str, Any] | None,
    network: bool,
    nginx: str | None,
    pip_for: str | None,
) -> None:
    """Run before-build and the build script, then write report.json. `wheels` is None if `script` fills `output`."""
    if processors and processors < len(allowed := sorted(os.sched_getaffinity(0))):
        os.sched_setaffinity(0, random.sample(allowed, processors))
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(_OPEN_FILES, hard), hard))
    if not network:
        skip_download_pauses()
    if nginx:
        start_proxy(nginx, wrappers["shell"], output)
    cache = Caching(**caching) if caching else None
    if cache:
        print("Building, with the project's compiler cache", flush=True)  # the worker waits for this line
        cache.start()
    root, env = Path(project), {**os.environ, **env}
    if pip_for:
        offer_pip(Path(pip_for), env.get("PATH", ""))
    tools, before = Wrappers(**wrappers), file_times(root)
    tools.install(env)
    try:
        if before_build:
            (unfinished := Path(output, BEFORE_BUILD_MARK)).touch()
            env = exports_of(tools.shell, before_build, project, env)
            unfinished.unlink()
            tools.install(env)
        run(tools.shell, script, folder, env)
    finally:
        use = cache.finish(Path(output)) if cache else None

    after = file_times(root)
    new_wheels = sorted(path for path, time in after.items() if path.suffix == ".whl" and before.get(path) != time)
    if wheels is not None:
        collect(new_wheels, folder, wheels, requirements, Path(output))
    report = compilers_report(root, before) | {
        "changed_files": [str(path.relative_to(root)) for path, time in before.items() if after.get(path) != time],
        "new_wheels": [os.path.relpath(path, folder) for path in new_wheels],
    }
    lists = {key: sorted(items)[:_MOST_REPORTED] for key, items in report.items()}
    text = json.dumps({**lists, "cache": use, "library_path": env.get("LD_LIBRARY_PATH", "")}, ensure_ascii=False)
    Path(output, "report.json").write_text(text, errors="replace")


if __name__ == "__main__":
    build(**json.loads(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # the repair need not wait while Python takes its modules apart
