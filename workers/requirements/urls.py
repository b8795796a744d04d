"""Reads the URL in a requirement such as `name @ URL`, and pins what it names."""

from dataclasses import dataclass
from urllib.parse import parse_qs, unquote, urldefrag, urlsplit

from packaging.tags import parse_tag
from pydantic import ValidationError

from wheelyard.core.addresses import AllowedAddresses, hide_credentials, parse_ref
from wheelyard.core.errors import BuildFailedError
from wheelyard.recipes.plans import Plan
from wheelyard.wheels.artifacts import read_wheel
from wheelyard.workers.lock.model import Source, WheelPin
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.sources.fetching import Sources


@dataclass(frozen=True)
class RequirementUrl:
    # With its credentials and its fragment.
    text: str

    @property
    def plain(self) -> str:
        return urldefrag(self.text).url

    @property
    def is_wheel(self) -> bool:
        return not self.text.startswith("git+") and urlsplit(self.text).path.endswith(".whl")

    @property
    def package_dir(self) -> str:
        return parse_qs(urldefrag(self.text).fragment).get("subdirectory", ["."])[0]

    def pin_source(self, sources: Sources, allowed: AllowedAddresses, commit: str | None = None) -> Source:
        """`commit` replaces the ref of a repository's URL."""
        if not self.text.startswith("git+"):
            return sources.pin_sdist(self.text, allowed)
        path = urlsplit(self.text).path
        ref = path.rpartition("@")[2] if "@" in path else None
        repository = self.plain.removeprefix("git+").removesuffix(f"@{ref}")
        return sources.pin_git(repository, commit or (parse_ref(ref) if ref else None), allowed, trusted=False).source

    def pin_wheel(self, name: str, sources: Sources, allowed: AllowedAddresses, interpreter: Interpreter) -> WheelPin:
        sha256, filename = sources.keep_file(self.text, allowed), unquote(urlsplit(self.text).path).rpartition("/")[2]
        wheel = read_wheel(sources.stored_file(sha256), filename)
        require_name(name, wheel.name, self.plain)
        if interpreter.rank(tag for text in wheel.tags for tag in parse_tag(text)) is None:
            raise BuildFailedError(
                "unsatisfiable-requirements",
                f"{filename} cannot be installed on Python {interpreter.target.python}, on "
                f"{interpreter.target.spec.title} with glibc {interpreter.glibc}.",
                "Give the URL of a wheel that can. A marker, as in `; python_version == '3.12'`, chooses among URLs.",
            )
        url = hide_credentials(self.plain)
        return WheelPin(name=name, version=wheel.version, filename=filename, sha256=sha256, url=url)


def require_name(required: str, found: str, url: str) -> None:
    if found != required:
        message = f"{hide_credentials(url)} is required as {required}, but it is the package {found}."
        raise BuildFailedError("bad-requirement", message, "Correct the name or the URL.")


def plan_for(package_dir: str) -> Plan:
    try:
        return Plan.model_validate({"package-dir": package_dir})
    except ValidationError:
        raise BuildFailedError(
            "bad-requirement",
            f"The subdirectory {package_dir[:80]!r} in a requirement's URL is not inside its source.",
            "Give a relative path with no `..`.",
        ) from None
