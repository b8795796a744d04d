"""Remembers what a project's build needed, so that its next build does not fail its way there again."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from wheelyard.core.files import digest_of
from wheelyard.core.records import Addition
from wheelyard.core.seals import seal
from wheelyard.recipes.plans import Plan
from wheelyard.storage.interface import Storage
from wheelyard.storage.kept_records import read_value

_ADDITIONS = TypeAdapter(list[Addition])


class AdditionMemory:
    """Releases have a memory of their own, so that a branch cannot put a package into a release's build."""

    def __init__(self, storage: Storage, project: str, plan: Plan, *, is_release: bool) -> None:
        self._storage = storage
        self._key = f"additions/{digest_of([project, plan.platform, plan.variant, is_release])[:32]}.json"

    def recall(self) -> list[Addition]:
        return read_value(self._storage, self._key, _ADDITIONS) or []

    def remember(self, additions: Sequence[Addition]) -> None:
        if list(additions) != self.recall():
            self._storage.write(self._key, seal(_ADDITIONS, list(additions)))
