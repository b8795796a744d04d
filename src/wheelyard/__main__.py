"""Starts the command. Imports make many objects and no garbage, so the collector's passes only slow a start."""

import atexit
import gc

_OBJECTS_BETWEEN_PASSES = 50_000


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_PASSES)
    atexit.register(gc.freeze)
    from wheelyard.cli.main import main as run

    run()


if __name__ == "__main__":
    main()
