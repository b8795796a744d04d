"""Gives a build of a `pypi:NAME` project its release: the one that its ref names, or else the newest."""

from functools import partial

from wheelyard.core.addresses import Address, IndexRelease, parse_source
from wheelyard.service.builds.commits import agree_on_release
from wheelyard.workers.daemon.database_retries import retry_database
from wheelyard.workers.daemon.wanted_commit import WantedCommit
from wheelyard.workers.sources.fetching import Fetched, Sources


class WantedRelease(WantedCommit):
    def pin(self, sources: Sources, address: Address, ref: str | None, *, as_it_stands: bool) -> Fetched:
        assert isinstance(address, IndexRelease)
        if ref is None:
            newest = sources.newest_release(address.name)
            ref = retry_database(partial(agree_on_release, self._claim, newest), self._patience)
        return super().pin(sources, parse_source(f"pypi:{address.name}=={ref}"), None, as_it_stands=as_it_stands)
