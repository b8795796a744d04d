"""Gives a server's build the commit that its request named, or that its matrix found first."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

from wheelyard.core.addresses import Address
from wheelyard.core.channels import RELEASE
from wheelyard.service.builds.claims import Claim
from wheelyard.service.builds.commits import agree_on_commit, first_request_for
from wheelyard.service.publishing.index import begin_release
from wheelyard.workers.daemon.database_retries import retry_database
from wheelyard.workers.lock.model import GitSource
from wheelyard.workers.sources.choice import SourceChoice
from wheelyard.workers.sources.fetching import Fetched, Sources

_COMMITS_LOOKED_UP = 1000


class WantedCommit(SourceChoice):
    def __init__(self, claim: Claim, patience: float) -> None:
        self._claim = claim
        self._patience = patience

    def pin(self, sources: Sources, address: Address, ref: str | None, *, as_it_stands: bool) -> Fetched:
        build = self._claim.build
        fetched = sources.pin(address, ref, build.wanted_commit, as_it_stands=as_it_stands)
        if build.matrix and not build.wanted_commit and isinstance(fetched.source, GitSource):
            agreed = retry_database(partial(agree_on_commit, self._claim, fetched.source.commit), self._patience)
            if agreed != fetched.source.commit:
                fetched = sources.pin(address, ref, agreed, as_it_stands=as_it_stands)
        if fetched.ref.channel(self._claim.project.release_pattern) == RELEASE:
            commit = fetched.source.commit if isinstance(fetched.source, GitSource) else None
            retry_database(partial(begin_release, self._claim, commit), self._patience)
        return self._dated(fetched) if fetched.later_commits else fetched

    def _dated(self, fetched: Fetched) -> Fetched:
        """Date the source before the builds of its branch's later commits, so that its wheels never replace theirs."""
        nearest = fetched.later_commits[-_COMMITS_LOOKED_UP:]
        queued_at = retry_database(partial(first_request_for, self._claim, fetched.ref.name, nearest), self._patience)
        # Of two commits that are behind the same build, the one that is further behind is dated earlier.
        return replace(
            fetched, moved_on_at=queued_at and queued_at - timedelta(microseconds=len(fetched.later_commits))
        )
