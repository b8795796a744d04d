"""Loaded by each Python of a build for an emulated Linux. It is native, so it cannot load what the build makes.

A script that tries to, such as a generator of type stubs, is started again on the emulated Python.
"""

import _ctypes
import os
import sys
from importlib import machinery
from types import ModuleType

X86_64 = b"\x3e\x00"
NATIVE_SUFFIX = machinery.EXTENSION_SUFFIXES[0]
NATIVE_DLOPEN = _ctypes.dlopen
# Unlike getcwd, this does not fail in a folder that was removed.
FIRST_FOLDER = os.readlink("/proc/self/cwd")  # noqa: PTH115


def leave_if_foreign(path: str) -> None:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - pathlib is slow to import
            header = file.read(20)
    except OSError:
        return
    if not header.startswith(b"\x7fELF") or header[18:] == X86_64:
        return
    # The backend would repeat the whole build, and a script from standard input cannot be read twice.
    script = getattr(sys.modules["__main__"], "__file__", "")  # setuptools changes sys.argv
    if sys.argv[0] in ("", "-") or script.endswith("call_backend.py"):
        raise ImportError(f"the build's x86-64 Python cannot load {path}, which is for {os.uname().machine}")
    with open("/proc/self/cmdline", "rb") as file:  # noqa: PTH123
        arguments = os.fsdecode(file.read()).split("\0")[1:-1]
    folders = [os.environ.get("PYTHONPATH", ""), *(folder for folder in sys.path if folder.endswith("site-packages"))]
    python = os.environ["WHEELYARD_EMULATED_PYTHON"]
    os.chdir(FIRST_FOLDER)
    os.execve(python, [python, *arguments], dict(os.environ, PYTHONPATH=os.pathsep.join(folders)))


class ExtensionLoader(machinery.ExtensionFileLoader):
    def create_module(self, spec: machinery.ModuleSpec) -> ModuleType:
        leave_if_foreign(self.path)
        return super().create_module(spec)


def dlopen(name: str, *flags: int) -> int:
    if name and "/" in os.fsdecode(name):
        leave_if_foreign(name)
    return NATIVE_DLOPEN(name, *flags)


if "x86_64" in NATIVE_SUFFIX:
    # Some builds name their modules by the first suffix.
    machinery.EXTENSION_SUFFIXES.insert(0, NATIVE_SUFFIX.replace("x86_64", os.uname().machine))
    sys.path_hooks[-1] = machinery.FileFinder.path_hook(
        (ExtensionLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    sys.path_importer_cache.clear()
    _ctypes.dlopen = dlopen  # type: ignore[assignment]
