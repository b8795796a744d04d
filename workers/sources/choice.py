"""Decides which state of a source a build gets. A branch or a folder can change while a matrix is built."""

from wheelyard.core.addresses import Address
from wheelyard.workers.sources.fetching import Fetched, Sources


class SourceChoice:
    """The source as it is now."""

    def pin(self, sources: Sources, address: Address, ref: str | None, *, as_it_stands: bool) -> Fetched:
        return sources.pin(address, ref, as_it_stands=as_it_stands)


class FirstSeen(SourceChoice):
    """The source as the first build in this process found it."""

    def __init__(self) -> None:
        self._first: tuple[Sources, Fetched] | None = None

    def pin(self, sources: Sources, address: Address, ref: str | None, *, as_it_stands: bool) -> Fetched:
        if self._first is None or not sources.still_has(self._first[1].source):
            # After damage, this only fetches the first one's files again.
            found = super().pin(sources, address, ref, as_it_stands=as_it_stands)
            self._first = self._first or (sources, found)
        earlier, fetched = self._first
        sources.take_over(earlier)
        return fetched
