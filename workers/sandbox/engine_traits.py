"""How a container engine differs from Docker run by root on this machine, and what a container then needs."""

import os
from collections.abc import Mapping
from typing import Any

from wheelyard.workers.sandbox.interface import User

# Fields of the API's HostConfig.
Options = Mapping[str, object]


def cdi_gpu(name: str) -> Options:
    return {"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": [f"nvidia.com/gpu={name}"]}]}


class EngineTraits:
    def __init__(self, info: Mapping[str, Any], version: Mapping[str, Any], *, hosts_the_worker: bool = False) -> None:
        """`info` and `version` are the engine's answers. With `hosts_the_worker`, we run in one of its containers."""
        self._info = info
        self._hosts_the_worker = hosts_the_worker
        self._security = {each.partition(",")[0].removeprefix("name=") for each in info.get("SecurityOptions") or ()}
        self._is_podman = any("Podman" in part["Name"] for part in version.get("Components") or ())
        self.product = "Podman" if self._is_podman else "Docker"
        self.cores: int = info["NCPU"]
        self.memory: int = info["MemTotal"]
        self.storage_driver: str = info["Driver"]
        self.is_rootless = "rootless" in self._security
        self.has_containerd_store = "io.containerd.snapshotter" in str(info.get("DriverStatus"))
        self.has_nvidia_runtime = "nvidia" in (info.get("Runtimes") or {})
        self.reports_oom_events = not self._is_podman
        # Even for the network "none", Docker's setup takes half of a container's start. Without it a container still
        # has a network namespace of its own, with only loopback, but no /etc/hosts.
        self.can_skip_network_setup = not self._is_podman

    @property
    def description(self) -> str:
        modes = {
            ", rootless": self.is_rootless,
            ", containerd image store": self.has_containerd_store,
            ", without SELinux labels on sandboxes": "selinux" in self._security,
            ", without userns-remap for sandboxes": "userns" in self._security,
        }
        summary = "{ServerVersion} on {OperatingSystem}, with {Driver}".format_map(self._info)
        return f"{self.product} {summary}{''.join(text for text, applies in modes.items() if applies)}."

    @property
    def notice(self) -> str | None:
        # Podman claims every limit, even where it ignores them.
        ignored = self.is_rootless and self._info.get("CgroupVersion") == "1"
        limits = {"memory": "MemoryLimit", "process": "PidsLimit"}
        if not (lacking := [name for name, key in limits.items() if ignored or self._info.get(key) is False]):
            return None
        return f"{self.product} enforces no {' and no '.join(f'{name} limit' for name in lacking)} here."

    @property
    def ways_to_ask_for_gpus(self) -> list[Options]:
        """NVIDIA's toolkit serves `--gpus` with a hook, or describes a CDI device. Podman knows only the device."""
        through_hook = {"DeviceRequests": [{"Count": -1, "Capabilities": [["gpu"]]}]}
        return [cdi_gpu("all")] if self._is_podman else [through_hook, cdi_gpu("all")]

    def user_inside(self, user: User) -> User:
        """Return who a job must be in its container, to be `user` on the mounts."""
        return User(0, 0) if self._makes_root_of(user) and not self._is_podman else user

    def security_options(self, user: User) -> Options:
        # Labelling the mounts instead would walk through every layer at each start, and fail on NFS.
        unlabelled = ["label=disable"] * ("selinux" in self._security)
        options: dict[str, object] = {"SecurityOpt": ["no-new-privileges", *unlabelled]}
        if self._is_podman and self._makes_root_of(user):
            options["UsernsMode"] = "keep-id"
        elif "userns" in self._security:
            options["UsernsMode"] = "host"  # a remapped user could not write to the worker's folders
        return options

    def likely_cause(self, failure: str) -> tuple[str, str]:
        """Explain why a trial container failed. Return a clause for the message, which may be empty, and a hint."""
        said = failure.lower()
        denied = "permission denied" in said or "not permitted" in said
        unseen = any(text in said for text in ("path does not exist", "mounts denied", "statfs", "did not arrive"))
        if "catatonit" in said or "container-init" in said:
            return ": it lacks an init program", "Install catatonit."
        if "exec format error" in said:
            return ": it cannot run x86-64 programs", "Use an x86-64 machine, or turn on the engine's emulation."
        if self.is_rootless and (denied or "uid" in said):
            hint = "Run Wheelyard as the user who runs the engine, who needs 65536 ids in /etc/subuid and /etc/subgid."
            return ": it is rootless, and maps user ids", hint
        if denied and "selinux" in self._security:
            return ": SELinux may deny it the mounts", "See `ausearch -m avc -ts recent`."
        if self._is_elsewhere and (denied or unseen or "read-only" in said):
            hint = "Share WHEELYARD_DATA and WHEELYARD_CACHE with its VM, writable, or move them to a shared folder."
            return ": it runs in a VM or on another machine, and needs a file share", hint
        if unseen:
            hint = "Give their paths on the engine's host in WHEELYARD_ENGINE_PATHS. Docker's snap cannot see /tmp."
            return ": it does not see the data and cache folders", hint
        return "", "See the engine's log, or set WHEELYARD_SANDBOX=bubblewrap."

    @property
    def _is_elsewhere(self) -> bool:
        return self._info.get("KernelVersion") != os.uname().release

    def _makes_root_of(self, user: User) -> bool:
        """Say whether this user's files belong to root in a container, as Docker Desktop's file share also has it."""
        through_file_share = self._info["OperatingSystem"] == "Docker Desktop" and self._is_elsewhere
        return (self.is_rootless or through_file_share) and user.uid == os.geteuid() and not self._hosts_the_worker
