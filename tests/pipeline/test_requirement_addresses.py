"""Requirements that come from a URL, or from an index that the project names."""

import json

import pytest

from support.projects import make_sdist, make_wheel, scripted_project, write
from support.scripted import Pipeline
from support.servers import FileServer

pytestmark = pytest.mark.slow


@pytest.fixture
def pipeline(tmp_path, server):
    server.add_wheel("dep", "2.0")
    return Pipeline(tmp_path, server.index, allowed_hosts="127.0.0.1")


@pytest.fixture
def own(tmp_path):
    """A second index, which has an older `dep`."""
    with FileServer(tmp_path / "own") as index:
        index.wheel_url = f"{index.index}/dep/{index.add_wheel('dep', '1.0').name}"
        yield index


def pins(found):
    return [(pin.name, pin.version, pin.url) for pin in found]


@pytest.mark.parametrize("entry", ["dep @ {wheel}", "{wheel}", "-r urls.txt", "dep --index-url {index}"])
def test_a_wheel_from_elsewhere_is_locked_and_the_test_gets_the_same(pipeline, own, entry):
    write(pipeline.project, {"urls.txt": f"-e {own.wheel_url}"})
    pipeline.write_recipe(f'requires = "{entry.format(wheel=own.wheel_url, index=own.index)}"\ntest.requires = "dep"')
    assert pipeline.run().error is None
    lock_file = pipeline.lock_file
    assert pins(lock_file.inputs.requirements) == pins(lock_file.tested.requirements) == [("dep", "1.0", own.wheel_url)]


def test_a_bare_url_is_taken_in_build_system_and_in_a_test(pipeline, own):
    other = f"{own.url}/{make_wheel(own.folder, 'other', '3.0').name}"
    pyproject = pipeline.project / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("requires = [", f'requires = ["{own.wheel_url}"'))
    pipeline.write_recipe(f'test.requires = "{other}"')
    assert pipeline.run().error is None
    assert pins(pipeline.lock_file.inputs.requirements) == [("dep", "1.0", own.wheel_url)]
    assert pins(pipeline.lock_file.tested.requirements) == [("other", "3.0", other)]


@pytest.mark.parametrize("entry", ["{index}/demo/demo-1.0.tar.gz", "demo --extra-index-url {index}"])
def test_an_sdist_from_a_private_server_is_built_and_locked(pipeline, own, tmp_path, entry):
    make_sdist(scripted_project(tmp_path / "needed"), own.folder / "simple/demo")
    own.require_login("ci", "s3cret")
    pipeline.write_recipe(f'requires = "{entry.format(index=own.index.replace("//", "//ci:s3cret@"))}"')
    assert pipeline.run().error is None
    [pin] = pipeline.lock_file.inputs.requirements
    assert (pin.name, pin.source.url) == ("demo", f"{own.index}/demo/demo-1.0.tar.gz")


@pytest.mark.parametrize("entry", ["dep @ {wheel}", "dep<2 --extra-index-url {index}"])
def test_a_credential_reaches_only_its_server(pipeline, own, server, capsys, entry):
    own.require_login("ci", "s3cret")
    entry = entry.format(wheel=own.wheel_url, index=own.index).replace("//", "//ci:s3cret@")
    pipeline.write_recipe(f'requires = "{entry}"\ntest.requires = "{entry}"')
    assert pipeline.run().error is None
    assert pins(pipeline.lock_file.inputs.requirements) == [("dep", "1.0", own.wheel_url)]
    seen = [
        pipeline.lock_file.render().decode(),
        *capsys.readouterr(),
        json.dumps(pipeline.sandbox.ran("build")[0].arguments),
    ]
    assert not any("s3cret" in text for text in seen)
    assert not any("Authorization" in headers for _, headers in server.requests)


def test_a_lock_with_another_index_downloads_from_there_when_rebuilt(pipeline, own):
    pipeline.write_recipe(f'requires = "dep --index-url {own.index}"')
    pipeline.run()
    own.requests.clear()
    pipeline.resources.downloader.store.path(pipeline.lock_file.inputs.requirements[0].sha256).unlink()
    pipeline.rebuild(pipeline.lock_file)
    assert [own.url + path for path, _ in own.requests] == [own.wheel_url]


def test_a_host_that_is_not_allowed_is_never_asked(server, own, tmp_path):
    server.add_wheel("dep", "2.0")
    pipeline = Pipeline(tmp_path, server.index)
    for entry in (own.wheel_url, f"dep --index-url {own.index}"):
        pipeline.write_recipe(f'requires = "{entry}"')
        assert pipeline.run().error.code == "address-not-allowed"
    pipeline.write_recipe(f'requires = "dep --extra-index-url {own.index}"')
    assert pipeline.run().findings == {"not-honoured": "warning"}
    assert own.requests == []


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ("", "2.0"),
        ("build-frontend = 'pip; args: --no-build-isolation'", "1.0"),
        ("environment = 'PIP_PRE=1 PIP_EXTRA_INDEX_URL={index} PIP_CONSTRAINT=c.txt'", "3.0rc1"),
    ],
)
def test_cibuildwheels_options_reach_the_lock(pipeline, own, server, options, version):
    for later in ("3.0rc1", "4.0"):
        own.add_wheel("dep", later)
    pyproject = write(scripted_project(pipeline.project, requires=["dep>=2"]), {"c.txt": "dep<4"}) / "pyproject.toml"
    table = f"[tool.cibuildwheel]\nbefore-build = 'pip install -i {{index}} dep==1'\n{options}".format(index=own.index)
    pyproject.write_text(pyproject.read_text() + table)
    server.add_wheel("pip", "1.0")
    assert pipeline.run().error is None
    assert pins(pipeline.lock_file.inputs.requirements)[0][:2] == ("dep", version)
