"""The Python inside an image, as markers and wheel tags see it. The worker's own never enters."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelyard.core.targets import Target
from wheelyard.images.layers import Image, Role

_LEGACY_ALIASES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class Interpreter:
    target: Target
    version: str
    glibc_minor: int

    @classmethod
    def of(cls, target: Target, image: Image) -> "Interpreter":
        glibc = image.layer(Role.SYSTEM).version_of("sysroot_linux-64")
        return cls(target, image.layer(Role.PYTHON).version_of("python"), int(glibc.split(".")[1]))

    def rank(self, wheel_tags: Iterable[tags.Tag]) -> int | None:
        """Lower is a closer fit; None is no fit."""
        return min((self._ranks[tag] for tag in wheel_tags if tag in self._ranks), default=None)

    def satisfies(self, requires_python: str | None) -> bool:
        try:
            return SpecifierSet(requires_python or "").contains(self.version, prereleases=True)
        except InvalidSpecifier:
            return True

    def needs(self, requirement: Requirement, extra: str = "") -> bool:
        return requirement.marker is None or requirement.marker.evaluate({**self._markers, "extra": extra})

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        platforms = []
        for minor in range(self.glibc_minor, 4, -1):
            platforms.append(f"manylinux_2_{minor}_x86_64")
            if minor in _LEGACY_ALIASES:
                platforms.append(f"{_LEGACY_ALIASES[minor]}_x86_64")
        platforms.append("linux_x86_64")
        version = self.target.python_version
        supported = [
            *tags.cpython_tags(version, [self.target.abi], platforms),
            *tags.compatible_tags(version, "cp{}{}".format(*version), platforms),
        ]
        return {tag: rank for rank, tag in reversed(list(enumerate(supported)))}

    @cached_property
    def _markers(self) -> dict[str, str]:
        return {
            "implementation_name": "cpython",
            "implementation_version": self.version,
            "os_name": "posix",
            "platform_machine": "x86_64",
            "platform_python_implementation": "CPython",
            "platform_release": "4.18.0",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": self.version,
            "python_version": "{}.{}".format(*self.target.python_version),
            "sys_platform": "linux",
        }
