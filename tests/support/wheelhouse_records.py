"""Records of wheelhouses, with real wheels behind them."""

import zipfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from wheelyard.core.files import sha256_of
from wheelyard.core.wheelhouses import Package, PackageWheel, Wheelhouse


def package_in(folder: Path, name: str, version: str = "1.0", needs: tuple[str, ...] = (), **fields: Any) -> Package:
    """Write a pure wheel into `folder`, and return its package, whose id is its name."""
    module = name.replace("-", "_")
    path, info = folder / f"{module}-{version}-py3-none-any.whl", f"{module}-{version}.dist-info"
    requires = "".join(f"Requires-Dist: {each}\n" for each in needs)
    members = {
        f"{module}.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in (*members, f"{info}/RECORD"))
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in members.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    wheel = PackageWheel(filename=path.name, sha256=sha256_of(path), size=path.stat().st_size, url=path.as_uri())
    usual = {"origin": "published", "state": "ready", "source": "https://files.example.test/x", "is_installed": True}
    return Package(id=name, name=name, version=version, requires=list(needs), **usual | {"wheel": wheel} | fields)


def wheelhouse_of(*packages: Package, **fields: Any) -> Wheelhouse:
    usual = {"id": 1, "file": "requirements.txt", "python": "3.12", "platform": "linux_x86_64", "status": "succeeded"}
    return Wheelhouse(packages=list(packages), created_at=datetime(2026, 1, 1, tzinfo=UTC), **usual | fields)
