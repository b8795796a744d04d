"""Usage: install_for_test.py PIP_FOLDER. Links /env's packages into this empty environment, then installs /wheels.

Everything that needs no wheel is done first. The worker creates /gate/prepare once the wheels are there, and /gate/go
once their test begins; either lets the installation start. Its output and its end wait for /gate/go.
"""

import gc
import glob
import os
import runpy
import shutil
import sys
import tempfile
import time
import traceback
import zipfile

KEPT = "/env"
SITE = glob.glob(os.path.join(sys.prefix, "lib/python*/site-packages"))[0]


def link_requirements():
    # type: () -> None
    """Link the requirements into site-packages, since the wheel's libraries may find theirs by a relative path."""
    for path in glob.glob(os.path.join(KEPT, "lib/python*/site-packages/*")):
        os.symlink(path, os.path.join(SITE, os.path.basename(path)))
    for folder, subfolders, names in os.walk(KEPT):
        subfolders[:] = [name for name in subfolders if name != "site-packages"]
        own = os.path.join(sys.prefix, os.path.relpath(folder, KEPT))
        for name in names:
            if not os.path.lexists(os.path.join(own, name)):
                if not os.path.isdir(own):
                    os.makedirs(own)
                link_or_adapt(os.path.join(folder, name), os.path.join(own, name))


def link_or_adapt(path, target):
    # type: (str, str) -> None
    with open(path, "rb") as file:
        if not file.readline(200).startswith(b"#!" + KEPT.encode() + b"/bin/python"):
            return os.symlink(path, target)
        with open(target, "wb") as script:
            script.write(b"#!" + sys.executable.encode() + b"\n" + file.read())
    return os.chmod(target, 0o755)


def make_room(wheel):
    # type: (str) -> None
    """Replace the link to any package that `wheel` shares with a requirement by a writable copy."""
    with zipfile.ZipFile(wheel) as archive:
        paths = [name.split("/") for name in archive.namelist()]
    for name in {path[2] if path[0].endswith(".data") and len(path) > 2 else path[0] for path in paths}:
        link = os.path.join(SITE, name)
        if os.path.islink(link):
            source = os.readlink(link)
            os.unlink(link)
            if os.path.isdir(source):
                shutil.copytree(source, link)


def warm_up_pip():
    # type: () -> None
    """Do what an installation would do first. Older versions of pip lack some of this, and newer ones may."""
    try:
        for name in ("cli.main", "commands.install", "resolution.resolvelib.resolver", "operations.install.wheel"):
            __import__("pip._internal." + name)
        sys.modules["pip._internal.network.session"].user_agent()
    except (ImportError, KeyError, AttributeError):
        pass


def main(pip_folder):
    # type: (str) -> None
    gc.disable()  # loading makes little garbage
    link_requirements()
    # The base Python's pip, which stays out of the environment.
    sys.path[0] = pip_folder
    import pip

    del sys.path[0]
    warm_up_pip()
    if hasattr(gc, "freeze"):
        gc.freeze()
    gc.enable()
    wait_for("prepare", "go")
    log, held = os.dup(1), tempfile.TemporaryFile()  # noqa: SIM115
    for stream in (1, 2):
        os.dup2(held.fileno(), stream)
    try:
        status = install(pip.__version__)
    except Exception:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    wait_for("go")
    held.seek(0)
    with os.fdopen(log, "wb") as output:
        shutil.copyfileobj(held, output)
    os._exit(status)  # the test need not wait while Python takes pip's modules apart


def wait_for(*names):
    # type: (str) -> None
    while not any(os.path.exists("/gate/" + name) for name in names):
        time.sleep(0.004)


def install(pip_version):
    # type: (str) -> int
    wheels = sorted(glob.glob("/wheels/*.whl"))
    for wheel in wheels:
        make_room(wheel)
    options = ["--quiet", "--no-deps", "--no-compile", "--no-cache-dir", "--ignore-installed"]
    options += ["--no-python-version-warning"] * (int(pip_version.split(".")[0]) < 22)
    sys.argv = ["pip", "install", "--no-warn-script-location"] + options + wheels
    try:
        runpy.run_module("pip.__main__", run_name="__main__")
    except SystemExit as ending:
        return int(ending.code or 0)
    return 0


if __name__ == "__main__":
    main(sys.argv[1])
