"""After any change, the wheel from the caches equals the wheel from none. CHANGES_SEED picks other changes."""

import os
from random import Random

import pytest

from support.changing import BUILD_SYSTEMS, CHANGES, ChangingProject, State
from support.projects import commit, write

pytestmark = [pytest.mark.sandbox, pytest.mark.long]


def warm_build(wheelyard, folder, account):
    warm = wheelyard.build(folder, "--ref", "main", jobs=2)
    clean = wheelyard.build(folder, "--ref", "main", "--no-cache", jobs=2, data=wheelyard.folder / "clean")
    assert warm.sha256 == clean.sha256, f"after {account}:\n{warm.log}"
    assert not warm.build["reused"]
    assert clean.build["compiler_cache"] is None
    return warm


@pytest.mark.parametrize("name", BUILD_SYSTEMS)
def test_the_warm_wheel_equals_the_clean_one_after_each_random_change(wheelyard, server, tmp_path, name):
    system, random = BUILD_SYSTEMS[name], Random(f"{os.environ.get('CHANGES_SEED', '0')} {name}")
    system.prepare(wheelyard, server)
    project = ChangingProject(tmp_path / "demo", system, random)
    first = wheelyard.build(project.folder, "--ref", "main", jobs=2)
    assert first.code == 0, first.log

    changes = random.sample(CHANGES, len(CHANGES))
    for count, change in enumerate(changes, 1):
        project.change(change)
        warm = warm_build(wheelyard, project.folder, changes[:count])
        assert not change.startswith("edit") or system.has_reused(warm), f"after {changes[:count]}:\n{warm.log}"


_SCRIPT = "import os, time; print(time.gmtime(int(os.environ['SOURCE_' + 'DATE_EPOCH'])).tm_year)"
# Each replaces the line that reads configured.txt, with something that changes though no file's text does.
_STAMPS = {
    "commit": "execute_process(COMMAND git log -1 --format=0x%h --abbrev=7 OUTPUT_VARIABLE CONFIGURED)",
    "epoch": "set(CONFIGURED $ENV{SOURCE_DATE_EPOCH}L)",
    "year": "string(TIMESTAMP CONFIGURED %Y)",
    "script": f'execute_process(COMMAND python -c "{_SCRIPT}" OUTPUT_VARIABLE CONFIGURED)',
}
_MESON_STAMPS = {"commit": "'git', 'log', '-1', '--format=0x%h', '--abbrev=7'", "script": "python, 'stamp.py'"}


@pytest.mark.parametrize(
    ("name", "stamp"),
    [*(("scikit-build-core", each) for each in _STAMPS), *(("meson", each) for each in _MESON_STAMPS)],
)
def test_a_configure_step_that_reads_the_commit_or_its_date_sees_the_new_one(wheelyard, tmp_path, name, stamp):
    files = BUILD_SYSTEMS[name].files(State(parts={"one": 1})) | {"stamp.py": _SCRIPT}
    if name == "meson":
        files["meson.build"] = files["meson.build"].replace("'cat', 'configured.txt'", _MESON_STAMPS[stamp])
    else:
        files["CMakeLists.txt"] = files["CMakeLists.txt"].replace(
            "file(READ configured.txt CONFIGURED)", _STAMPS[stamp]
        )
    commit(project := write(tmp_path / "demo", files), date="2021-05-01T12:00:00Z")
    first = wheelyard.build(project, "--ref", "main", jobs=2)
    commit(project, date="2022-05-01T12:00:00Z")

    second = warm_build(wheelyard, project, "an empty commit")

    [module] = (member for member in first.members if member.endswith(".so"))
    assert first.member(module) != second.member(module)
