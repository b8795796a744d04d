"""The indexes of one resolution: the worker's, the admin's for frameworks, and those that the project names."""

from collections.abc import Iterator

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.recipes.requirements import WORKERS_INDEX, Search
from wheelyard.workers.sources.at_hand import NONE_AT_HAND, WheelsAtHand, file_of
from wheelyard.workers.sources.index import IndexFile, PackageIndex


class Indexes:
    def __init__(self, workers: PackageIndex, allowed: AllowedAddresses, at_hand: WheelsAtHand = NONE_AT_HAND) -> None:
        self._at_hand = at_hand
        self.workers = workers
        self._allowed = allowed
        self._known = {(WORKERS_INDEX, False): workers}

    def preferred(self, name: str) -> list[IndexFile]:
        return [file_of(pin) for pin in self._at_hand.preferred if pin.name == name]

    def explain_owned(self, name: str) -> tuple[str, str] | None:
        owned, explain = self._at_hand.owned, self._at_hand.explain
        return explain(name) if owned and explain and owned(name) is not None else None

    def files(self, name: str, search: Search) -> list[IndexFile]:
        """Return a project's files. Of two that are equally good, the one to take comes first."""
        if self._at_hand.owned and (own := self._at_hand.owned(name)) is not None:
            return list(own)
        is_tied = self.workers.is_only_source_of(name)
        asked = search.framework_indexes if name == search.framework or not is_tied else ()
        of_admin = [self.workers.framework_index(url).files(name) for url in asked]
        if name == search.framework and any(of_admin):
            return next(filter(None, of_admin))
        if is_tied:
            return self.workers.files(name)
        return [*self._files_of_project(name, search), *(file for files in of_admin for file in files)]

    def _files_of_project(self, name: str, search: Search) -> list[IndexFile]:
        first = next(filter(None, (self._at(url).files(name) for url in search.first_indexes)), None)
        return first or [file for index in self._searched(search) for file in index.files(name)]

    def _searched(self, search: Search) -> Iterator[PackageIndex]:
        yield from (self._at(url, is_one_page=True) for url in search.link_pages)
        yield from (self._at(url) for url in dict.fromkeys([*search.extra_indexes, search.index]) if url is not None)

    def _at(self, url: str, *, is_one_page: bool = False) -> PackageIndex:
        if (url, is_one_page) not in self._known:
            self._known[url, is_one_page] = self.workers.another(url, self._allowed, is_one_page=is_one_page)
        return self._known[url, is_one_page]
