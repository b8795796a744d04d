"""The rows of the speed benchmark, saved as they come, so that a stopped run can go on."""

import json
import os
import subprocess
from dataclasses import asdict
from pathlib import Path

from benchmarks.measuring import Row
from benchmarks.ours import ROOT


def current_commit() -> str:
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout.strip()


class SavedRows:
    """A JSON Lines file. A case's rows count once a later line says that the case has ended."""

    def __init__(self, path: Path, commit: str) -> None:
        self._path = path
        self._commit = commit

    def begin(self, case: str) -> None:
        self._append(case, event="begun")

    def add(self, case: str, row: Row) -> None:
        self._append(case, event="row", row=asdict(row))

    def end(self, case: str) -> None:
        self._append(case, event="ended")

    def finished(self, *, of_any_commit: bool) -> dict[str, list[Row]]:
        """Return the rows of each case's last whole run."""
        finished, running = dict[str, list[Row]](), dict[str, list[Row]]()
        for line in self._path.read_text().splitlines() if self._path.exists() else ():
            entry = json.loads(line)
            if entry["event"] == "begun":
                running[entry["case"]] = []
            elif entry["event"] == "row":
                running[entry["case"]].append(Row(**entry["row"]))
            elif of_any_commit or entry["commit"] == self._commit:
                finished[entry["case"]] = running[entry["case"]]
        return finished

    def _append(self, case: str, **fields: object) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            print(json.dumps({"case": case, "commit": self._commit, **fields}), file=file, flush=True)
            os.fsync(file.fileno())
