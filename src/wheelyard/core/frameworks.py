"""A framework is a distribution that a wheel is compiled against, and then works with in one release series only."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from packaging.utils import canonicalize_name

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.errors import InputError
from wheelyard.core.limits import MOST_FRAMEWORKS

_SPELLING = re.compile(
    r"(?P<name>[a-z0-9](?:[\w.-]{0,38}[a-z0-9])?)\s*==?\s*v?(?P<series>[0-9]{1,8}(?:\.[0-9]{1,8}){0,3})(?:\.[*x])?"
    r"(?P<local>\+[\w.-]+)?",
    re.ASCII,
)


@dataclass(frozen=True, order=True)
class Framework:
    name: str
    # The leading numbers of the version: `2.11` stands for every 2.11.x.
    series: str

    @classmethod
    def parse(cls, value: object) -> Self:
        found = _SPELLING.fullmatch(value.strip().lower()) if isinstance(value, str) else None
        if found is None:
            raise InputError(
                "bad-against",
                f"{hide_credentials(str(value))[:80]!r} does not name a distribution and one of its versions.",
                "Write NAME==VERSION with only numbers in the version: torch==2.11 takes the newest 2.11.x.",
            )
        framework = cls(canonicalize_name(found["name"]), ".".join(str(int(n)) for n in found["series"].split(".")))
        if found["local"]:
            raise InputError(
                "bad-against",
                f"{framework}{found['local'][:40]} names one of its builds, but the CUDA version chooses that.",
                f"Write {framework}, and name the CUDA version with `cuda`.",
            )
        return framework

    def __str__(self) -> str:
        return f"{self.name}=={self.series}"

    @property
    def requirement(self) -> str:
        return f"{self}.*"

    @property
    def label(self) -> str:
        """Its part of a variant's name."""
        return f"{self.name}{self.series}"


def combinations_of(values: Iterable[object]) -> Iterable[tuple[str, ...]]:
    """Yield the `against` of each build. Versions of one name are alternatives, and different names multiply."""
    by_name: dict[str, dict[str, None]] = {}
    for framework in map(Framework.parse, values):
        by_name.setdefault(framework.name, {})[str(framework)] = None
    if len(by_name) > MOST_FRAMEWORKS:
        raise InputError(
            "bad-against",
            f"A wheel can be built against at most {MOST_FRAMEWORKS} distributions, and {len(by_name)} are named.",
            "Name only those that it is compiled with. Pin the others with `requires` in a recipe.",
        )
    return itertools.product(*(by_name[name] for name in sorted(by_name)))
