"""Holds the table of packages that fixes offer against the channel's index."""

import asyncio

import pytest
import rattler

from wheelyard.core.settings import Settings
from wheelyard.images.repodata_checks import checked_repodata
from wheelyard.workers.tables.providers import providers

pytestmark = pytest.mark.long

GLIBC = rattler.Version("2.28")


def runs_on_our_glibc(record):
    needs = [rattler.MatchSpec(text) for text in record.depends if text.startswith("__glibc ")]
    return all(rattler.VersionSpec(need.version).matches(GLIBC) for need in needs)


def test_the_channel_has_every_offered_package_for_our_glibc(cache):
    offered = {provider.package for provider in providers()}
    # Unsharded, so that this reads two indexes, and asks nothing for each package.
    gateway = rattler.Gateway(cache / "repodata", rattler.SourceConfig(sharded_enabled=False))
    query = gateway.query([Settings().conda_channel], ["linux-64", "noarch"], sorted(offered), recursive=False)
    with checked_repodata(cache / "repodata"):
        records = [record for subdir in asyncio.run(query) for record in subdir]
    assert offered - {record.name.normalized for record in records if runs_on_our_glibc(record)} == set()
