"""Where a build's downloads are listed, and which later requests get its wheel."""

import errno
import hashlib
import json

import httpx
import pytest

from support.projects import commit, write
from support.scripted import Ending
from wheelyard.recipes.model import Recipe
from wheelyard.workers.downloads import transfer


@pytest.fixture
def downloaded(pipeline, server, tmp_path):
    """Has the build fetch a file, and list a repository. Returns their URLs and hashes."""
    write(server.folder, {"a.txt": "one"})
    head = commit(write(tmp_path / "library", {"value": "1"}))
    file, repository = f"{server.url}/a.txt", server.add_repository(tmp_path / "library", "library.git")

    def download(ran):
        # The socket's own path may be too long to connect to.
        (link := tmp_path / "network").unlink(missing_ok=True)
        link.symlink_to(ran.folder("/network"))
        with httpx.Client(transport=httpx.HTTPTransport(uds=str(link / "socket"), verify=False)) as worker:
            for url in (file, f"{repository}/info/refs?service=git-upload-pack"):
                worker.get("http://worker/", headers={"X-Method": "GET", "X-Url": url}).raise_for_status()
        return ""

    pipeline.sandbox.content = download
    return {file: hashlib.sha256(b"one").hexdigest(), repository: head}


def build(pipeline, server, **options):
    result = pipeline.run(recipe=Recipe.model_validate({"download-hosts": [f"127.0.0.1:{server.port}"]}), **options)
    assert result.error is None
    return result.facts


@pytest.mark.slow
def test_the_lock_the_provenance_and_the_sbom_list_each_download(pipeline, server, downloaded):
    build(pipeline, server)
    file, repository = pipeline.lock_file.inputs.downloads
    assert {file.url: file.sha256, repository.url: repository.commit} == downloaded
    [delivery] = pipeline.host.deliveries
    statement, sbom = map(json.loads, delivery.describe(delivery.wheels[0]))
    inputs = statement["predicate"]["buildDefinition"]["resolvedDependencies"]
    digests = {each.get("uri"): each["digest"] for each in inputs}
    assert (digests[file.url], digests[repository.url]) == ({"sha256": file.sha256}, {"gitCommit": repository.commit})
    assert {
        each["externalReferences"][0]["url"]: each.get("version") or each["hashes"][0]["content"]
        for each in sbom["components"]
    } == downloaded


@pytest.mark.slow
def test_an_abi3_wheel_that_downloaded_serves_other_pythons_until_a_refresh(pipeline, server, downloaded):
    pipeline.sandbox.tag = "cp310-abi3-manylinux_2_28_x86_64"
    first = build(pipeline, server)
    write(server.folder, {"a.txt": "two"})
    for python in ("3.12", "3.13"):
        again = build(pipeline, server, python=python)
        assert (again["reused"], again["lock_digest"]) == (True, first["lock_digest"])
        assert [each.url for each in again["downloads"]] == list(downloaded)
    assert len(pipeline.sandbox.ran("build")) == 1

    refreshed = build(pipeline, server, refresh=True)
    assert refreshed["lock_digest"] != first["lock_digest"]
    assert build(pipeline, server, python="3.13")["lock_digest"] == refreshed["lock_digest"]


@pytest.mark.slow
def test_a_wheel_that_went_without_a_file_while_its_server_was_down_is_not_reused(pipeline, server):
    write(server.folder, {"a.txt": "one"})
    pipeline.sandbox.tag = "cp310-abi3-manylinux_2_28_x86_64"
    pipeline.sandbox.endings["build"] += [Ending(0, asks=[f"{server.url}/a.txt"])] * 3
    server.failures["/a.txt"], server.retry_after = 2, "1000"  # too long to wait for
    for python in ("3.12", "3.13"):
        assert [each.status for each in build(pipeline, server, python=python)["downloads"]] == ["failed"]
    assert [each.status for each in build(pipeline, server, python="3.12")["downloads"]] == ["recorded"]


def test_a_full_disk_fails_a_download_and_is_not_called_a_refusal(pipeline, server, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(transfer, "_write_at", fill)
    write(server.folder, {"a.txt": "one"})
    pipeline.sandbox.endings["build"].append(Ending(0, asks=[f"{server.url}/a.txt"]))
    result = pipeline.run(recipe=Recipe.model_validate({"download-hosts": [f"127.0.0.1:{server.port}"]}))
    assert (result.error.code, [each.status for each in result.facts["downloads"]]) == ("disk-full", ["failed"])
