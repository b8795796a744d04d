"""Records a build that runs in this process, and prints its log."""

import itertools
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Unpack

from wheelyard.cli.host_paths import HostPaths
from wheelyard.cli.output import print_log_line
from wheelyard.core.files import atomic_file, digest_of, write_atomically
from wheelyard.core.records import KeptFile, Step, Wheel
from wheelyard.core.targets import Target
from wheelyard.recipes.plans import Plan
from wheelyard.workers.runtime.recorder import Facts, Recorder


class TerminalRecorder(Recorder):
    def __init__(self, ref: str | None, target: Target, data: Path, paths: HostPaths | None = None) -> None:
        super().__init__()
        self.facts = Facts(ref=ref, variant=target.variant)
        self.files: list[KeptFile] = []
        self.wheels: list[Wheel] = []
        self._data = data
        self._paths = paths
        self._log = tempfile.SpooledTemporaryFile(1 << 22, "w+", encoding="utf-8", newline="\n")  # noqa: SIM115

    def planned(self, plan: Plan) -> None:
        if self._paths:
            self._paths.package_dir = plan.package_dir

    def keep_files(self, files: Mapping[str, str]) -> None:
        folder = self._data / "failures" / digest_of(files)[:16]
        for name, text in files.items():
            write_atomically(folder / name, text)
            self.files.append(KeptFile(name=name, url=(folder / name).as_uri()))

    def keep_log(self) -> Path:
        """Write the log so far among the files of failed builds."""
        path = self._data / "failures" / secrets.token_hex(8) / "build.log"
        with atomic_file(path) as file:
            file.writelines(line.encode() for line in self._read(1, self.next_line))
        return path

    def _read(self, first: int, last: int) -> Iterator[str]:
        self._log.seek(0)
        try:
            yield from itertools.islice(self._log, first - 1, last)
        finally:
            self._log.seek(0, os.SEEK_END)

    def note(self, **facts: Unpack[Facts]) -> None:
        if self._paths and (found := facts.get("diagnosis")) and found.error:
            facts["diagnosis"] = found.model_copy(update={"error": self._paths(found.error)})
        self.facts.update(facts)

    def _write(self, lines: list[str]) -> None:
        for line in lines:
            self._log.write(f"{line}\n")
            self._show(line)

    def _show(self, line: str) -> None:
        print_log_line(self._paths(line) if self._paths and ":" in line else line)

    def _step_changed(self, step: Step) -> None:
        """The log already shows each step's start, and the summary its time."""
