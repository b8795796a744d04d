"""A project's pyproject.toml, through the fetch and preflight steps."""

import tomllib

import pytest

from support.mutation import as_toml_document, mutate_text, mutate_tree
from support.scripted import Pipeline

pytestmark = pytest.mark.slow

PYPROJECT = """
[build-system]
requires = ["absent>=1,<2; python_version < '3' and (os_name == 'posix' or extra == 'a')"]
build-backend = "scikit_build_core.build"
backend-path = ["."]
[project]
name = "demo"
version = "1.0"
requires-python = ">=3.9,!=3.10.*"
[tool.scikit-build]
cmake = { version = ">=3.15", source-dir = "src" }
[tool.wheelyard]
auto-fix = false
requires = ["absent[a]~=1.0; sys_platform == 'win32'"]
"""
CMAKE = "cmake_minimum_required(VERSION 3.15...3.27)\nproject(demo C)\nif(A)\n  add_subdirectory(a)\nendif()"


def test_any_pyproject_gets_through_preflight_or_is_refused(fuzz, tmp_path, server):
    pipeline = Pipeline(tmp_path, server.index, conda_channel=server.url, download_tries=1)

    def make(rng):
        tree = mutate_tree(rng, tomllib.loads(PYPROJECT))
        text = mutate_text(rng, PYPROJECT) if rng.random() < 0.2 else as_toml_document(tree)
        return {"pyproject.toml": text, "CMakeLists.txt": mutate_text(rng, CMAKE)}

    def use(files):
        for name, text in files.items():
            (pipeline.project / name).write_text(text, errors="surrogatepass")
        if error := pipeline.run(dry_run=True).error:
            raise error

    assert fuzz(make, use, 15).keys() >= {"accepted", "bad-toml"}
