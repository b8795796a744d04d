"""The Python of a target, as environment markers and wheel tags see it. The worker's own Python plays no part."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from functools import cached_property

from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelyard.core.errors import BuildFailedError
from wheelyard.core.tags import interpreter_tags
from wheelyard.core.targets import Target
from wheelyard.images.layers import Image, LayerRole
from wheelyard.workers.platforms.registry import PLATFORMS


@dataclass(frozen=True)
class Interpreter:
    target: Target
    # With its patch level.
    version: str
    glibc: str

    @classmethod
    def of(cls, target: Target, image: Image, glibc: str) -> "Interpreter":
        return cls(target, image.layer(LayerRole(target.spec.python_layer)).version_of("python"), glibc)

    def rank(self, wheel_tags: Iterable[tags.Tag]) -> int | None:
        """Return how well a wheel fits: lower is better, and None means that it does not install."""
        return min((self._ranks[tag] for tag in wheel_tags if tag in self._ranks), default=None)

    def satisfies(self, requires_python: str | None) -> bool:
        try:
            return SpecifierSet(requires_python or "").contains(self.version, prereleases=True)
        except InvalidSpecifier:
            return True

    def needs(self, requirement: Requirement, extra: str = "") -> bool:
        try:
            return requirement.marker is None or requirement.marker.evaluate({**self._markers, "extra": extra})
        except (ValueError, KeyError) as error:
            raise BuildFailedError(
                "bad-requirement",
                f"The marker of {requirement.name} cannot be evaluated: {error}",
                "Write it as PEP 508 does, as in python_version >= '3.10'.",
            ) from None

    def settled(self, requirement: Requirement) -> str | None:
        """Return it with no marker, for another interpreter to install, or None if this one does not need it."""
        bare = copy(requirement)
        bare.marker = None
        return str(bare) if self.needs(requirement) else None

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        platforms = PLATFORMS[self.target.platform].wheel_platforms(self.glibc)
        supported = interpreter_tags(self.target.python_version, platforms, free_threaded=self.target.free_threaded)
        return {tag: rank for rank, tag in reversed(list(enumerate(supported)))}

    @cached_property
    def _markers(self) -> dict[str, str]:
        return {
            "implementation_name": "cpython",
            "implementation_version": self.version,
            "platform_python_implementation": "CPython",
            "platform_version": "",
            "python_full_version": self.version,
            "python_version": self.target.version,
            **PLATFORMS[self.target.platform].markers,
        }
