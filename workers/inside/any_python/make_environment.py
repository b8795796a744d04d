"""Usage: make_environment.py FOLDER TIME WHEEL_FOLDER...

Makes a virtual environment with those wheels. Unless TIME is 0, it is byte-compiled for read-only use.
From a wheel for another platform only the files for compiling are taken, replacing those of the same native wheel.
"""

import glob
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

STANDARD_LIBRARY = os.path.dirname(os.__file__)
VERSION = "python%d.%d" % sys.version_info[:2]


def link_python_2(folder):
    # type: (str) -> None
    """Make an environment for Python 2, which has no venv. A copied interpreter uses the library beside it."""
    library = os.path.join("lib", VERSION)
    for name in ("bin", "include", os.path.join(library, "site-packages")):
        os.makedirs(os.path.join(folder, name))
    shutil.copy(sys.executable, os.path.join(folder, "bin/python"))
    for name in ("python2", VERSION):
        os.symlink("python", os.path.join(folder, "bin", name))
    for pattern in ("include/python*", "lib/libpython*", os.path.join(library, "*")):
        for path in glob.glob(os.path.join(sys.prefix, pattern)):
            link = os.path.join(folder, os.path.relpath(path, sys.prefix))
            if not os.path.exists(link):
                os.symlink(path, link)


def install(python, wheels):
    # type: (str, list[str]) -> int
    """Install `wheels` with the base Python's pip, which is not added to the environment. Return pip's status."""
    pip = os.path.join(sysconfig.get_path("purelib"), "pip")
    runner = os.path.join(pip, "__pip-runner__.py")
    options = ["--quiet", "--no-deps", "--no-compile", "--no-cache-dir", "--ignore-installed"]
    if not os.path.exists(runner):
        runner, options = pip, options + ["--no-python-version-warning"]
    return subprocess.call([python, runner, "install", "--no-warn-script-location"] + options + wheels)


def compile_library(python, packages, time):
    # type: (str, str, int) -> None
    # Bytecode records its source's mtime, and the worker later sets every file's mtime to `time`.
    for folder, _, names in os.walk(packages):
        for name in names:
            os.utime(os.path.join(folder, name), (time, time))
    # Some packages ship files that do not compile, such as templates; that is no failure.
    in_parallel = ["-j0"] if sys.version_info[0] > 2 else []
    with open(os.devnull, "w") as nowhere:
        command = [python, "-W", "ignore", "-m", "compileall", "-q"] + in_parallel + [packages]
        subprocess.call(command, stdout=nowhere, stderr=nowhere)


def files_for_compiling(wheel):
    # type: (str) -> tuple[str, ...]
    """Return the endings of the files to take from a wheel for another platform, and none for a native wheel."""
    tags = wheel.rpartition("-")[2]
    if tags.startswith("win"):
        return (".h", ".hpp", ".lib")
    return (".h", ".hpp", ".a") if "linux" in tags and os.uname()[4] not in tags else ()


def main(folder, time, *wheel_folders):
    # type: (str, str, *str) -> int
    python = os.path.join(folder, "bin/python")
    if sys.version_info[0] == 2:
        link_python_2(folder)
    else:
        import venv

        venv.create(folder, symlinks=True)
    wheels = sorted(path for place in wheel_folders for path in glob.glob(os.path.join(place, "*.whl")))
    native = [wheel for wheel in wheels if not files_for_compiling(wheel)]
    status = install(python, native) if wheels else 0
    for wheel in filter(files_for_compiling, wheels):
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if name.endswith(files_for_compiling(wheel))]
            archive.extractall(os.path.join(folder, "lib", os.path.basename(STANDARD_LIBRARY), "site-packages"), names)
    if int(time) and wheels and not status:
        compile_library(python, glob.glob(os.path.join(folder, "lib/python*/site-packages"))[0], int(time))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
