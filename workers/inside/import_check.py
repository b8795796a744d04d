"""Imports each top-level package and extension module of the given wheels, each in a process of its own."""

import importlib
import os
import re
import sys
import traceback
import zipfile

# Shipped by accident more often than meant for import, and they need tools that users do not have.
NOT_FOR_IMPORT = {"benchmarks", "conftest", "doc", "docs", "example", "examples", "setup", "test", "tests"}


def modules_of(wheel: str) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        members = {re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", name): name for name in archive.namelist()}
        modules = set()
        for path, member in members.items():
            *folders, filename = path.split("/")
            parts = [*folders, filename.partition(".")[0]]
            if not all(part.isidentifier() for part in parts):
                continue
            if filename.endswith(".so"):
                name = parts[-2] if parts[-1] == "__init__" and folders else parts[-1]
                # Without this symbol it is a plain library, for ctypes or for another module.
                if f"PyInit_{name}\0".encode() in archive.read(member):
                    modules.add(".".join(parts).removesuffix(".__init__"))
            elif filename == f"{parts[-1]}.py" and parts[-1] != "__main__":
                # The outermost real package; namespace folders above it have no code to try.
                depths = range(1, len(parts))
                depth = next((n for n in depths if "/".join([*parts[:n], "__init__.py"]) in members), None)
                modules.add(".".join(parts[: depth or max(len(folders), 1)]))
    wanted = {module for module in modules if not NOT_FOR_IMPORT & {module.split(".")[0]}}
    return sorted(wanted or modules)


def imports_cleanly(module: str) -> bool:
    child = os.fork()
    if child == 0:
        status = 1
        try:
            importlib.import_module(module)
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
    status = os.waitpid(child, 0)[1]
    crash = f" (signal {os.WTERMSIG(status)})" if os.WIFSIGNALED(status) else ""
    print(f"import {module}: {'FAILED' + crash if status else 'ok'}", flush=True)
    return status == 0


def main() -> int:
    modules = [module for wheel in sys.argv[1:] for module in modules_of(wheel)]
    if not modules:
        print("The wheel installs, and holds no module to import.")
    failed = [module for module in modules if not imports_cleanly(module)]
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
