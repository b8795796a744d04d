"""The worker's package index: WHEELYARD_PYTHON_INDEX, with WHEELYARD_UPSTREAM_INDEXES in front of it."""

from functools import cache

from wheelyard.core.downloads import Downloader
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.workers.sources.index import IndexFile, PackageIndex


class _ListedIndex(PackageIndex):
    _setting = "WHEELYARD_UPSTREAM_INDEXES"


class UpstreamIndexes(PackageIndex):
    """Takes each name from its one source, by the rule of `Upstreams`."""

    def __init__(self, settings: Settings, downloader: Downloader, progress: Progress) -> None:
        super().__init__(settings.python_index, downloader, progress)
        self._upstreams = settings.upstream_indexes
        self._at = cache(lambda url: _ListedIndex(url, downloader, progress))

    @property
    def identity(self) -> object:
        entries = [[entry.names, entry.url] for entry in self._upstreams.entries]
        return [super().identity, entries] if entries else super().identity

    def is_only_source_of(self, name: str) -> bool:
        return self._upstreams.tied_to(name) is not None

    def page(self, name: str) -> list[IndexFile] | None:
        for url in self._upstreams.to_ask(name, self.url):
            if (files := super().page(name) if url == self.url else self._at(url).page(name)) is not None:
                return files
        return None
