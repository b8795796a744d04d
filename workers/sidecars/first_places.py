"""The folders in which a compiler cache first saw each header's name. Each build adds a line with its new names."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FirstPlaces:
    file: Path

    def including(self, places: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """Record the names that are new, and return the first folders of every name."""
        first = self._read()
        if new := {name: folders for name, folders in places.items() if name not in first}:
            self.merge(json.dumps(new).encode())
            return new | self._read()  # another build may have added the same names
        return first

    def export(self) -> bytes:
        with suppress(FileNotFoundError):
            return self.file.read_bytes()
        return b""

    def merge(self, exported: bytes) -> None:
        if lines := set(exported.splitlines()).difference(self.export().splitlines(), [b""]):
            with self.file.open("ab") as file:
                file.write(b"\n".join([b"", *sorted(lines), b""]))  # a killed build may have left half a line

    def _read(self) -> dict[str, list[str]]:
        """A name that two builds first saw in different places has none, so it counts as moved wherever it is."""
        first = dict[str, list[str]]()
        for line in self.export().splitlines():
            with suppress(ValueError, TypeError):
                for name, folders in dict(json.loads(line)).items():
                    first[name] = folders if first.get(name, folders) == folders else []
        return first
