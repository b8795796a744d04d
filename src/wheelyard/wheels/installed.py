"""The frameworks that a user has installed."""

import re
from dataclasses import dataclass
from typing import Self

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelyard.core.errors import InputError
from wheelyard.core.frameworks import Framework
from wheelyard.core.targets import cuda_version_in

VERSION = r"[0-9][a-zA-Z0-9.+_]{0,80}"
_TYPED = re.compile(rf"([a-z][a-z0-9._-]*?)(?: ?(?:==?|:) ?v?|[ -]v?|(?=[0-9]+\.))({VERSION})\*?(?:[ ,;]+|$)")
_CUDA_BUILD = re.compile(r"(?<![a-z])cu(?:da)?(?:1[0-9]|[89])\.?[0-9]")
_OTHER_BUILD = re.compile(r"(?<![a-z])(?:cpu|rocm|xpu)")
# conda and most people know torch by the project's name.
_OTHER_NAMES = {"pytorch": "torch"}


@dataclass(frozen=True)
class Installed:
    name: str
    version: Version
    # The CUDA version that it was built with, if that is known.
    cuda: str | None = None
    # It is known to be a build for the CPU, or for another maker's GPUs.
    without_cuda: bool = False

    @classmethod
    def of(cls, name: str, version: str, conda_build: str = "") -> Self | None:
        """Return None if `version` is not one. A local part such as `+cu128` names the build, as conda's name does."""
        try:
            parsed = Version(version.removesuffix("x").rstrip("."))
        except InvalidVersion:
            return None
        name, build = canonicalize_name(name), parsed.local or conda_build.lower()
        cuda = cuda_version_in(found[0]) if (found := _CUDA_BUILD.search(build)) else None
        return cls(_OTHER_NAMES.get(name, name), parsed, cuda, bool(_OTHER_BUILD.search(build)))

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def is_in(self, framework: Framework) -> bool:
        return SpecifierSet(f"=={framework.series}.*").contains(self.version, prereleases=True)

    def series_like(self, framework: Framework) -> Framework:
        """Its own series, with as many numbers as that of `framework`."""
        return Framework(self.name, ".".join(map(str, self.version.release[: framework.series.count(".") + 1])))


def read_installed(text: str) -> list[Installed]:
    """Read a list such as `torch==2.11.0+cu128, numpy 2.3`."""
    rest, found = " ".join(re.sub(r"[\"'`]", "", text).lower().split()), dict[str, Installed]()
    while rest:
        typed = _TYPED.match(rest)
        if typed is None or (each := Installed.of(typed[1], typed[2])) is None:
            raise InputError(
                "bad-machine",
                f"{rest[:60]!r} does not name a framework and its version.",
                "Write each as `pip list` or `pip freeze` does, as in torch==2.11.0, with commas between them.",
            )
        if found.setdefault(each.name, each) != each:
            message = f"Both {found[each.name]} and {each} are named."
            raise InputError("bad-machine", message, "Name only the version that is installed.")
        rest = rest[typed.end() :]
    return list(found.values())
