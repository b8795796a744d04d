"""Runs a task's sandbox jobs, logs their output, and turns their failures into errors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.core.errors import BuildFailedError, CancelledError, WheelyardError
from wheelyard.core.progress import Progress
from wheelyard.images.layers import Image, Layer
from wheelyard.images.skeleton import USER_NAME
from wheelyard.workers.lock.revisions import CURRENT_REVISION
from wheelyard.workers.runtime.budget import JobBudget
from wheelyard.workers.runtime.disk import DiskGuard
from wheelyard.workers.runtime.folders import BuildFolders
from wheelyard.workers.runtime.lines import LineSplitter
from wheelyard.workers.runtime.paths import SCRIPTS
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.standard_mounts import StandardMounts
from wheelyard.workers.sandbox.interface import HOSTNAME, Job, Limits, Mount
from wheelyard.workers.sandbox.machine import out_of_memory_kills

_BASE_ENVIRONMENT = {
    "HOME": "/tmp/home",
    "LANG": "C.UTF-8",
    "LC_ALL": "C.UTF-8",
    "LOGNAME": USER_NAME,
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_INDEX": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "TZ": "UTC",
    "USER": USER_NAME,
}
_KILLED = 137
_WORDS_FOR_A_KILL = ("Killed", "killed", "SIGKILL", "signal 9", "Error 137", "code=137")

# Makes the error of a job from its exit code.
Failure = Callable[[int], BuildFailedError]


@dataclass
class JobRunner:
    resources: WorkerResources
    folders: BuildFolders
    budget: JobBudget
    progress: Progress
    standard_mounts: StandardMounts
    disk: DiskGuard
    # Labels this task's containers, so that they can be removed if the worker dies.
    owner: str
    revision: int = CURRENT_REVISION
    hostname: str = HOSTNAME
    # True for jobs that start early. They get less CPU time than the build's own.
    low_priority: bool = False
    _running: Progress | None = field(default=None, init=False)

    def prepare(self, image: Image) -> None:
        self.resources.sandbox.prepare(image, self.progress)

    def mount_of(self, layer: Layer) -> Mount:
        """Return a mount that adds a layer to a job whose image does not have it."""
        [stored] = self.resources.layers.layers([layer], self.progress)
        return Mount(stored.folder, str(stored.prefix))

    def stop_job(self, reason: WheelyardError) -> None:
        """Stop the running job, but not the task. Any thread may call this."""
        if running := self._running:
            running.stop(reason)

    def run(
        self,
        image: Image,
        command: Sequence[str],
        *,
        failure: Failure,
        mounts: Sequence[Mount] = (),
        env: Mapping[str, str] | None = None,
        workdir: str = SCRIPTS,
        temporary: Path | None = None,
        watch: Callable[[str], None] | None = None,
        network: bool = False,
        gpu: bool = False,
    ) -> None:
        """Run a job and log its output. `watch` also gets the output, in whole lines. `temporary` is the job's /tmp."""
        settings = self.resources.settings
        job = Job(
            image=image,
            command=command,
            env={**(image.base.env if image.base else {}), **_BASE_ENVIRONMENT, "PATH": image.path, **(env or {})},
            mounts=self.standard_mounts.added_to(mounts, self.revision, temporary or self.folders.new("tmp")),
            workdir=workdir,
            user=self.standard_mounts.user,
            limits=Limits(self.budget.memory, settings.process_limit, settings.timeout_seconds),
            owner=self.owner,
            network=network,
            gpu=gpu,
            hostname=self.hostname,
            aside=self.low_priority,
        )
        kills_before, tells_of_a_kill = out_of_memory_kills(), False

        def say(text: str) -> None:
            nonlocal tells_of_a_kill
            tells_of_a_kill = tells_of_a_kill or any(words in text for words in _WORDS_FOR_A_KILL)
            self.progress.say(text)
            if watch:
                watch(text)

        self._running = running = Progress(self.progress.say)
        try:
            with LineSplitter(say) as lines, self.progress.on_stop(lambda: running.stop(CancelledError())):
                ending = self.resources.sandbox.run(job, lines.feed, running)
        except CancelledError:
            self.progress.check()
            raise
        if full := self.disk.trouble(exact=True):
            self.progress.stop(full)
            raise full
        if ending.code == 0:
            return
        # Only Docker says whose process the kernel killed. The machine's count could be another job's.
        was_killed = (tells_of_a_kill or ending.code == _KILLED) and out_of_memory_kills() > kills_before
        raise self._out_of_memory() if ending.out_of_memory or was_killed else failure(ending.code)

    def _out_of_memory(self) -> BuildFailedError:
        budget = self.budget
        return BuildFailedError(
            "out-of-memory",
            f"The sandbox ran out of its {budget.memory / 2**30:.1f} GiB of memory with {budget.jobs} job(s).",
            "Raise WHEELYARD_MEMORY_LIMIT, give Docker's VM more, or name a larger worker with needs.memory.",
        )
