"""This machine's cores, memory and disk, and each build's share of them."""

import math
import os
import shutil
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wheelyard.core.errors import ServiceError, disk_full
from wheelyard.core.settings import Settings

# Some memory stays free for the service itself.
_MEMORY_SHARE = 0.85
_NO_SPACE = 1 << 20
_NO_INODES = 16
MEMORY_PER_JOB = 1 << 30
MEMORY_PER_CUDA_JOB = 3 << 30


@dataclass(frozen=True)
class Share:
    cores: int
    memory: int


def whole_machine() -> Share:
    return Share(len(os.sched_getaffinity(0)), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def within_own_limits() -> Share:
    """Return the cores and memory that this process's cgroup allows, as in a container."""
    machine, cores, memory = whole_machine(), math.inf, math.inf
    with suppress(OSError, ValueError):
        memory = int(Path("/sys/fs/cgroup/memory.max").read_text())
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = math.ceil(quota / period)
    return Share(int(min(machine.cores, cores)), int(min(machine.memory, memory)))


def share_of(settings: Settings, slots: int, machine: Share) -> Share:
    """Return one build's cores and memory. `slots` is the total over all workers on this machine."""
    memory = settings.memory_limit or int(machine.memory * _MEMORY_SHARE / slots)
    return Share(settings.jobs or max(machine.cores // slots, 1), memory)


def machine_id() -> str:
    """Return an id that is the same for all containers on one kernel, whatever their host names."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return socket.gethostname()


def disk_trouble(settings: Settings) -> ServiceError | None:
    """Return an error if free disk space is below the reserve, which lets the database still record failures."""
    for folder in (folder for folder in (settings.data, settings.cache) if folder.exists()):
        if (free := shutil.disk_usage(folder).free) < max(settings.disk_reserve, _NO_SPACE):
            return disk_full(f"{folder} has {free / 2**20:.0f} MiB left, which is less than WHEELYARD_DISK_RESERVE.")
        if _lacks_inodes(folder):
            return disk_full(f"The file system of {folder} has room for no more files (inodes).")
    return None


def is_disk_exhausted(settings: Settings) -> bool:
    """Return whether so little space is left that writes may have failed."""
    folders = (folder for folder in (settings.data, settings.cache) if folder.exists())
    return any(shutil.disk_usage(folder).free < _NO_SPACE or _lacks_inodes(folder) for folder in folders)


def _lacks_inodes(folder: Path) -> bool:
    status = os.statvfs(folder)
    return status.f_files > 0 and status.f_favail < _NO_INODES  # some file systems have no fixed number


def out_of_memory_kills() -> int:
    """Return how many processes the kernel has killed for lack of memory, on the whole machine."""
    with suppress(OSError):
        return int(dict(map(str.split, Path("/proc/vmstat").read_text().splitlines())).get("oom_kill", 0))
    return 0
