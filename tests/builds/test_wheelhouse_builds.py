"""`wheelyard wheelhouse`, on small packages that really build."""

import json

import pytest

from support.commands import HOST_PYTHON, pip, run
from support.projects import compiling_project, make_sdist, make_wheel, scripted_project

pytestmark = pytest.mark.sandbox

LIBRARY = 'files["library.h"] = "#define ANSWER %d"'
EXTENSION = """
import library
include = "-I" + os.path.dirname(library.__file__)
compile("libanswer.so", '#include "library.h"\\nint answer(void) { return ANSWER; }', include)
files["extension.py"] = "import ctypes; answer = ctypes.CDLL(__file__.replace('extension.py', 'libanswer.so')).answer"
"""


class Made:
    def __init__(self, outcome):
        self.code, self.log, self.record = outcome.code, outcome.log, json.loads(outcome.stdout)
        self.packages = {each["name"]: each for each in self.record["packages"]}

    @property
    def built(self):
        made = (each for each in self.record["packages"] if each["origin"] == "built" and each["state"] == "ready")
        return sorted(each["name"] for each in made if not each["reused"])


@pytest.fixture
def add_sdist(server, tmp_path):
    def add(name, script="", version="1.0", project=scripted_project, **options):
        folder = project(tmp_path / f"{name}-{version}", script, name=name, version=version, **options)
        make_sdist(folder, server.folder / "simple" / name, name, version)

    return add


@pytest.fixture
def make(wheelyard, server, tmp_path):
    def made(text, *options):
        (tmp_path / "wanted.txt").write_text(text)
        arguments = ["wanted.txt", "--python", HOST_PYTHON, "--json", *options]
        return Made(wheelyard.run("wheelhouse", *arguments, python_index=server.index))

    return made


def test_an_extension_is_built_after_its_library_and_again_only_when_that_changes(
    make, add_sdist, server, wheelyard, host_venv, tmp_path
):
    for version, answer in (("1.0", 41), ("2.0", 42)):
        add_sdist("library", LIBRARY % answer, version)
    # Only their wheels name their dependencies.
    add_sdist("extension", EXTENSION, project=compiling_project, requires=["library"], depends=["library", "late"])
    server.add_wheel("late", "1.0")
    first = make("extension\nlibrary==1.0")
    assert (first.code, first.built, first.packages["late"]["is_installed"]) == (0, ["extension", "library"], True)
    assert make("extension\nlibrary==1.0").built == []

    assert make("extension\nlibrary==2.0", "--out", "second").built == ["extension", "library"]
    pip(host_venv, "install", "--no-index", "--find-links", tmp_path / "second", "extension")
    assert run(host_venv, "-c", "import extension; print(extension.answer())") == "42"
    [lock] = (tmp_path / "second").glob("extension-*.lock.json")
    assert wheelyard.run("rebuild", lock, "--json", python_index=server.index).build["verdict"] == "reproducible"


@pytest.mark.long
def test_a_failure_holds_back_only_its_dependents_and_asking_again_builds_the_rest(make, add_sdist):
    add_sdist("tool", "import not_declared")
    add_sdist("user", requires=["tool"])
    add_sdist("other")
    failed = make("user\nother")
    assert (failed.code, failed.built, failed.packages["user"]["state"]) == (1, ["other"], "held")
    assert failed.packages["tool"]["diagnosis"]["subject"] == "not_declared"
    add_sdist("tool", version="1.1")
    assert make("user\nother").built == ["tool", "user"]


@pytest.mark.long
def test_all_also_builds_what_a_backend_asks_for_once_it_runs(make, add_sdist, server):
    server.add_wheel("plugin", "1.0", code="origin = 'published'")
    add_sdist("plugin", "files['plugin.py'] = 'origin = \"source\"'")
    add_sdist("tool", "import plugin; files['tool.py'] = 'origin = %r' % plugin.origin", asks=["plugin"])
    add_sdist("app", "import tool; assert tool.origin == 'source'", requires=["tool"])
    made = make("app", "--from-source", "all")
    assert (made.code, made.built) == (0, ["app", "plugin", "tool"])
    assert {each["origin"] for each in made.record["packages"]} == {"built"}
    assert make("app", "--from-source", "all").built == []


@pytest.mark.long
def test_the_set_s_test_fails_for_what_was_built_and_warns_of_what_was_published(make, add_sdist, server):
    server.add_wheel("fussy", "1.0", code="raise RuntimeError('needs a display')", more={"shared.py": "a = 1"})
    server.add_wheel("rival", "1.0", more={"shared.py": "a = 2"})
    warned = make("fussy\nrival")
    assert (warned.code, [each["code"] for each in warned.record["findings"]]) == (
        0,
        ["overwritten-files", "import-failed"],
    )
    add_sdist("faulty", "files['faulty.py'] = '1 / 0'")
    failed = make("faulty\nrival")
    assert (failed.code, failed.record["error"]["code"]) == (1, "import-failed")
    assert "ZeroDivisionError" in failed.record["error"]["message"]


@pytest.mark.long
def test_a_misspelt_extra_or_package_is_warned_of(make, server):
    metadata = "Metadata-Version: 2.1\nName: app\nVersion: 1.0\nProvides-Extra: fast_io\n"
    server.add_wheel("app", "1.0", more={"app-1.0.dist-info/METADATA": metadata})
    made = make("app[Fast-IO,sped]\napp[old] ; python_version < '3'", "--from-source", "apq")
    assert made.code == 0
    assert [each["message"] for each in made.record["findings"]] == [
        "apq was asked for from source, but is not among the packages: app.",
        "app has no extra 'sped'. Its extras are: fast-io.",
    ]


@pytest.mark.long
def test_a_list_that_is_taken_as_it_is_has_its_gaps_found(make, server):
    server.add_wheel("app", "1.0", depends=["library>=2", "absent"])
    server.add_wheel("library", "1.0")
    made = make("--no-deps\napp\nlibrary")
    assert (made.code, [each["code"] for each in made.record["findings"]]) == (
        1,
        ["conflicting-versions", "missing-dependency"],
    )


@pytest.mark.long
def test_a_wheel_that_was_built_with_a_url_s_tool_serves_only_that_content(make, add_sdist, server):
    add_sdist("app", requires=["tool"])
    server.add_wheel("tool", "1.0")

    def with_own_tool(code):
        wheel = make_wheel(server.folder / "own", "tool", "1.0", code=code)
        return make(f"app\ntool @ {server.url}/own/{wheel.name}", "--allow-host", "127.0.0.1").built

    assert [with_own_tool("a = 1"), with_own_tool("a = 1"), with_own_tool("a = 2")] == [["app"], [], ["app"]]
    assert [make("app").built, make("app").built] == [["app"], []]
