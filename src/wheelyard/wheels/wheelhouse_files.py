"""The files that go with a wheelhouse's wheels: two lock files that install them, and the report."""

import re
import shlex

import tomlkit
from packaging import pylock
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelyard.core.platforms import SPECS
from wheelyard.core.records import Status
from wheelyard.core.targets import Target
from wheelyard.core.wheelhouses import Package, PackageWheel, Wheelhouse
from wheelyard.wheels.wheelhouse_report import render_report
from wheelyard.wheels.written_wheelhouses import HEADER, PYLOCK, RECORD, REPORT, REQUIREMENTS


def files_beside_wheels(wheelhouse: Wheelhouse) -> dict[str, str]:
    """Return each file's name and text, for a folder or an archive. Only a set that succeeded has lock files."""
    reports = {REPORT: render_report(wheelhouse), RECORD: render_record(wheelhouse)}
    if wheelhouse.status is not Status.SUCCEEDED:
        return reports
    return {PYLOCK: render_pylock(wheelhouse), REQUIREMENTS: render_requirements(wheelhouse), **reports}


def install_command_in(folder: str, platform: str) -> str:
    folder = f"./{folder}" if folder.startswith("-") else folder
    # cmd.exe understands only double quotes.
    is_for_cmd = SPECS[platform].shell == "cmd" and " " in folder and re.fullmatch(r"[\w ./:+-]+", folder)
    links, file = (f'"{each}"' if is_for_cmd else shlex.quote(each) for each in (folder, f"{folder}/{REQUIREMENTS}"))
    return f"pip install --no-index --find-links {links} --require-hashes -r {file}"


def render_record(wheelhouse: Wheelhouse) -> str:
    return wheelhouse.model_dump_json(indent=2) + "\n"


def render_requirements(wheelhouse: Wheelhouse) -> str:
    pins = (
        f"{package.name}=={_version_of(wheel)} \\\n    --hash=sha256:{wheel.sha256}\n"
        for package, wheel in _wheels(wheelhouse)
    )
    return _header(wheelhouse) + "".join(pins)


def render_pylock(wheelhouse: Wheelhouse, *, by_url: bool = False) -> str:
    """Each wheel is named by its `url`, or else as a file beside the lock."""
    target = Target(wheelhouse.python, platform=wheelhouse.platform)
    names = {package.id: package.name for package in wheelhouse.installed}
    packages = [
        pylock.Package(
            name=canonicalize_name(package.name),
            version=_version_of(wheel),
            dependencies=[{"name": names[each]} for each in package.requires if each in names] or None,
            wheels=[
                pylock.PackageWheel(
                    name=wheel.filename,
                    url=wheel.url if by_url else None,
                    path=None if by_url else wheel.filename,
                    size=wheel.size,
                    hashes={"sha256": wheel.sha256},
                )
            ],
        )
        for package, wheel in _wheels(wheelhouse)
    ]
    linux = f"sys_platform == 'linux' and platform_machine == '{target.spec.machine}'"
    lock = pylock.Pylock(
        lock_version=Version("1.0"),
        # Even pure wheels have other dependencies elsewhere.
        environments=[Marker(linux if target.spec.is_linux else "sys_platform == 'win32'")],
        requires_python=SpecifierSet(f"=={target.version}.*"),
        created_by="wheelyard",
        packages=packages,
    )
    lock.validate()
    return _header(wheelhouse) + tomlkit.dumps(lock.to_dict())


def _header(wheelhouse: Wheelhouse) -> str:
    return f"{HEADER} for Python {wheelhouse.python} on {wheelhouse.platform}.\n"


def _wheels(wheelhouse: Wheelhouse) -> list[tuple[Package, PackageWheel]]:
    found = [(package, package.wheel) for package in wheelhouse.installed if package.wheel]
    assert len(found) == len(wheelhouse.installed), "a lock file would leave out the packages that have no wheel"
    return sorted(found, key=lambda pair: pair[0].name)


def _version_of(wheel: PackageWheel) -> Version:
    """Installers go by the file's name, which may have a local part that the source did not declare."""
    return parse_wheel_filename(wheel.filename)[1]
