import uuid

import pytest

from support.commands import wait_for
from support.projects import c_project, commit, git, scripted_project, write
from support.stack import WAIT_FOR_RELEASE

pytestmark = [pytest.mark.sandbox, pytest.mark.long]

HEADER = 'files["corelib_include/core.h"] = "#define CORE_ANSWER 57\\n"'
PYPROJECT = '[build-system]\nrequires = ["setuptools", "corelib"]\nbuild-backend = "setuptools.build_meta"\n'
RECIPE = """
own-wheels = "release"
test.requires = ["corelib"]
test.command = "python -c 'import corelib, demo; assert demo.answer() == 57'"
"""


def test_an_extension_waits_for_its_library_and_its_lock_verifies_and_rebuilds(stack, tmp_path, quickest_sandbox):
    # A new wheel each time, since the rebuild from the bundle leaves it in the cache that all runs share.
    unique = f"files['corelib_id'] = '{uuid.uuid4()}'"
    library = scripted_project(tmp_path / "library", f"{HEADER}\n{unique}\n{WAIT_FOR_RELEASE}", name="corelib")
    extension = c_project(
        tmp_path / "extension",
        answer="CORE_ANSWER",
        extra_c="#include <core.h>",
        before="import corelib, os",
        options='include_dirs=[os.path.join(os.path.dirname(corelib.__file__), "corelib_include")]',
    )
    for project in (library, write(extension, {"pyproject.toml": PYPROJECT})):
        commit(project)
        git(project, "tag", "v1")
    stack.start(sandbox=quickest_sandbox, slots=2).add_project(library.as_uri(), "corelib", verify="none")
    stack.add_project(extension.as_uri(), recipe=RECIPE)

    first = stack.queue("corelib", ref="v1")
    stack.wait_for_line(first, "waiting to be released")
    second = stack.queue(ref="v1")
    stack.wait_for_line(second, f"Build {first} is making corelib")
    stack.release(first)
    [wheel], build = stack.ended(first)["wheels"], stack.ended(second)
    assert build["attempt"] == 2
    lock = stack.http.get(build["wheels"][0]["lock_url"])
    pins = {pin["name"]: pin for pin in lock.json()["inputs"]["requirements"]}
    assert (pins["corelib"]["sha256"], pins["corelib"]["built_here"]) == (wheel["sha256"], True)

    stack.ended(build["follow_ups"][0]["id"])
    assert stack.build(second)["verdict"] == "reproducible"
    stack.ended(stack.post(f"/builds/{second}/bundle")["id"])
    (tmp_path / "x.tar").write_bytes(stack.http.get(wait_for(lambda: stack.build(second)["bundle_url"])).content)
    (tmp_path / "x.lock.json").write_bytes(lock.content)
    elsewhere = {"data": tmp_path / "elsewhere", "sandbox": quickest_sandbox}
    assert "only the installation that built it" in stack.wheelyard.run("rebuild", "x.lock.json", **elsewhere).log
    assert stack.wheelyard.run("rebuild", "x.tar", **elsewhere).code == 0


def test_the_one_shot_command_has_no_own_wheels(wheelyard, tmp_path):
    write(tmp_path, {"r.toml": RECIPE})
    outcome = wheelyard.build(scripted_project(tmp_path / "app"), "--recipe", "r.toml")
    assert outcome.error["code"] == "own-wheels-need-server"
