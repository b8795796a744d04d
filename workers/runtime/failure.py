"""What a task has learned so far, kept for its diagnosis in case it fails."""

from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.files import walk_folders
from wheelyard.core.records import Addition, Diagnosis
from wheelyard.workers.lock.model import Lock


@dataclass
class FailureContext:
    # Until the lock step has ended, this has only the requirements that the project declares.
    lock: Lock | None = None
    added: tuple[Addition, ...] = ()
    # One for each problem at which preflight stopped.
    problems: list[Diagnosis] = field(default_factory=list)
    in_before_build: bool = False
    tree: Path | None = None
    # Where the diagnosis may fetch a file from, to offer its hash under [[downloads]].
    allowed: AllowedAddresses = field(default_factory=lambda: AllowedAddresses(frozenset(), local_paths=False))
    # The logs that CMake or Meson wrote, by file name.
    tool_logs: dict[str, str] = field(default_factory=dict)

    def source_has_module(self, name: str) -> bool:
        entries = walk_folders(self.tree) if self.tree else ()
        return any(name in folders or f"{name}.py" in files for _, folders, files in entries)
