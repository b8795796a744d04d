"""Where pip installs the files of a wheel. A run path must be right there, and not in the zip."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")


@dataclass(frozen=True)
class Layout:
    """An unpacked wheel, as if it were installed in the virtual environment that has `site_packages`."""

    folder: Path
    site_packages: Path

    @property
    def prefix(self) -> Path:
        return self.site_packages.parents[2]

    def member(self, file: Path) -> str:
        return str(file.relative_to(self.folder))

    def installed(self, file: Path) -> Path:
        top, *rest = file.relative_to(self.folder).parts
        if not top.endswith(".data") or len(rest) < 2:
            return self.site_packages.joinpath(top, *rest)
        headers = self.prefix / "include/site" / self.site_packages.parent.name / top.partition("-")[0]
        schemes = {"scripts": self.prefix / "bin", "data": self.prefix, "headers": headers}
        return schemes.get(rest[0], self.site_packages).joinpath(*rest[1:])

    def is_in_site_packages(self, file: Path) -> bool:
        return self.installed(file).is_relative_to(self.site_packages)

    def destination(self, binary: Path, run_path: str) -> Path:
        """Return the folder that a run path of the installed `binary` leads to."""
        origin = str(self.installed(binary).parent)
        return Path(os.path.realpath(ORIGIN.sub(lambda _: origin, run_path)))

    def run_path(self, binary: Path, destination: Path) -> str:
        return f"$ORIGIN/{os.path.relpath(destination, self.installed(binary).parent)}".removesuffix("/.")
