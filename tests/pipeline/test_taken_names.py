"""A build stops as soon as it is known that its distribution belongs to another project."""

import pytest

from support.projects import write
from wheelyard.core.errors import BuildFailedError


@pytest.fixture
def build_with(pipeline, server):
    def refuse(name):
        if name == "demo":
            raise BuildFailedError("distribution-taken", "It is taken.", "Rename it.")

    def build_with(backend, more="", **files):
        system = f'[build-system]\nrequires = []\nbuild-backend = "{backend}"\n'
        write(pipeline.project, {"pyproject.toml": system + more, **files})
        assert pipeline.run().error.code == "distribution-taken"
        return [ran.kind for ran in pipeline.sandbox.jobs if ran.kind in ("hook", "build", "repair")]

    server.add_wheel("pip", "1.0")
    pipeline.host.check_name = refuse
    return build_with


@pytest.mark.parametrize(
    ("backend", "more", "files"),
    [
        ("mesonpy", '[project]\nname = "demo"', {}),
        ("poetry.core.masonry.api", '[tool.poetry]\nname = "demo"', {}),
        ("setuptools.build_meta", "", {"setup.cfg": "[metadata]\nname = demo"}),
    ],
)
def test_a_declared_name_is_refused_before_any_job(build_with, backend, more, files):
    assert build_with(backend, more, **files) == []


def test_the_name_in_a_setup_script_is_refused_before_the_build(build_with, pipeline):
    answer = pipeline.sandbox._hook
    metadata = {"src/demo.egg-info/PKG-INFO": "Metadata-Version: 2.1\nName: demo\n"}
    pipeline.sandbox._hook = lambda ran: (write(ran.folder("/project"), metadata), answer(ran))
    assert build_with("setuptools.build_meta", **{"setup.py": ""}) == ["hook"]


@pytest.mark.parametrize(
    ("backend", "more", "files"),
    [
        ("adds_a_suffix", '[project]\nname = "demo"', {}),
        ("mesonpy", '[project]\nname = "demo"', {"wheelyard.toml": "before-build = './rename'"}),
        ("setuptools.build_meta", "", {"setup.py": "", "demo.egg-info/PKG-INFO": "Name: demo"}),
    ],
)
def test_a_name_that_may_change_is_taken_from_the_wheel(build_with, backend, more, files):
    assert build_with(backend, more, **files) == ["hook", "build"]
