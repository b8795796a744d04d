"""The bubblewrap sandbox: the same layers as Docker runs, mounted from their folders."""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from wheelyard.core.errors import InputError, ServiceError
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.images.layers import Image, LayerRole, OwnImage
from wheelyard.images.store import LayerStore
from wheelyard.workers.sandbox import trial
from wheelyard.workers.sandbox.interface import Exit, Job, User
from wheelyard.workers.sandbox.machine import Share, within_own_limits
from wheelyard.workers.sandbox.namespaces import refusal

_NAMESPACES = ("--unshare-ipc", "--unshare-pid", "--unshare-uts", "--unshare-cgroup-try")
# --die-with-parent misses a worker that dies as the sandbox starts. So a shell beside bwrap kills their process group
# once its standard input closes, which only the worker holds open.
_WHILE_THE_WORKER_LIVES = (
    "/bin/sh",
    "-c",
    'exec 3<&0; { read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 & unset PWD; exec "$@" </dev/null 3<&-',
    "sandbox",
)
_NOTICE = "bubblewrap enforces no memory limit, no process limit and no system call filter."
_ADVICE = "Builds work. For those limits, use Docker."


class BubblewrapSandbox:
    name = "bubblewrap"
    has_gpu = False

    def __init__(self, layers: LayerStore, settings: Settings, instead_of: ServiceError | None = None) -> None:
        """`instead_of` says why no container engine is used."""
        self._layers = layers
        self._settings = settings
        self._instead_of = instead_of
        self._checked = False
        self.notice: str | None = f"{instead_of.message}. {_NOTICE}" if instead_of else _NOTICE
        self.advice = f"{_ADVICE} {instead_of.hint}" if instead_of else _ADVICE

    @property
    def capacity(self) -> Share:
        return within_own_limits()

    def describe(self) -> str:
        return "Builds run in bubblewrap."

    def trouble(self) -> None:
        return None

    def try_out(self) -> None:
        """Use this machine's own files as the root, so that no layer has to be assembled."""
        user = User.for_sandboxes()
        with trial.writable_mounts(self._settings, user) as mounts:
            argv = [*self._program(Progress(lambda _: None)), *_host_programs(), "--proc", "/proc", "--dev", "/dev"]
            argv += [part for mount in mounts for part in ("--bind", str(mount.source), mount.target)]
            change_user = _as_user(user, chroot=shutil.which("chroot", path="/usr/sbin:/usr/bin:/sbin") or "chroot")
            self._check([*argv, "--unshare-net", *change_user, "/bin/mkdir", *trial.folders_to_make(mounts)])
            trial.check(mounts, 0, b"")

    def own_image(self, name: str, progress: Progress) -> OwnImage:
        raise InputError(
            "image-needs-docker",
            f"The recipe names the image {name}, which bubblewrap cannot run.",
            "Build on a machine with Docker, or remove `image` from the recipe.",
        )

    def prepare(self, image: Image, progress: Progress, *, whole: bool = False) -> None:
        self._layers.assemble(image, progress, glance=True)
        if self._checked:
            return
        # Test bubblewrap before any job, so that a kernel that forbids it is not reported as the project's failure.
        self._check(
            [*self._isolation(image, progress), "--unshare-net", *_as_user(User.for_sandboxes()), "/usr/bin/true"]
        )
        self._checked = True

    def run(self, job: Job, output: Callable[[bytes], None], progress: Progress) -> Exit:
        argv = self._isolation(job.image, progress)
        if job.network:
            argv += [part for path in ("/etc/hosts", "/etc/resolv.conf") for part in ("--ro-bind-try", path, path)]
        else:
            argv.append("--unshare-net")
        for mount in job.mounts:
            argv += _create_parents(PurePosixPath(mount.target))
            argv += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
        argv += ["--hostname", job.hostname, "--remount-ro", "/", "--chdir", job.workdir, *_as_user(job.user)]
        # bwrap is process 1 in the sandbox, where its environment is readable, so give it an empty one.
        with subprocess.Popen(
            [*_WHILE_THE_WORKER_LIVES, *argv, *job.argv],
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # no terminal to type into, and one process group to kill
        ) as process:
            assert process.stdout is not None
            try:
                with progress.on_stop(partial(_kill, process)):
                    while chunk := os.read(process.stdout.fileno(), 1 << 16):
                        output(chunk)
                    return Exit(process.wait())
            finally:
                _kill(process)

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> int:
        return 0  # a sandbox ends together with the worker that started it

    def _check(self, argv: list[str]) -> None:
        ran = subprocess.run(argv, env={}, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if ran.returncode != 0:
            error = refusal(ran.stderr.strip())
            if engine := self._instead_of:
                raise ServiceError(error.code, f"{engine.message}. {error.message}", error.hint)
            raise error

    def _program(self, progress: Progress) -> list[str]:
        program = self._layers.host_program("bwrap", LayerRole.BUBBLEWRAP, progress)
        return [str(program), *_NAMESPACES, "--die-with-parent"]

    def _isolation(self, image: Image, progress: Progress) -> list[str]:
        *layers, skeleton = self._layers.assemble(image, progress)
        argv = [*self._program(progress), *_skeleton_mounts(skeleton.folder)]
        for layer in layers:
            argv += _create_parents(layer.prefix)
            argv += ["--ro-bind", str(layer.folder), str(layer.prefix)]
        return [*argv, "--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kill the whole group. While the sandbox's first process makes its mounts, it would outlive bwrap."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _create_parents(target: PurePosixPath) -> list[str]:
    """Return options that create the parents of a mount point. By default only root could read them."""
    return [argument for parent in reversed(target.parents[:-1]) for argument in ("--dir", str(parent))]


def _skeleton_mounts(root: Path) -> Iterator[str]:
    for path in sorted(root.iterdir()):
        if path.is_symlink():
            yield from ("--symlink", str(path.readlink()), f"/{path.name}")
        else:
            yield from ("--ro-bind", str(path), f"/{path.name}")


def _host_programs() -> list[str]:
    folders = ("/usr", "/bin", "/sbin", "/lib", "/lib64")
    return [part for folder in folders for part in ("--ro-bind-try", folder, folder)]


def _as_user(user: User, chroot: str = "/usr/bin/chroot") -> list[str]:
    """Return bwrap's last options, and the command prefix that runs the job as `user`."""
    if os.geteuid() != 0:
        return ["--unshare-user", "--cap-drop", "ALL", "--"]
    # A user namespace would only rename root, so really change user. That also drops these capabilities.
    needed = [argument for name in ("SETUID", "SETGID", "SYS_CHROOT") for argument in ("--cap-add", f"CAP_{name}")]
    change_user = [chroot, f"--userspec=+{user.uid}:+{user.gid}", "--groups=", "--skip-chdir", "/"]
    return ["--cap-drop", "ALL", *needed, "--", *change_user]
