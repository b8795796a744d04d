"""Usage: install_for_test.py PIP_FOLDER. Links /env's packages into this empty environment, then installs /wheels.

Everything that needs no wheel is done first, before waiting for the worker to create /gate/go.
"""

import glob
import os
import runpy
import shutil
import sys
import time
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


def main(pip_folder):
    # type: (str) -> None
    link_requirements()
    # The base Python's pip, which stays out of the environment.
    sys.path[0] = pip_folder
    import pip

    del sys.path[0]
    for name in ("cli.main", "commands.install", "resolution.resolvelib.resolver"):
        try:
            __import__("pip._internal." + name)
        except ImportError:
            break
    while not os.path.exists("/gate/go"):
        time.sleep(0.01)
    wheels = sorted(glob.glob("/wheels/*.whl"))
    for wheel in wheels:
        make_room(wheel)
    options = ["--quiet", "--no-deps", "--no-compile", "--no-cache-dir", "--ignore-installed"]
    options += ["--no-python-version-warning"] * (int(pip.__version__.split(".")[0]) < 22)
    sys.argv = ["pip", "install", "--no-warn-script-location"] + options + wheels
    runpy.run_module("pip.__main__", run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1])
