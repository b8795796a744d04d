"""A wheelhouse through Redis, the API and two workers."""

import json

import pytest

from support.commands import HOST_PYTHON, pip, run, wait_for
from support.projects import compiling_project, make_sdist, scripted_project, write
from support.stack import TOKEN, WAIT_FOR_RELEASE

pytestmark = [pytest.mark.sandbox, pytest.mark.long]

LIBRARY = f'{WAIT_FOR_RELEASE}\nfiles["library.h"] = "#define ANSWER 42"'
EXTENSION = """
import library
include = "-I" + os.path.dirname(library.__file__)
compile("libanswer.so", '#include "library.h"\\nint answer(void) { return ANSWER; }', include)
files["extension.py"] = "import ctypes; answer = ctypes.CDLL(__file__.replace('extension.py', 'libanswer.so')).answer"
"""


def test_a_library_and_its_extension_are_built_in_order_although_a_worker_and_the_server_are_killed(
    cluster, server, host_venv, tmp_path
):
    sources = {
        "library": scripted_project(tmp_path / "library", LIBRARY, name="library"),
        "extension": compiling_project(
            tmp_path / "extension", EXTENSION, name="extension", requires=["library"], depends=["library"]
        ),
    }
    for name, folder in sources.items():
        make_sdist(folder, server.folder / "simple" / name, name, "1.0")
    write(tmp_path, {"wanted/app.txt": "-r ../base.txt", "base.txt": "extension"})
    cluster.start({"left": {}, "right": {}}, python_index=server.index, lease_seconds=4)
    arguments = ["submit", "--wheelhouse", "wanted/app.txt", "--python", HOST_PYTHON, "--wait", "--json"]
    with (tmp_path / "out.json").open("w") as output:
        command = cluster.wheelyard.start(*arguments, stdout=output, url=cluster.url, token=TOKEN)

    def packages():
        return {each["name"]: each for each in cluster.http.get("/api/v1/wheelhouses/1").json().get("packages", [])}

    wait_for(lambda: packages().get("library", {}).get("build"))
    library = packages()["library"]["build"]
    cluster.wait_for_line(library, "waiting to be released")
    assert (packages()["library"]["state"], packages()["extension"]["state"]) == ("building", "waiting")
    killed = cluster.build(library)["worker"]
    cluster.kill(cluster.part_running(library))
    cluster.kill("api")
    cluster.launch("api")
    wait_for(cluster.answers)
    cluster.wait_for_line(library, "waiting to be released", count=2)
    cluster.release(library)

    wait_for(lambda: command.poll() is not None)
    assert (command.returncode, json.loads((tmp_path / "out.json").read_text())["status"]) == (0, "succeeded")
    first, second = cluster.build(library), cluster.build(packages()["extension"]["build"])
    assert (first["attempt"], first["worker"] != killed, second["attempt"]) == (2, True, 1)
    assert first["finished_at"] <= second["created_at"]
    folder = tmp_path / "wheelhouse"
    pip(host_venv, "install", "--no-index", "--find-links", folder, "-r", folder / "requirements.txt")
    assert run(host_venv, "-c", "import extension; print(extension.answer())") == "42"

    cluster.post(f"/builds/{second['id']}/verify")
    wait_for(lambda: cluster.build(second["id"])["verdict"] != "unverified")
    assert cluster.build(second["id"])["verdict"] == "reproducible"


def test_with_all_what_a_backend_asks_for_is_built_and_then_its_users(cluster, server, tmp_path):
    server.add_wheel("plugin", "1.0", code="origin = 'published'")
    for name, script, options in (
        ("plugin", "files['plugin.py'] = 'origin = \"source\"'", {}),
        ("tool", "import plugin; files['tool.py'] = 'origin = %r' % plugin.origin", {"asks": ["plugin"]}),
        ("app", "import tool; assert tool.origin == 'source'", {"requires": ["tool"]}),
    ):
        folder = scripted_project(tmp_path / name, script, name=name, **options)
        make_sdist(folder, server.folder / "simple" / name, name, "1.0")
    cluster.start({"left": {}, "right": {}}, python_index=server.index)
    cluster.post("/wheelhouses", requirements="app", python=HOST_PYTHON, from_source="all")
    wait_for(lambda: cluster.http.get("/api/v1/wheelhouses/1").json()["finished_at"])
    made = cluster.http.get("/api/v1/wheelhouses/1").json()
    assert made["status"] == "succeeded", made
    assert {each["origin"] for each in made["packages"]} == {"built"}
    builds = cluster.http.get("/api/v1/builds?task=package").json()["builds"]
    assert [each["ref"] for each in reversed(builds)] == ["tool==1.0", "plugin==1.0", "tool==1.0", "app==1.0"]
