"""Checks this machine for what builds need."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

import httpx
import redis
from pydantic import BaseModel

from wheelyard.core.addresses import hide_credentials, local_path_of
from wheelyard.core.errors import WheelyardError, as_wheelyard_error
from wheelyard.core.targets import minimum_driver, variant_of
from wheelyard.core.toolchains import CUDAS
from wheelyard.core.upstreams import main_index_url
from wheelyard.images.conda import channel_url
from wheelyard.service.broker import connect_to_redis, redis_socket
from wheelyard.service.database.encryption.health import examine_key
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sandbox.machine import MEMORY_PER_CUDA_JOB, MEMORY_PER_JOB, share_of, whole_machine

_GIB = 1 << 30
# A builder image with its packages, and room for a middling build.
_COMFORTABLE_DISK = 10 * _GIB
_PATIENCE_SECONDS = 10
_VM_ADVICE = "Give the VM more: in Docker Desktop under Settings, Resources; for WSL in .wslconfig."

Status = Literal["ok", "warning", "error"]
_Result = tuple[Status, str] | tuple[Status, str, str]


class Check(BaseModel, frozen=True):
    name: str
    status: Status
    message: str
    hint: str | None = None


class Doctor:
    def __init__(self, resources: WorkerResources) -> None:
        self._resources = resources
        self._settings = resources.settings

    def examine(self) -> list[Check]:
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda entry: _run(*entry), self._checks()))

    def _checks(self) -> Iterator[tuple[str, Callable[[], _Result]]]:
        settings = self._settings
        yield from (("sandbox", self._sandbox), ("cores", self._cores), ("memory", self._memory), ("git", _git))
        yield "data", partial(self._disk, "data")
        yield "cache", partial(self._disk, "cache")
        if settings.storage_url:
            yield "bucket", self._bucket
        yield "secret key", lambda: ("ok", examine_key(settings))
        yield "redis", self._redis
        channel = channel_url(settings.conda_channel)
        yield "conda channel", partial(self._mirror, channel, "noarch/repodata.json", "WHEELYARD_CONDA_CHANNEL")
        index = main_index_url(settings.python_index)
        yield "python index", partial(self._mirror, index, "pip/", "WHEELYARD_PYTHON_INDEX")
        for url in settings.upstream_indexes.urls(index):
            yield "upstream index", partial(self._upstream, url)
        for mirror in settings.git_mirrors.values():
            if mirror.startswith(("http://", "https://")) or local_path_of(mirror):
                yield "git mirror", partial(self._mirror, mirror, "", "WHEELYARD_GIT_MIRRORS")
        yield "gpu", self._gpu

    def _sandbox(self) -> _Result:
        sandbox = self._resources.sandbox
        if trouble := sandbox.trouble():
            raise trouble
        sandbox.try_out()
        return (
            ("warning", f"{sandbox.describe()} {sandbox.notice}", sandbox.advice)
            if sandbox.notice
            else ("ok", sandbox.describe())
        )

    def _cores(self) -> _Result:
        capacity, host = self._resources.sandbox.capacity, whole_machine()
        jobs = share_of(self._settings, self._settings.slots, capacity).cores
        message = f"The sandbox has {capacity.cores}, and a build runs {jobs} job{'s' * (jobs > 1)}."
        return (
            ("warning", f"{message} This machine has {host.cores}.", _VM_ADVICE)
            if capacity.cores < host.cores
            else ("ok", message)
        )

    def _memory(self) -> _Result:
        capacity, host = self._resources.sandbox.capacity, whole_machine()
        share = share_of(self._settings, self._settings.slots, capacity)
        jobs = [min(share.memory // each, share.cores) for each in (MEMORY_PER_JOB, MEMORY_PER_CUDA_JOB)]
        message = f"The sandbox has {capacity.memory / _GIB:.1f} GiB, and a build gets {share.memory / _GIB:.1f}."
        if capacity.memory < host.memory * 0.9:
            message += f" This machine has {host.memory / _GIB:.1f}."
        if jobs[0] < share.cores or jobs[1] == 0:
            return "warning", f"{message} That is enough for {jobs[0]} jobs, or {jobs[1]} with CUDA.", _VM_ADVICE
        return "ok", message

    def _disk(self, name: str) -> _Result:
        folder = getattr(self._settings, name)
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
        free = shutil.disk_usage(nearest).free
        message = f"{folder} has {free / _GIB:.1f} GiB free."
        if free >= max(_COMFORTABLE_DISK, self._settings.disk_reserve):
            return "ok", message
        hint = f"Free some space with `wheelyard gc`, or move WHEELYARD_{name.upper()}."
        return "error" if free < self._settings.disk_reserve else "warning", message, hint

    def _bucket(self) -> _Result:
        storage, key = self._resources.artifacts.storage, "doctor"
        storage.write(key, b"")
        storage.entry(key)
        storage.delete(key)
        storage.entry(key)  # for a missing file, this lists the bucket
        return "ok", f"{self._settings.storage_url} can be listed, read and written."

    def _redis(self) -> _Result:
        url, private = self._settings.redis_url, redis_socket(self._settings)
        if url is None and not private.exists():
            return "ok", "None is set; `wheelyard up` starts its own."
        address = url.replace("redis+socket://", "unix://") if url else f"unix://{private}"
        shown = address.rpartition("@")[2]
        try:
            with connect_to_redis(self._settings, timeout=3) as client:
                client.ping()
        except (redis.RedisError, ValueError) as error:
            hint = "Start it, or correct WHEELYARD_REDIS_URL." if url else "Start `wheelyard up` again."
            return "error" if url else "warning", f"{shown} does not answer: {error}", hint
        return "ok", f"{shown} answers."

    def _upstream(self, url: str) -> _Result:
        result = self._mirror(url, "", "WHEELYARD_UPSTREAM_INDEXES", has_top_page=True)
        if result[1].endswith("HTTP 404."):
            return "warning", result[1], "Check its path. An index may lack a top page, but a wrong path has no names."
        return result

    def _mirror(self, base: str, page: str, setting: str, *, has_top_page: bool = False) -> _Result:
        shown, hint = hide_credentials(base), f"Check the network, the proxy variables and {setting}."
        if path := local_path_of(base):
            return ("ok", f"{shown} exists.") if (path / page).exists() else ("error", f"{shown} is not there.", hint)
        try:
            client = self._resources.downloader.client
            with client.stream("GET", base + page, timeout=_PATIENCE_SECONDS, follow_redirects=True) as response:
                status = response.status_code
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return "error", hide_credentials(f"{shown} does not answer: {error}"), hint
        # A git host need not have a page at the top.
        if status < (400 if page or has_top_page else 500):
            return "ok", f"{shown} answers."
        return "error", f"{shown} answers HTTP {status}.", hint

    def _gpu(self) -> _Result:
        if shutil.which("nvidia-smi") is None:
            return "ok", "There is no NVIDIA driver. CUDA wheels are built and imported, but not run."
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, timeout=_PATIENCE_SECONDS)
        driver = answer.stdout.strip().partition("\n")[0]
        if answer.returncode or not driver.partition(".")[0].isdigit():
            return (
                "warning",
                f"nvidia-smi fails: {driver or answer.stderr.strip()}",
                "Install the driver again, or reboot.",
            )
        needed = {cuda: int(minimum_driver(variant_of(cuda)) or 0) for cuda in CUDAS}
        if lacking := [cuda for cuda, least in needed.items() if int(driver.partition(".")[0]) < least]:
            hint = f"Update it to {max(needed.values())} or newer to run those wheels. They can still be built."
            return "warning", f"Driver {driver} is too old for CUDA {_span_of(lacking)}.", hint
        message = f"Driver {driver} runs CUDA {_span_of(list(CUDAS))}."
        if not self._resources.sandbox.has_gpu:
            return (
                "warning",
                f"{message} The sandbox gets no GPU.",
                "Install NVIDIA's container toolkit, and restart Docker. Podman needs `nvidia-ctk cdi generate`.",
            )
        return "ok", message


def _span_of(versions: list[str]) -> str:
    return " to ".join(dict.fromkeys((versions[0], versions[-1])))


def _git() -> _Result:
    return ("ok", path) if (path := shutil.which("git")) else ("error", "git is not on PATH.", "Install git.")


def _run(name: str, check: Callable[[], _Result]) -> Check:
    try:
        status, message, *hint = check()
    except (WheelyardError, OSError, subprocess.TimeoutExpired) as exception:
        error = as_wheelyard_error(exception)
        return Check(name=name, status="error", message=error.message, hint=error.hint)
    return Check(name=name, status=status, message=message, hint=hint[0] if hint else None)
