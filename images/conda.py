"""Solving and unpacking conda packages, with py-rattler. No package's scripts are run."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import rattler
from rattler import exceptions

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.errors import InputError, ServiceError
from wheelyard.core.platforms import NATIVE, PlatformSpec
from wheelyard.images.layers import Package
from wheelyard.images.repodata_checks import checked_repodata

# Where `install` leaves the unpacked packages, in its scratch folder.
UNPACKED = "unpacked"


@dataclass(frozen=True)
class UnpackedPackage:
    name: str
    version: str
    licence: str
    licence_folder: Path
    files: list[PurePosixPath]


def channel_url(channel: str) -> str:
    """The address of a channel given by name or by URL, with a closing slash."""
    return channel.rstrip("/") + "/" if "://" in channel else str(rattler.Channel(channel).base_url)


def name_in(spec: str) -> str:
    return re.split(r"[\s=<>!~\[]", spec)[0]


@dataclass(frozen=True)
class Solution:
    packages: dict[str, Package]
    depends: dict[str, set[str]]

    def needed_by(self, names: Iterable[str]) -> list[Package]:
        """These packages, and all that they depend on."""
        found, pending = {}, list(names)
        while pending:
            if (name := pending.pop()) in self.packages and name not in found:
                found[name] = self.packages[name]
                pending += self.depends[name]
        return list(found.values())


class Solver:
    def __init__(self, channel: str, repodata_cache: Path) -> None:
        self._channel = channel
        self._repodata_cache = repodata_cache
        self._gateway = rattler.Gateway(cache_dir=repodata_cache)

    def solve(
        self,
        specs: Sequence[str],
        glibc: str,
        limits: Sequence[str] = (),
        assumed: Mapping[str, str] | None = None,
        platform: PlatformSpec = NATIVE,
    ) -> Solution:
        """`limits` restrict packages without asking for them. `assumed` are more virtual packages, such as __cuda."""
        system = {name: version.format(glibc=glibc) for name, version in platform.virtual_packages.items()}
        system |= assumed or {}
        virtual = [
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in system.items()
        ]
        solving = rattler.solve(
            [self._channel],
            specs,
            gateway=self._gateway,
            platforms=[rattler.Subdir(platform.conda_subdir), "noarch"],
            virtual_packages=virtual,
            constraints=limits,
        )
        try:
            with checked_repodata(self._repodata_cache):
                records = asyncio.run(solving)
        except (exceptions.SolverError, exceptions.InvalidMatchSpecError) as error:
            place = f"glibc {glibc}" if platform is NATIVE else platform.title
            raise InputError(
                "unsolvable-packages",
                f"No set of conda packages for {place} satisfies {', '.join(specs)}: {str(error).strip()[:1500]}",
                "Check the names and versions against conda-forge; a library has no -dev or -devel in its name there.",
            ) from error
        except exceptions.GatewayError as error:
            raise ServiceError(
                "download-failed",
                hide_credentials(f"The conda channel {self._channel} could not be read: {error}"),
                "Check the network, the proxy variables and WHEELYARD_CONDA_CHANNEL.",
            ) from error
        return Solution(
            {record.name.normalized: _package_of(record) for record in records},
            {record.name.normalized: set(map(name_in, record.depends)) for record in records},
        )


def _package_of(record: rattler.RepoDataRecord) -> Package:
    return Package(
        name=record.name.normalized,
        version=str(record.version),
        subdir=record.subdir,
        filename=record.file_name,
        sha256=(record.sha256 or b"").hex(),
        size=record.size or 0,
    )


def install(
    archives: Mapping[Package, Path], folder: Path, prefix: PurePosixPath, scratch: Path, platform: PlatformSpec
) -> list[UnpackedPackage]:
    """Unpack into `folder`, with the paths inside the files written for `prefix`."""
    records = []
    for package, archive in archives.items():
        # rattler tells the archive format from the file name.
        named = scratch / package.filename
        named.symlink_to(archive)
        index = scratch / "index.json"
        index.write_text(rattler.IndexJson.from_package_archive(named).to_json())
        record = rattler.PackageRecord.from_index_json(index, size=package.size, sha256=package.sha256)
        records.append(rattler.RepoDataRecord(record, package.filename, named.as_uri(), scratch.as_uri()))
    asyncio.run(
        rattler.install(
            records,
            folder,
            cache_dir=scratch / UNPACKED,
            platform=rattler.Subdir(platform.conda_subdir),
            execute_link_scripts=False,
            show_progress=False,
            alternative_target_prefix=str(prefix),
        )
    )
    installed = map(rattler.PrefixRecord.from_path, sorted((folder / "conda-meta").glob("*.json")))
    return [
        UnpackedPackage(
            name=record.name.normalized,
            version=str(record.version),
            licence=record.license or "",
            licence_folder=Path(record.extracted_package_dir or scratch) / "info/licenses",
            files=[PurePosixPath(file) for file in record.files],
        )
        for record in installed
    ]
