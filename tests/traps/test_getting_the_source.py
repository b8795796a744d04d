"""In the order of docs/pitfalls.md."""

import hashlib
import re

import pytest

from support.projects import (
    C_MODULE,
    SCM_PYPROJECT,
    asserting,
    c_project,
    commit,
    git,
    link_submodule,
    scripted_project,
    write,
)

pytestmark = pytest.mark.sandbox


@pytest.fixture
def tagged(tmp_path):
    project = write(tmp_path / "app", {"pyproject.toml": SCM_PYPROJECT, "demo/__init__.py": "", "demo/data.json": "{}"})
    commit(project)
    git(project, "tag", "v1.2.0")
    return project


@pytest.mark.long
def test_the_version_comes_from_tags_and_only_a_release_has_a_plain_name(wheelyard, tagged):
    head = commit(tagged, date="2024-06-01T00:00:00Z")
    assert wheelyard.build(tagged.as_uri(), "--ref", "v1.2.0").wheel.name == "demo-1.2.0-py3-none-any.whl"
    branch = wheelyard.build(tagged.as_uri())
    assert re.fullmatch(rf"demo-1\.2\.1\.dev1\+g{head[:7]}\w*-1717200000_\w{{8}}-py3-none-any\.whl", branch.wheel.name)
    assert branch.build["ref"] == "main"
    assert branch.build["commit"] == head
    assert list(branch.lock["inputs"]["source"]["tags"]) == ["v1.2.0"]


@pytest.mark.long
def test_git_accepts_the_checkouts_owner_so_tracked_data_is_packaged(wheelyard, tagged, each_sandbox):
    outcome = wheelyard.build(tagged.as_uri(), "--ref", "v1.2.0", sandbox=each_sandbox)
    assert outcome.member("demo/data.json") == b"{}"
    assert outcome.findings == {}


@pytest.mark.long
def test_a_build_that_writes_to_its_tree_keeps_its_version(wheelyard, tagged):
    rewrite = "open('demo/stamp.py', 'w').write('stamp = 1')\nfrom setuptools import setup\nsetup()"
    commit(write(tagged, {"demo/stamp.py": "", "setup.py": rewrite}))
    git(tagged, "tag", "v1.3.0")
    outcome = wheelyard.build(tagged.as_uri(), "--ref", "v1.3.0")
    assert outcome.wheel.name == "demo-1.3.0-py3-none-any.whl"
    assert outcome.member("demo/stamp.py") == b"stamp = 1"
    assert outcome.findings["info tree-changed"].startswith("The build wrote to demo/stamp.py.")


def test_a_relative_submodule_is_found_beside_the_given_url(wheelyard, tmp_path):
    pinned = commit(write(tmp_path / "dep", {"value.txt": "from dep"}))
    project = scripted_project(tmp_path / "app", "files['value.txt'] = open('dep/value.txt').read()")
    commit(project)
    link_submodule(project, "dep", "../dep", pinned)
    outcome = wheelyard.build(project.as_uri())
    assert outcome.member("value.txt") == b"from dep"
    assert [submodule["commit"] for submodule in outcome.lock["inputs"]["source"]["submodules"]] == [pinned]


@pytest.mark.long
def test_an_lfs_pointer_is_refused_until_the_real_file_is_downloaded(wheelyard, tmp_path, server):
    (server.folder / "weights.bin").write_text("weights")
    oid = hashlib.sha256(b"weights").hexdigest()
    project = scripted_project(tmp_path / "app", "files['weights.bin'] = open('weights.bin').read()")
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 7\n"
    commit(write(project, {".gitattributes": "*.bin filter=lfs", "weights.bin": pointer}))
    refused = wheelyard.build(project.as_uri())
    assert refused.code == 1
    assert refused.error["code"] == "lfs-pointer"
    assert refused.steps["inspect"] == "failed"
    assert "weights.bin" in refused.error["message"]
    write(
        tmp_path, {"r.toml": f"[[downloads]]\nurl = '{server.url}/weights.bin'\nsha256 = '{oid}'\npath = 'weights.bin'"}
    )
    assert wheelyard.build(project.as_uri(), "--recipe", "r.toml").member("weights.bin") == b"weights"


@pytest.mark.long
def test_a_package_in_a_subfolder_has_its_parents(wheelyard, tmp_path):
    c_project(tmp_path / "app/bindings/python", extra_c='#include "../../src/core.c"', answer="core()")
    project = write(tmp_path / "app", {"src/core.c": "static int core(void) { return 7; }"})
    assert "bindings/python" in wheelyard.build(project).error["hint"]
    recipe = "package-dir = 'bindings/python'\n" + asserting("import demo; assert demo.answer() == 7")
    outcome = wheelyard.build(write(project, {"wheelyard.toml": recipe}))
    assert outcome.lock["inputs"]["recipe"]["package-dir"] == "bindings/python"


def test_a_header_that_an_sdist_would_lack_is_there(wheelyard, tmp_path):
    project = c_project(tmp_path / "app", extra_c='#include "local.h"', answer="LOCAL")
    commit(write(project, {"local.h": "#define LOCAL 3\n"}))
    assert wheelyard.build(project.as_uri()).findings == {}


@pytest.mark.long
def test_leftovers_of_another_python_are_never_published(wheelyard, tmp_path):
    setup = """
        import subprocess, sysconfig, setuptools
        module = "pkg/fast" + sysconfig.get_config_var("EXT_SUFFIX")
        subprocess.run(["gcc", "-shared", "-fPIC", "-I" + sysconfig.get_path("include"), "fast.c", "-o", module])
        setuptools.setup(name="demo", version="1.0", packages=["pkg"], package_data={"pkg": ["*.so"]})
    """
    source = C_MODULE.format(name="fast", answer=1, extra="")
    project = write(tmp_path / "app", {"setup.py": setup, "fast.c": source, "pkg/__init__.py": ""})
    stale = "pkg/fast.cpython-311-x86_64-linux-gnu.so"
    (project / stale).write_bytes(wheelyard.build(project, "--python", "3.11").member(stale))
    commit(write(project, {".gitignore": "*.so"}))
    assert stale not in wheelyard.build(project).members
    git(project, "add", "--force", stale)
    commit(project)
    refused = wheelyard.build(project)
    assert refused.error["code"] == "wrong-python"
    assert stale in refused.error["message"]
