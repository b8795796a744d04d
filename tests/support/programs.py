"""Installs the real counterparts that tests start, such as MinIO or Gitea, from conda-forge."""

import asyncio

import rattler
from filelock import FileLock

from wheelyard.core.files import digest_of, remove_tree
from wheelyard.core.settings import Settings
from wheelyard.images.repodata_checks import checked_repodata


def installed(*specs):
    """Return the prefix that holds these packages. It is made once, in the cache that the tests share."""
    settings = Settings()
    programs = settings.cache / "test-programs"
    prefix = programs / digest_of(sorted(specs))[:12]
    programs.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / ".complete").exists():
            remove_tree(prefix)
            asyncio.run(_install(specs, prefix, settings))
            (prefix / ".complete").touch()
    return prefix


async def _install(specs, prefix, settings):
    with checked_repodata(repodata := settings.cache / "repodata"):
        records = await rattler.solve(
            [settings.conda_channel],
            specs,
            gateway=rattler.Gateway(cache_dir=repodata),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=False)
