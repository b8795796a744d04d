"""Usage: run_meson.py MESON ARGUMENT...

Runs Meson without the 31 seconds that it waits between its six tries of a download, which all get one answer.
"""

import importlib
import os
import runpy
import sys


def try_downloads_once():
    # type: () -> None
    try:
        importlib.import_module("mesonbuild.mesonmain")  # its modules import each other, and only this order is safe
        resolver = importlib.import_module("mesonbuild.wrap.wrap").Resolver
        resolver.get_data_with_backoff = resolver.get_data
    except (ImportError, AttributeError):
        pass  # another Meson only waits


if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    try_downloads_once()
    runpy.run_path(sys.argv[0], run_name="__main__")
