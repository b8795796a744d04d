"""A task's work folder. Its process holds a lock on it, so the folder of a killed process can be told apart."""

import fcntl
import logging
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from wheelyard.core.files import remove_tree
from wheelyard.core.installation import installation_id
from wheelyard.core.usage import locked
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sandbox.choice import open_docker

# These begin the owner's name for a task of the command line, and for a worker's attempt.
COMMAND, ATTEMPT = "command-", "build-"
_REMOVAL = "work-folder"
# Long enough for the success to be reported, which a removal beside it would slow.
_REMOVAL_DELAY_SECONDS = 0.03

_log = logging.getLogger(__name__)


@contextmanager
def work_folder(data: Path, owner: str) -> Iterator[Path]:
    work = data / "work"
    work.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        with locked(work.resolve(), fcntl.LOCK_SH):  # so that nobody sees the folder before it is locked
            folder = Path(tempfile.mkdtemp(dir=work, prefix=f"{owner}."))
            held.enter_context(locked(folder, fcntl.LOCK_EX))
        held.callback(remove_tree, folder)
        yield folder
        if owner.startswith(ATTEMPT):  # a worker reports the build's success without waiting for the removal
            threading.Thread(target=_release, args=[folder, held.pop_all()], name=_REMOVAL, daemon=False).start()


def _release(folder: Path, held: ExitStack) -> None:
    time.sleep(_REMOVAL_DELAY_SECONDS)
    try:
        held.close()
    except OSError as error:
        _log.warning("The work folder %s could not be removed: %s", folder, error)


def wait_for_removals() -> bool:
    """Wait until this process has removed the folders of its finished builds. Return whether there were any."""
    removals = [thread for thread in threading.enumerate() if thread.name == _REMOVAL and thread.is_alive()]
    for thread in removals:
        thread.join()
    return bool(removals)


def owner_of(folder: Path) -> str:
    return folder.name.partition(".")[0]


def _folders_of(data: Path, kind: str) -> dict[Path, bool]:
    """Map the work folder of each owner whose name begins with `kind` to whether its process still runs."""
    work = data / "work"
    if not work.exists():
        return {}
    with locked(work.resolve(), fcntl.LOCK_EX):
        return {folder: _is_locked(folder) for folder in work.glob(f"{kind}*")}


def stop_killed(resources: WorkerResources, kind: str = COMMAND) -> list[Path]:
    """Remove the containers of killed commands or attempts, and return the folders that those left."""
    settings, folders = resources.settings, _folders_of(resources.settings.data, kind)
    left = [folder for folder, runs in folders.items() if not runs]
    # A command that could not remove one build's folder may be running its next build.
    killed = set(map(owner_of, left)) - {owner_of(folder) for folder, runs in folders.items() if runs}
    # A command labels its containers with the data folder's id, even if the service takes its own from a database.
    if killed and (engine := open_docker(settings, resources.layers, installation_id(settings))):
        engine.remove_orphans(killed.__contains__)
    return left


def remove_killed_commands(resources: WorkerResources) -> None:
    """Remove what killed commands left: containers first, since those may still write to the folders."""
    remove_each(stop_killed(resources))


def remove_each(folders: Iterable[Path]) -> None:
    for folder in folders:
        try:
            remove_tree(folder)
        except OSError as error:
            _log.warning("The work folder %s could not be removed: %s", folder, error)


def _is_locked(folder: Path) -> bool:
    try:
        with locked(folder, fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError | FileNotFoundError)  # a live command has just removed it
