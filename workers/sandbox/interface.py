"""The interface that every sandbox implements, and the description of a job."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from wheelyard.core.errors import ServiceError
from wheelyard.core.progress import Progress
from wheelyard.images.layers import BASH, Image, OwnImage
from wheelyard.images.skeleton import FALLBACK_UID
from wheelyard.workers.sandbox.machine import Share

HOSTNAME = "wheelyard"

# The worker enforces the time limit. If the worker has died, the sandbox stops itself this much later.
_ORPHAN_GRACE_SECONDS = 60


@dataclass(frozen=True)
class User:
    uid: int
    gid: int

    @classmethod
    def for_sandboxes(cls) -> "User":
        """Return the worker's user, so that it can delete what a build wrote, or a fallback user instead of root."""
        return cls(FALLBACK_UID, FALLBACK_UID) if os.geteuid() == 0 else cls(os.geteuid(), os.getegid())


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Limits:
    memory_bytes: int
    processes: int
    seconds: float


@dataclass(frozen=True)
class Job:
    image: Image
    command: Sequence[str]
    env: Mapping[str, str]
    mounts: Sequence[Mount]
    workdir: str
    user: User
    limits: Limits
    # Identifies who started the container, so that orphans can be found.
    owner: str
    network: bool = False
    gpu: bool = False
    hostname: str = HOSTNAME
    # A background job, which gets less CPU than the build's main job.
    aside: bool = False

    @property
    def argv(self) -> list[str]:
        """The command, wrapped to run with a timeout, a clean environment, umask 022 and stderr joined to stdout."""
        deadline = f"{self.limits.seconds + _ORPHAN_GRACE_SECONDS:.0f}"
        programs = BASH.rpartition("/")[0]  # ours, since a user's image may have none
        return [
            *(f"{programs}/timeout", "--signal=KILL", deadline),
            *(f"{programs}/env", "-i", *(f"{name}={value}" for name, value in sorted(self.env.items()))),
            *(BASH, "-c", 'umask 022; exec "$@" 2>&1', "sandbox", *self.command),
        ]


@dataclass(frozen=True)
class Exit:
    code: int
    out_of_memory: bool = False


class Sandbox(Protocol):
    name: str
    # What this sandbox does not enforce, if anything, and what to do about that.
    notice: str | None
    advice: str

    @property
    def has_gpu(self) -> bool: ...

    @property
    def capacity(self) -> Share:
        """The cores and memory available to jobs. An engine in a VM has less than this machine."""

    def describe(self) -> str: ...

    def trouble(self) -> ServiceError | None:
        """Return why a job could not run now, or None. Returns within seconds."""

    def try_out(self) -> None:
        """Run a trivial program that writes to mounts in the data and cache folders. Raise the cause if it cannot."""

    def own_image(self, name: str, progress: Progress) -> OwnImage:
        """Pin an image that a recipe names."""

    def prepare(self, image: Image, progress: Progress, *, whole: bool = False) -> None:
        """Make the image ready to run, assembling it if need be. With `whole`, an engine can also run it without us."""

    def run(self, job: Job, output: Callable[[bytes], None], progress: Progress) -> Exit:
        """Run `job`, passing its output to `output`. No process of the job outlives this call."""

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> int:
        """Remove this installation's sandboxes whose owner is gone, and count them."""
