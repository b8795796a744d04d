"""What a task has learned so far, kept for its diagnosis in case it fails."""

from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.core.files import walk_folders
from wheelyard.core.records import Addition, Diagnosis
from wheelyard.workers.lock.model import Lock


@dataclass(frozen=True)
class Omissions:
    """The paths that the source has and its sdist has not. A folder's ends with a slash."""

    paths: frozenset[str]
    package_dir: str
    backend: str


@dataclass
class FailureContext:
    # Until the lock step has ended, this has only the requirements that the project declares.
    lock: Lock | None = None
    added: tuple[Addition, ...] = ()
    # One for each problem at which preflight stopped.
    problems: list[Diagnosis] = field(default_factory=list)
    in_before_build: bool = False
    tree: Path | None = None
    omissions: Omissions | None = None
    # The hosts that the failed job was refused, and that an admin could allow.
    hosts_to_allow: list[str] = field(default_factory=list)
    # For each address that the build asked for, whether it got what another build had recorded.
    was_recorded_earlier: dict[str, bool] = field(default_factory=dict)
    # The logs that CMake or Meson wrote, by file name.
    tool_logs: dict[str, str] = field(default_factory=dict)

    def source_has_module(self, name: str) -> bool:
        entries = walk_folders(self.tree) if self.tree else ()
        return any(name in folders or f"{name}.py" in files for _, folders, files in entries)
