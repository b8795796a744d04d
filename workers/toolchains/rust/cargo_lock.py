"""Reads a Cargo.lock, in any of its versions."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from pydantic import ValidationError

from wheelyard.core.addresses import OBJECT_ID, hide_credentials
from wheelyard.core.errors import InputError
from wheelyard.recipes.reading import parse_toml
from wheelyard.workers.lock.model import Crate
from wheelyard.workers.sources.crates import public_registry_host
from wheelyard.workers.sources.project_files import value_at

_NUMBERS = re.compile(r"[0-9]{1,18}(?:\.[0-9]{1,18}){0,2}")
_USUAL_REQUIREMENT = re.compile(rf"\s*([=~^]?)\s*({_NUMBERS.pattern})\s*")
_GIT_SOURCE = re.compile(rf"git\+(?P<url>[^?#\s]+)(?:\?(?P<query>[^#\s]*))?#(?P<commit>{OBJECT_ID})")


@dataclass(frozen=True)
class CargoGitSource:
    url: str
    # Its branch, tag or rev, under that key.
    reference: dict[str, str]
    commit: str

    @classmethod
    def parse(cls, text: str) -> "CargoGitSource":
        if (found := _GIT_SOURCE.fullmatch(text)) is None:
            raise InputError(
                "bad-cargo-lock",
                f"{hide_credentials(text)[:200]!r} is not a git source with its commit.",
                "Write Cargo.lock again with `cargo update --workspace`.",
            )
        reference = {key: value for key, value in parse_qsl(found["query"]) if key in ("branch", "tag", "rev")}
        return cls(found["url"], reference, found["commit"])


@dataclass(frozen=True)
class CargoLock:
    # The versions of every package, by its name.
    versions: dict[str, list[str]]
    # The packages that are in the source itself.
    local_names: set[str]
    crates: list[Crate]
    # The names and versions of the git crates, by their source.
    from_git: dict[str, list[tuple[str, str]]]

    def has(self, name: str, requirement: str) -> bool:
        return any(_may_satisfy(version, requirement) for version in self.versions.get(name, ()))


def parse_cargo_lock(text: str, path: str, *, cargo_downloads: bool = False) -> CargoLock:
    """With `cargo_downloads`, the crates of other registries are left to cargo."""
    document, found = parse_toml(text, path), CargoLock({}, set(), [], {})
    # Cargo loads the source of a patch even if nothing uses it.
    tables = (document.get("package", []), value_at(document, "patch", "unused") or [])
    for package in (each for table in tables for each in (table if isinstance(table, list) else [table])):
        name, version, source = (str(value_at(package, key) or "") for key in ("name", "version", "source"))
        found.versions.setdefault(name, []).append(version)
        if source.startswith("git+"):
            found.from_git.setdefault(source, []).append((name, version))
        elif source and public_registry_host() in source:
            # Version 1 of the format keeps the checksums in a table of their own.
            listed = value_at(document, "metadata", f"checksum {name} {version} ({source})")
            found.crates.append(_crate(name, version, value_at(package, "checksum") or listed, path))
        elif not source:
            found.local_names.add(name)
        elif not cargo_downloads:
            raise _other_registry(name, source, path)
    return found


def _may_satisfy(version: str, requirement: str) -> bool:
    """Judge only the usual forms, such as `1.2`, `~1.2` and `=1.2.3`. Cargo reports a mismatch with any other."""
    wanted, locked = _USUAL_REQUIREMENT.fullmatch(requirement), _NUMBERS.match(version)
    if wanted is None or locked is None:
        return True
    least, have = ([int(part) for part in numbers.split(".")] for numbers in (wanted[2], locked[0]))
    # With no operator or with ^, the parts up to the first that is not 0 must be equal.
    compatible = next((place + 1 for place, part in enumerate(least) if part), len(least))
    fixed = {"=": len(least), "~": min(len(least), 2)}.get(wanted[1], compatible)
    return have[:fixed] == least[:fixed] and have >= least


def _other_registry(name: str, source: str, path: str) -> InputError:
    return InputError(
        "unsupported-registry",
        f"{path} takes {name[:100]} from {hide_credentials(source)[:200]}, and Wheelyard pins crates only "
        "from Rust's public registry and from git.",
        "Let cargo download it, with --allow-host or `download-hosts` for that registry. "
        "Or commit the output of `cargo vendor` with its configuration.",
    )


def _crate(name: str, version: str, checksum: object, path: str) -> Crate:
    try:
        return Crate(name=name, version=version, sha256=str(checksum))
    except ValidationError as error:
        field = str(error.errors()[0]["loc"][0]).replace("sha256", "checksum")
        raise InputError(
            "bad-cargo-lock",
            f"In {path}, the crate {name[:100]!r} has no valid {field}.",
            "Write the file again with `cargo update --workspace`.",
        ) from None
