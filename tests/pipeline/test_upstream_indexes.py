import pytest

from support.projects import make_sdist, scripted_project, write
from support.scripted import Pipeline
from support.servers import FileServer
from wheelyard.core.downloads import Downloader
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.workers.sources.upstreams import UpstreamIndexes


@pytest.fixture
def private(tmp_path, server):
    with FileServer(tmp_path / "private") as running:
        running.require_login("me", "secret")
        running.login = running.index.replace("://", "://me:secret@")
        running.add_wheel("dep", "1.0")
        server.add_wheel("dep", "9.0")
        server.add_wheel("public", "2.0")
        yield running


@pytest.fixture
def build(tmp_path, server):
    """Every build uses the same cache."""

    def run(upstreams, requires='["dep", "public"]'):
        pipeline = Pipeline(
            tmp_path, server.index, upstream_indexes=upstreams, download_tries=1, allowed_hosts="127.0.0.1"
        )
        pipeline.write_recipe(f"requires = {requires}")
        error = pipeline.run().error
        (tmp_path / "layer").rmdir()  # the next Pipeline makes it again
        if error:
            return error
        assert b"secret" not in pipeline.host.deliveries[-1].lock_file
        return {pin.name: pin.version for pin in pipeline.lock_file.inputs.requirements}

    return run


def asked(server, name):
    return [headers for path, headers in server.requests if f"/{name}/" in path]


def test_the_first_index_that_has_a_name_is_its_only_source(build, server, private, capsys):
    assert build(private.login) == {"dep": "1.0", "public": "2.0"}
    assert not asked(server, "dep")
    assert not any("Authorization" in headers for _, headers in server.requests)
    assert "secret" not in "".join(capsys.readouterr())
    assert build("") == {"dep": "9.0", "public": "2.0"}


def test_a_tied_name_is_asked_nowhere_else(build, server, private, tmp_path):
    with FileServer(tmp_path / "extra") as extra:
        extra.add_wheel("dep", "5.0")
        assert build(f"de*={private.login}", f'["dep", "public", "--extra-index-url {extra.index}"]')["dep"] == "1.0"
    assert asked(server, "dep") == asked(extra, "dep") == asked(private, "public") == []
    server.requests.clear()
    assert "no project 'public'" in build(f"public={private.login}", '"public"').message
    assert not asked(server, "public")


@pytest.mark.parametrize("status", [401, 403, 503])
def test_an_index_that_fails_is_no_reason_to_ask_the_next(build, server, private, status):
    private.failures, private.failure_status = {"/simple/dep/": 100}, status
    error = build(private.login, '"dep"')
    assert f"HTTP {status}" in error.message
    assert "secret" not in error.message
    assert not asked(server, "dep")


def test_sdists_and_empty_pages_follow_the_same_rule(server, private, tmp_path):
    for each in (server, private):
        make_sdist(scripted_project(tmp_path / "app"), each.folder / "simple/demo")
    write(private.folder, {"simple/public/index.html": "<html></html>"})
    settings = Settings(python_index=server.index, upstream_indexes=private.login)
    index = UpstreamIndexes(settings, Downloader(tmp_path / "downloads", tries=1), Progress(print))
    assert index.download(index.sdist("demo", "1.0"))
    assert index.files("public") == []
    assert not server.requests
