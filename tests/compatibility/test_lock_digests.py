"""Every lock that a release wrote keeps its digest, today and after the changes that later versions will make."""

import json
import os
import runpy
import sys

import pytest

from compatibility.later_version import make_later_version
from compatibility.locks import LOCKS, lock_names, lock_text
from support.commands import run
from support.projects import write
from wheelyard.core.targets import PYTHONS
from wheelyard.core.toolchains import CUDAS
from wheelyard.workers.inside import licences
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.lock.revisions import CURRENT_REVISION, REVISIONS
from wheelyard.workers.lock.validation import Permissions, validate_lock
from wheelyard.workers.platforms.registry import PLATFORMS
from wheelyard.workers.toolchains.registry import toolchains_in

_READ_ALL = """
import json, pathlib, sys
from wheelyard.recipes.plans import Plan
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.lock.validation import Permissions, validate_lock

found = {}
for path in pathlib.Path(sys.argv[1]).glob("*.json"):
    lock_file = read_lock(path.read_bytes(), path.name)
    validate_lock(lock_file, path.name, Permissions(network=True, image=True))
    lock = lock_file.inputs
    found[path.stem] = {"digest": lock.digest, "build_tag": lock.build_tag, "crates": lock.crates}
print(json.dumps({"default_gcc": Plan().gcc, "locks": found}))
"""


def document_of(name):
    return json.loads(lock_text(name))


def read(name):
    return read_lock(lock_text(name).encode(), name)


@pytest.fixture(scope="module")
def read_by_a_later_version(tmp_path_factory):
    later = make_later_version(tmp_path_factory.mktemp("later"))
    locks = write(tmp_path_factory.mktemp("locks"), {f"{name}.json": lock_text(name) for name in lock_names()})
    answer = json.loads(run(sys.executable, "-c", _READ_ALL, locks, env=os.environ | {"PYTHONPATH": str(later)}))
    assert answer["default_gcc"] == "14", "the changed copy did not run"
    return answer["locks"]


def test_the_libraries_that_revision_2_leaves_out_of_a_wheel_are_unchanged():
    """One more would change the wheel of any old lock that bundled it, so that needs a new revision."""
    plan = read("revision-2-cuda").inputs.recipe
    excluded = PLATFORMS[plan.platform].excluded_libraries(plan, toolchains_in(()))
    assert excluded == json.loads((LOCKS / "excluded-libraries/revision-2.json").read_text())


@pytest.mark.parametrize(("revision", "added"), [(2, []), (3, ["one"])])
def test_revision_2_adds_no_licence_for_a_library_outside_site_packages(tmp_path, monkeypatch, revision, added):
    for name, value in runpy.run_path(REVISIONS[revision].script_folders[-1] / "behaviour.py").items():
        if name.isupper():
            monkeypatch.setattr(licences, name, value, raising=False)
    library = "a-1.data/data/lib/a.libs/libone.so"
    catalogue = {"one": {"libraries": ["libone.so"], "version": "1", "licence": "MIT"}}
    write(tmp_path, {library: "", "share/wheelyard/packages.json": json.dumps(catalogue)})
    packages = licences.add_licences(tmp_path, tmp_path / "a-1.dist-info", [tmp_path / library], [tmp_path])
    assert [package["name"] for package in packages] == added


def test_every_python_and_cuda_that_a_release_locked_is_still_supported():
    released = {"2.7", "3.14t", *(f"3.{minor}" for minor in range(5, 16))}
    assert released <= set(PYTHONS)
    assert {"12.9", "13.0"} <= set(CUDAS)


def test_each_released_revision_has_a_stored_lock():
    """The current revision may be unreleased. Recording a release stores its locks."""
    assert {read(name).inputs.revision for name in lock_names()} | {CURRENT_REVISION} == set(REVISIONS)


@pytest.mark.parametrize("name", lock_names())
def test_a_stored_lock_keeps_its_digest(name):
    lock_file = read(name)
    validate_lock(lock_file, name, Permissions(network=True, image=True))
    assert lock_file.inputs.digest == document_of(name)["digest"]


@pytest.mark.parametrize("name", lock_names())
def test_the_same_inputs_locked_today_get_the_same_digest(name):
    """This fails for a new field or recipe key that is written even when it is not used."""
    stored = read(name).inputs
    assert Lock(**{field: getattr(stored, field) for field in Lock.model_fields}).digest == document_of(name)["digest"]


@pytest.mark.parametrize("name", lock_names())
def test_a_later_version_finds_the_same_digest(name, read_by_a_later_version):
    assert read_by_a_later_version[name]["digest"] == document_of(name)["digest"]


def test_a_later_version_gives_a_branch_s_wheel_the_same_build_tag(read_by_a_later_version):
    [wheel] = document_of("revision-2-branch")["wheels"]
    assert read_by_a_later_version["revision-2-branch"]["build_tag"] == wheel["filename"].split("-")[2]
