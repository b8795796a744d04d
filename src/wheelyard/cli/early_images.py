"""Assembles the example's images and Redis's layer while the service starts for the first time.

It is only a head start. The example's build waits for what is under way, makes what is missing, and reports any error.
"""

import logging
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from wheelyard.cli.service_log import start_logging
from wheelyard.core.damage import watching_for_damage
from wheelyard.core.errors import CancelledError, WheelyardError
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings, load_settings
from wheelyard.core.targets import DEFAULT_PYTHON, PYTHONS, Target

# The service's own start is one long chain, so it gets a core first. The layers with a Python come next, as they end
# with compiling its library on one core.
_NICENESS_WITH_A_PYTHON, _NICENESS = 6, 12
_STOP_SECONDS = 15
_WATCH_SECONDS = 0.2


def example_python() -> str:
    """Return the running Python's version if it is supported, so that the printed pip command works for the user."""
    version = "{}.{}".format(*sys.version_info)
    return version if version in PYTHONS else DEFAULT_PYTHON


@contextmanager
def assembling_example_images(settings: Settings) -> Iterator[None]:
    """Do that in another process during the block, if the data folder is still empty."""
    if any(settings.data.glob("*")):
        yield
        return
    command = [sys.executable, "-P", "-m", __name__, str(os.getpid())]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    (waiting := threading.Thread(target=process.wait, daemon=True)).start()
    try:
        yield
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                if waiting.is_alive():
                    os.killpg(process.pid, number)
            waiting.join(_STOP_SECONDS)


@contextmanager
def _quietly() -> Iterator[None]:
    """Only damage is reported here, since the build will not meet it again."""
    with suppress(WheelyardError, OSError), watching_for_damage(logging.getLogger(__name__).warning):
        yield


def _assemble(parent: int) -> None:
    import wheelyard.images.assembly  # noqa: F401 - once, and not in each process
    from wheelyard.images.layers import Layer, LayerRole, bare_image, locked_layer
    from wheelyard.workers.builder.setup import default_builder_image
    from wheelyard.workers.runtime.resources import WorkerResources

    start_logging((settings := load_settings()).log_format)
    resources, progress = WorkerResources(settings), Progress(lambda _: None)
    builder = default_builder_image(Target(example_python()))
    signal.signal(signal.SIGTERM, lambda *_: progress.stop(CancelledError()))

    def assemble(layer: Layer) -> None:
        if layer.role is not LayerRole.REDIS:
            os.nice(_NICENESS_WITH_A_PYTHON if layer.role in (LayerRole.PYTHON, LayerRole.HELPERS) else _NICENESS)
        with _quietly():
            resources.layers.layers([layer], progress)

    needs_redis = settings.redis_url is None and not shutil.which("redis-server")
    layers = [*[locked_layer(LayerRole.REDIS)] * needs_redis, *builder.layers]
    # Threads would wait for the interpreter's lock after each of their many file operations.
    forking = multiprocessing.get_context("fork")
    processes = [forking.Process(target=assemble, args=[layer]) for layer in layers]
    for process in processes:
        process.start()
    for process in processes:
        while process.is_alive():
            # A process misses a stop that comes as it is forked. And `up` sends none if it is killed.
            if progress.is_stopped or os.getppid() != parent:
                process.terminate()
            process.join(_WATCH_SECONDS)
    if os.getppid() == parent and resources.layers.has_all(builder.layers):
        for image in (builder, bare_image(builder)):
            progress.check()
            resources.sandbox.prepare(image, progress)


if __name__ == "__main__":
    with _quietly():
        _assemble(int(sys.argv[1]))
