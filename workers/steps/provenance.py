"""What is published about a wheel: where it came from (SLSA v1), and what is in it (CycloneDX 1.6)."""

import json
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from packaging.utils import parse_sdist_filename, parse_wheel_filename

from wheelyard import __version__
from wheelyard.wheels.artifacts import Artifact
from wheelyard.workers.inspection.survey import WheelSurvey
from wheelyard.workers.lock.model import Dependencies, GitSource, Lock, Source, SourcePin, plan_identity

BUILD_TYPE = "urn:wheelyard:build:1"


def make_statement(wheel: Artifact, lock: Lock, builder: str, invocation: str) -> bytes:
    from wheelyard.core.envelopes import PREDICATE_TYPE, STATEMENT_TYPE  # cryptography is slow to load

    asked = {"source": lock.source.url, "python": lock.python, "variant": lock.variant, "platform": lock.platform}
    names = {"branch": lock.source.branch, "tags": lock.source.tags} if isinstance(lock.source, GitSource) else {}
    predicate = {
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": {**asked, **names, "release": lock.release, "recipe": plan_identity(lock.recipe)},
            "internalParameters": {"lock": lock.digest, "revision": lock.revision, "hermetic": lock.recipe.hermetic},
            "resolvedDependencies": _distinct(each for part in lock.parts for each in _dependencies(part)),
        },
        "runDetails": {
            "builder": {"id": builder, "version": {"wheelyard": __version__}},
            "metadata": {"invocationId": invocation},
        },
    }
    subject = [{"name": wheel.filename, "digest": {"sha256": wheel.sha256}}]
    return _render(
        {"_type": STATEMENT_TYPE, "subject": subject, "predicateType": PREDICATE_TYPE, "predicate": predicate}
    )


def _distinct(items: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return list({json.dumps(each): each for each in items}.values())


def _dependencies(lock: Lock) -> Iterator[dict[str, Any]]:
    yield from _of_source("source", lock.source)
    for download in lock.recipe.downloads:
        yield {"name": download.path, "uri": download.url[0], "digest": {"sha256": download.sha256}}
    for file in lock.downloaded_files:
        yield {"name": _last_part(file.url), "uri": file.url, "digest": {"sha256": file.sha256}}
    for repository in lock.downloaded_repositories:
        for commit in repository.commits:
            yield {"name": _last_part(repository.url), "uri": repository.url, "digest": {"gitCommit": commit}}
    for pin in lock.all_pins:
        if isinstance(pin, SourcePin):
            yield from _of_source(pin.name, pin.source)
        else:
            yield {"name": pin.filename, "uri": _purl("pypi", pin.name, pin.version), "digest": {"sha256": pin.sha256}}
    for crate in lock.crates:
        yield {"name": crate.name, "uri": _purl("cargo", crate.name, crate.version), "digest": {"sha256": crate.sha256}}
    for crates in lock.git_crates:
        yield from _of_source(crates.source.url, crates.source)
    for package in dict.fromkeys(package for layer in lock.toolchain for package in layer.packages):
        uri = _purl("conda", package.name, package.version)
        yield {"name": package.filename, "uri": uri, "digest": {"sha256": package.sha256}}
    if lock.own_image:
        yield {"name": lock.own_image.name, "digest": {"sha256": lock.own_image.id.removeprefix("sha256:")}}


def _of_source(name: str, source: Source) -> Iterator[dict[str, Any]]:
    if not isinstance(source, GitSource):
        yield {"name": name, "uri": source.url, "digest": {"sha256": source.sha256}}
        return
    yield {"name": name, "uri": source.url, "digest": {"gitCommit": source.commit}}
    for submodule in source.submodules:
        yield {"name": f"{name}/{submodule.path}", "uri": submodule.url, "digest": {"gitCommit": submodule.commit}}
    for path, file in source.lfs_files.items():
        yield {"name": f"{name}/{path}", "digest": {"sha256": file.sha256}}
    if source.snapshot:
        yield {"name": f"{name}, as it stood", "digest": {"sha256": source.snapshot}}


def make_sbom(wheel: Artifact, survey: WheelSurvey | None, lock: Lock) -> bytes:
    """List the libraries that Wheelyard bundled or linked in, the crates and the downloads, but not vendored code.

    An sdist has no survey, and no components.
    """
    name, version = (parse_wheel_filename if survey else parse_sdist_filename)(wheel.filename)[:2]
    components = [*_libraries_in(survey), *_crates_in(lock.dependencies), *_downloads_in(lock)] if survey else []
    components = [{"type": "library", "bom-ref": f"library-{n}", **each} for n, each in enumerate(components, start=1)]
    itself = {
        "name": name,
        "version": str(version),
        "purl": _purl("pypi", name, str(version)),
        "hashes": _hashes(wheel.sha256),
    }
    return _render(
        {
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "version": 1,
            "metadata": {"component": {"type": "library", "bom-ref": "wheel", **itself}},
            "components": components,
            "dependencies": [{"ref": "wheel", "dependsOn": [component["bom-ref"] for component in components]}],
        }
    )


def _libraries_in(survey: WheelSurvey) -> list[dict[str, Any]]:
    components: list[dict[str, Any]] = [
        {
            "name": package.name,
            "version": package.version,
            "purl": _purl("conda", package.name, package.version),
            # conda-forge's field is not always an SPDX expression.
            "licenses": [{"license": {"name": package.licence}}] if package.licence else [],
            "properties": [{"name": "wheelyard:library", "value": library} for library in package.libraries],
        }
        for package in survey.packages
    ]
    known = {library for package in survey.packages for library in package.libraries}
    bundled = (binary for binary in survey.binaries if binary.path in survey.bundled)
    return components + [
        {"name": each.name, "hashes": _hashes(each.sha256)} for each in bundled if each.original_name not in known
    ]


def _crates_in(dependencies: Dependencies) -> Iterator[dict[str, Any]]:
    for crate in dependencies.crates:
        purl = _purl("cargo", crate.name, crate.version)
        yield {"name": crate.name, "version": crate.version, "purl": purl, "hashes": _hashes(crate.sha256)}
    for source in (crates.source for crates in dependencies.git_crates):
        yield {"name": source.url, "version": source.commit, "externalReferences": [{"type": "vcs", "url": source.url}]}


def _downloads_in(lock: Lock) -> Iterator[dict[str, Any]]:
    named = [(each.url[0], each.sha256) for each in lock.recipe.downloads]
    for url, sha256 in (*named, *((each.url, each.sha256) for each in lock.downloaded_files)):
        places = [{"type": "distribution", "url": url}]
        yield {"type": "file", "name": _last_part(url), "hashes": _hashes(sha256), "externalReferences": places}
    for each in lock.downloaded_repositories:
        places = [{"type": "vcs", "url": each.url}]
        yield {"name": _last_part(each.url), "version": each.commit, "externalReferences": places}


def _last_part(url: str) -> str:
    return url.partition("?")[0].rstrip("/").rpartition("/")[2]


def _purl(kind: str, name: str, version: str) -> str:
    return f"pkg:{kind}/{quote(name)}@{quote(version)}"


def _hashes(sha256: str) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": sha256}]


def _render(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=1).encode() + b"\n"
