"""The sandbox on a container engine that serves Docker's API: Docker itself, or Podman."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import docker
import docker.errors
import docker.types
import docker.utils.socket

from wheelyard.core.errors import ServiceError
from wheelyard.core.files import digest_of, write_atomically
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.images.hollow import hollow_tag, mounted_layers
from wheelyard.images.layers import Image, OwnImage
from wheelyard.images.skeleton import account_files, loader_configuration
from wheelyard.images.store import LayerStore
from wheelyard.workers.sandbox import trial
from wheelyard.workers.sandbox.docker_api import ENGINE_ERRORS, ENGINE_HINT, connect, engine_errors
from wheelyard.workers.sandbox.docker_images import EngineImage, EngineImages
from wheelyard.workers.sandbox.engine_traits import EngineTraits, Options, cdi_gpu
from wheelyard.workers.sandbox.frames import unframed
from wheelyard.workers.sandbox.interface import Exit, Job, Limits, Mount, User
from wheelyard.workers.sandbox.machine import Share, machine_id, whole_machine

INSTALLATION_LABEL = "dev.wheelyard.installation"
OWNER_LABEL = "dev.wheelyard.owner"

# A device of NVIDIA's driver on Linux, and the one that stands for it in WSL.
GPU_DEVICES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))
# Docker and Podman each put one of these in a container.
_CONTAINER_MARKS = (Path("/.dockerenv"), Path("/run/.containerenv"))
# CPU shares of a background job. Docker's default is 1024.
_BACKGROUND_CPU_SHARES = 128
# The loopback names that Docker gives a container with no network. Adding the host name would change `getfqdn()`.
_HOSTS = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
_PING_SECONDS = 10
_LOADING_SECONDS = 1800
_TRIAL_LIMITS = Limits(memory_bytes=64 << 20, processes=64, seconds=60)


class DockerSandbox:
    name = "docker"
    advice = "Builds work. Those limits need the memory and pids cgroups, and cgroup v2 if the engine is rootless."

    def __init__(self, layers: LayerStore, installation: str, settings: Settings) -> None:
        self._layers = layers
        self._installation = installation
        self._settings = settings
        self._records = settings.cache / "images"
        timeout_seconds = settings.engine_timeout_seconds
        with engine_errors("No Docker engine answers"):
            self._quick_api = connect(min(timeout_seconds, _PING_SECONDS))
            self._api = connect(timeout_seconds, like=self._quick_api)
            own_mounts = self._own_mounts()
            self._traits = EngineTraits(self._api.info(), self._api.version(), hosts_the_worker=bool(own_mounts))
        self._engine_paths = settings.engine_paths or own_mounts
        patient_api = connect(_LOADING_SECONDS, like=self._api)
        self._images = EngineImages(self._api, patient_api, layers, self._records, self._traits.has_containerd_store)
        self.notice = self._traits.notice

    @property
    def has_gpu(self) -> bool:
        return self._gpu_options is not None

    @property
    def capacity(self) -> Share:
        return Share(min(whole_machine().cores, self._traits.cores), self._traits.memory)

    def describe(self) -> str:
        return self._traits.description

    def trouble(self) -> ServiceError | None:
        try:
            with engine_errors("Docker does not answer"):
                self._quick_api.ping()
        except ServiceError as error:
            return error
        return None

    def try_out(self) -> None:
        self._forget_trial()
        try:
            self._run_trial({})
        except ServiceError as error:
            cause, hint = self._traits.likely_cause(error.message)
            message = f"{self._traits.product} answers, but cannot run builds{cause}. {error.message}"
            raise ServiceError("docker-failed", message.rstrip("."), hint) from error
        write_atomically(self._records / "trial", self._circumstances())

    def get_ready(self) -> None:
        """Tidy up, and try the engine out unless it has passed in the same circumstances: that takes a while."""
        self._remove_idle_containers()
        record = self._records / "trial"
        with suppress(OSError):  # a full disk is not the engine's fault, and a worker must start to free it
            if not record.exists() or record.read_text() != self._circumstances():
                self.try_out()

    def own_image(self, name: str, progress: Progress) -> OwnImage:
        return self._images.pin(name, progress)

    def prepare(self, image: Image, progress: Progress, *, whole: bool = False) -> None:
        if image.base:
            self._layers.layers(image.layers, progress)
        else:
            self._images.provide(image, progress, hollow=not whole and self._runs_hollow(image))

    def run(self, job: Job, output: Callable[[bytes], None], progress: Progress) -> Exit:
        progress.check()
        with engine_errors("Docker did not create the container"):
            try:
                container = self._create_for(job, progress)
            except docker.errors.NotFound:
                self.prepare(job.image, progress)  # someone has pruned it since
                container = self._create_for(job, progress)
        try:
            return self._run_container(container, output, progress)
        except ServiceError:
            self._forget_trial()  # so that the next process finds out whether the engine still works
            raise

    def our_images(self) -> list[EngineImage]:
        return self._images.ours()

    def remove_image(self, image: EngineImage) -> bool:
        return self._images.remove(image.tag or image.id)

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> int:
        orphans = [each for each in self._our_containers() if is_orphan(each["Labels"].get(OWNER_LABEL, ""))]
        for container in orphans:
            self._remove(container["Id"])
        return len(orphans)

    def _our_containers(self) -> list[dict[str, Any]]:
        with engine_errors("Docker did not list its containers"):
            return list(self._api.containers(all=True, filters={"label": f"{INSTALLATION_LABEL}={self._installation}"}))

    def _remove_idle_containers(self) -> None:
        """Remove what a killed process left: containers that never started, or that do not remove themselves."""
        long_ago = datetime.now(UTC) - timedelta(seconds=2 * self._settings.engine_timeout_seconds)
        for container in (each["Id"] for each in self._our_containers() if each["State"] not in ("running", "paused")):
            with suppress(*ENGINE_ERRORS):
                found = self._api.inspect_container(container)
                if max(map(datetime.fromisoformat, (found["Created"], found["State"]["FinishedAt"]))) < long_ago:
                    self._remove(container)

    def _circumstances(self) -> str:
        """What a trial's result depends on. A VM shares whole top folders, such as /home."""
        engine = [os.environ.get("DOCKER_HOST"), self._traits.description, self._engine_paths]
        return digest_of([*engine, machine_id(), os.geteuid(), self._settings.data.parts[:2]])

    def _forget_trial(self) -> None:
        (self._records / "trial").unlink(missing_ok=True)

    def _run_trial(self, options: Options) -> None:
        silent, user, said = Progress(lambda _: None), User.for_sandboxes(), bytearray()
        if not self._images.has(trial.TAG):
            with trial.image_archive() as archive:
                self._images.load(archive, silent)
        with trial.writable_mounts(self._settings, user) as mounts:
            with engine_errors("It did not create a container"):
                command = [trial.PROGRAM, *trial.folders_to_make(mounts)]
                container = self._create(trial.TAG, command, mounts, user, _TRIAL_LIMITS, "trial", options)
            trial.check(mounts, self._run_container(container, said.extend, silent).code, bytes(said))

    @cached_property
    def _gpu_options(self) -> Options | None:
        """The way in which this engine gives a container the GPUs. No API tells that, so each way is tried."""
        wanted = self._settings.gpu
        if wanted == "off" or (wanted == "auto" and not any(device.exists() for device in GPU_DEVICES)):
            return None
        ways = self._traits.ways_to_ask_for_gpus
        # An older Podman ignores any request for a device, even for one that does not exist.
        if (working := next(filter(self._starts_with, ways), None)) and not self._starts_with(cdi_gpu("absent")):
            return working
        # The test's container then reports the engine's own error.
        return ways[0] if wanted == "on" or self._traits.has_nvidia_runtime else None

    def _starts_with(self, options: Options) -> bool:
        with suppress(ServiceError):
            self._run_trial(options)
            return True
        return False

    def _run_container(self, container: str, output: Callable[[bytes], None], progress: Progress) -> Exit:
        ending, events = None, None
        try:
            # An auto-removed container takes its output and its exit code with it, so listen before starting.
            # `since` replays what happens while the engine is still setting the subscription up.
            with engine_errors("Docker did not start the container"):
                stream = self._attach(container)
                if self._traits.reports_oom_events:
                    events = self._api.events(since=1, filters={"container": container}, decode=True)

            def close_streams() -> None:
                for waiting in filter(None, (stream, events)):
                    with suppress(*ENGINE_ERRORS):
                        waiting.close()

            def stop() -> None:
                if not self._remove(container):
                    close_streams()

            with self._watching_engine(close_streams):
                with engine_errors("Docker did not start the container"):
                    self._api.start(container)
                with progress.on_stop(stop):
                    for chunk in stream:
                        output(chunk)
                    ending = _wait_for_ending(events) if events else self._wait_for_exit(container, progress)
            if events and ending.code == 0:
                threading.Thread(target=self._wait_for_removal, args=[container], name="removal", daemon=False).start()
            return ending
        finally:
            if ending is None or events is None:
                self._remove(container)

    def _wait_for_removal(self, container: str) -> None:
        """Only the end of this process waits for it, so that a command leaves no container behind."""
        with suppress(*ENGINE_ERRORS):
            self._api.wait(container, timeout=_PING_SECONDS, condition="removed")

    def _wait_for_exit(self, container: str, progress: Progress) -> Exit:
        with engine_errors("Docker stopped answering while the container ran"):
            try:
                code = self._api.wait(container, timeout=self._api.timeout)["StatusCode"]
                return Exit(code, self._api.inspect_container(container)["State"]["OOMKilled"])
            finally:
                progress.check()  # a stop removes the container

    def _attach(self, container: str) -> "docker.types.CancellableStream[bytes]":
        connection: Any = self._api.attach_socket(container)
        pieces = unframed(partial(docker.utils.socket.read, connection))
        return docker.types.CancellableStream(pieces, connection._response)

    @contextmanager
    def _watching_engine(self, close_streams: Callable[[], None]) -> Iterator[None]:
        """Ping the engine during the block, and call `close_streams` if it stops answering.

        The output stream alone cannot tell a silent container from a frozen engine.
        """
        timeout_seconds, over = self._settings.engine_timeout_seconds, threading.Event()

        def watch() -> None:
            answered = time.monotonic()
            while time.monotonic() - answered < timeout_seconds:
                if over.wait(timeout_seconds / 4):
                    return
                answered = answered if self.trouble() else time.monotonic()
            close_streams()

        threading.Thread(target=watch, name="engine-watch", daemon=True).start()
        try:
            yield
        finally:
            over.set()
            close_streams()

    def _own_mounts(self) -> dict[str, str]:
        """If this worker runs in a container, map its mount points to their paths on the engine's host."""
        with suppress(docker.errors.NotFound):
            if any(mark.exists() for mark in _CONTAINER_MARKS):
                mounts = self._api.inspect_container(socket.gethostname())["Mounts"]
                return {mount["Destination"]: mount["Source"] for mount in mounts}
        return {}

    def _create_for(self, job: Job, progress: Progress) -> str:
        base = job.image.base
        hollow = not base and self._runs_hollow(job.image)
        layers = self._layers.layers(job.image.layers if base else mounted_layers(job.image) * hollow, progress)
        mounts = [*(Mount(layer.folder, str(layer.prefix)) for layer in layers), *job.mounts]
        options, files = dict(self._gpu_options or {}) if job.gpu else {}, {}
        is_unplugged = not job.network and self._traits.can_skip_network_setup
        if job.network:
            options["NetworkMode"] = self._settings.docker_network
        elif is_unplugged:
            files["hosts"] = _HOSTS
        if job.aside and not self._traits.is_rootless:  # systemd often withholds the CPU controller from users
            options["CpuShares"] = _BACKGROUND_CPU_SHARES
        if job.gpu and not base:
            # NVIDIA's toolkit names the driver's folders there, and then runs ldconfig.
            files["ld.so.conf"] = f"include /etc/ld.so.conf.d/*.conf\n{loader_configuration(job.image)}"
        if (inside := self._traits.user_inside(job.user)) != job.user:
            files |= account_files(inside.uid, inside.gid)
            # With uid 0, tar would try to restore owners, and fail.
            job = replace(job, env={"TAR_OPTIONS": "--no-same-owner --no-same-permissions", **job.env})
        by_target = {mount.target: mount for mount in (*mounts, *self._in_etc(files))}
        image = (base and base.id_in_engine) or (hollow_tag(job.image) if hollow else job.image.tag)
        place = {"hostname": job.hostname, "working_dir": job.workdir, "network_disabled": is_unplugged}
        return self._create(image, job.argv, by_target.values(), job.user, job.limits, job.owner, options, **place)

    def _create(
        self,
        image: str,
        command: list[str],
        mounts: Iterable[Mount],
        user: User,
        limits: Limits,
        owner: str,
        options: Options,
        **place: Any,
    ) -> str:
        host_config = self._api.create_host_config(
            # Without the event, only a container that still exists can tell that it ran out of memory.
            auto_remove=self._traits.reports_oom_events,
            init=True,
            network_mode="none",
            read_only=True,
            cap_drop=["ALL"],
            mem_limit=limits.memory_bytes,
            memswap_limit=limits.memory_bytes,
            pids_limit=limits.processes,
            log_config=docker.types.LogConfig(type="none"),
            mounts=[
                docker.types.Mount(
                    mount.target, self._path_on_engine(mount.source), "bind", read_only=not mount.writable
                )
                for mount in mounts
            ],
        )
        host_config.update({**self._traits.security_options(user), **options})
        inside = self._traits.user_inside(user)
        created = self._api.create_container(
            image,
            command,
            entrypoint=[""],
            user=f"{inside.uid}:{inside.gid}",
            labels={INSTALLATION_LABEL: self._installation, OWNER_LABEL: owner},
            host_config=host_config,
            use_config_proxy=False,
            **place,
        )
        return str(created["Id"])

    def _in_etc(self, files: Mapping[str, str]) -> Iterator[Mount]:
        for name, text in files.items():
            if not (path := self._records / f"{name}-{digest_of(text)[:16]}").exists():
                write_atomically(path, text)
            yield Mount(path, f"/etc/{name}")

    def _runs_hollow(self, image: Image) -> bool:
        """Say whether to bind-mount the layers from our own folders, as reading through fuse-overlayfs is slow."""
        if self._traits.storage_driver != "fuse-overlayfs":
            return False
        return self._layers.has_all(image.layers) or not self._images.has(image.tag)

    def _path_on_engine(self, path: Path) -> str:
        """Return `path` as the engine's host sees it, which differs when the worker itself runs in a container."""
        for ours in sorted(self._engine_paths, key=len, reverse=True):
            if path.is_relative_to(ours):
                return str(self._engine_paths[ours] / path.relative_to(ours))
        return str(path)

    def _remove(self, container: str) -> bool:
        """Remove a container. Return False if the engine does not answer; the orphan sweep then removes it later."""
        try:
            self._api.remove_container(container, v=True, force=True)
        except docker.errors.APIError:
            pass  # already removed, or being removed
        except ENGINE_ERRORS:
            return False
        return True


def _wait_for_ending(events: Iterable[dict[str, Any]]) -> Exit:
    """After a failure, wait until the container is removed: `oom` can come after `die`."""
    code, out_of_memory = None, False
    for event in events:
        if event["Action"] == "oom":
            out_of_memory = True
        elif event["Action"] == "die":
            code = int(event["Actor"]["Attributes"]["exitCode"])
        if code == 0 or (event["Action"] == "destroy" and code is not None):
            return Exit(code, out_of_memory)
    raise ServiceError("docker-failed", "Docker stopped answering while the container ran.", ENGINE_HINT)
