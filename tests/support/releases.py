"""Ends the cells of a release as a worker would, with files that are made here."""

import gzip
import io
import tarfile
import zipfile
from datetime import UTC, datetime

from wheelyard.core.errors import BuildFailedError
from wheelyard.core.grids import NO_MATRIX
from wheelyard.service.builds.grids import take_cell
from wheelyard.service.publishing.index import begin_release, publish
from wheelyard.wheels.artifacts import Artifact, Delivery

COMMIT = "a" * 40
FAILED = BuildFailedError("compile-failed", "It did not compile.", "See the log.")


def metadata(name="demo", version="1.0", more=""):
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{more}"


def wheel_file(tag, *, name="demo", version="1.0", code="", more=""):
    """Return a wheel's name and bytes, which the arguments alone decide."""
    info, content = f"{name}-{version}.dist-info", io.BytesIO()
    files = {f"{name}.py": code, f"{info}/METADATA": metadata(name, version, more), f"{info}/RECORD": ""}
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{name}-{version}-{tag}.whl", content.getvalue()


def sdist_file(name="demo", version="1.0"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for path, text in {"PKG-INFO": metadata(name, version), "pyproject.toml": ""}.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return f"{name}-{version}.tar.gz", gzip.compress(content.getvalue(), mtime=0)


def ask(site, pythons=("3.11", "3.12"), **fields):
    return site.queue(python=list(pythons), **{"ref": "v1.0", "verify": False} | fields)


def start(site, commit=COMMIT):
    """Claim the next build, and do what its fetch step does."""
    claim = site.claim()
    begin_release(claim, commit)
    with claim.writing() as (_, build):
        build.commit = commit
    if claim.build.open_grid:
        take_cell(claim, NO_MATRIX)
    return claim


def deliver(site, claim, *, sdist=None, platform="any", **wheel):
    def stored(filename, content):
        blob = site.service.artifacts.add(content)
        return Artifact(filename=filename, sha256=blob.sha256, size=blob.size)

    wheels = [stored(*wheel_file(f"py{claim.build.python.replace('.', '')}-none-{platform}", **wheel))]
    delivery = Delivery(
        wheels,
        b'{"format": 1}',
        "release",
        datetime.now(UTC),
        claim.build.variant,
        {},
        None,
        sdist=sdist and stored(*sdist),
    )
    publish(claim, site.service.artifacts, delivery)


def end(site, *outcomes, commit=COMMIT, **files):
    """End the next builds. An outcome is an error, or None for a build that passes."""
    for error in outcomes:
        claim = start(site, commit)
        if error is None:
            deliver(site, claim, **files)
        claim.finish(error)


def listed(site, index="/simple", name="demo"):
    page = site.admin.get(f"{index}/{name}/", headers={"Accept": "application/vnd.pypi.simple.v1+json"})
    return sorted(file["filename"] for file in page.json()["files"]) if page.is_success else []


def release(site, release_id=1):
    return site.admin.get(f"/api/v1/releases/{release_id}").json()


def set_project(site, name="demo", **fields):
    response = site.admin.patch(f"/api/v1/projects/{name}", json=fields)
    assert response.is_success, response.text
    return response.json()
