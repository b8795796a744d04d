"""What a wheelhouse would download and build. uv really resolves; nothing is built."""

import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.projects import commit, make_sdist, make_wheel, scripted_project, write
from support.servers import FileServer
from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.build_order import has_ended, newly_held, startable
from wheelyard.core.errors import WheelyardError
from wheelyard.core.progress import Progress
from wheelyard.core.targets import Target
from wheelyard.core.wheelhouses import FromSource, Origin, PackageState, PlannedPackage
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.recipes.requirement_sets.reading import read_uploaded
from wheelyard.recipes.requirements import Requirements, Wanted
from wheelyard.workers.wheelhouses.context import wheelhouse_context
from wheelyard.workers.wheelhouses.cycles import without_cycles
from wheelyard.workers.wheelhouses.planning import Planner, request_findings

pytestmark = pytest.mark.slow

NATIVE = "cp312-cp312-manylinux_2_28_x86_64"


@pytest.fixture
def plan(pipeline):
    def planned(text, *from_source, python="3.12", platform="linux_x86_64", hosts=("127.0.0.1",), limits=""):
        allowed = AllowedAddresses(frozenset(hosts), local_paths=False)
        wanted = read_uploaded(
            {"requirements.txt": f"-c limits.txt\n{text}", "limits.txt": limits}, "requirements.txt", allowed
        )
        with wheelhouse_context(pipeline.resources, "command-test", Progress(print)) as context:
            found = Planner(context, Target(python, platform=platform), wanted, FromSource.parse(from_source)).plan()
        assert pipeline.sandbox.jobs == []
        return found

    return planned


@pytest.fixture
def add_sdist(server, tmp_path):
    def add(name, version="1.0", *, files=None, wheel=False, **options):
        project = scripted_project(tmp_path / f"{name}-{version}", name=name, version=version, **options)
        if wheel:
            server.add_wheel(name, version, depends=options.get("depends", ()))
        return make_sdist(write(project, files or {}), server.folder / "simple" / name, name, version)

    return add


def origins(packages):
    return {str(package): str(package.origin) for package in packages}


def refusal(plan, *arguments, **options):
    with pytest.raises(WheelyardError) as caught:
        plan(*arguments, **options)
    return caught.value


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_markers_extras_and_constraints_are_for_the_target(plan, server):
    depends = ["fast ; extra == 'speed'", "colour ; sys_platform == 'win32'", "old ; python_version < '3.11'"]
    server.add_wheel("app", "1.0", depends=depends)
    for name, version in (("fast", "1.0"), ("fast", "2.0"), ("colour", "1.0"), ("old", "1.0")):
        server.add_wheel(name, version)
    app, fast = plan("App[speed]\nfast<2\nmissing ; python_version == '3.9'")
    assert (str(fast), app.requires, app.is_direct) == ("fast 1.0", [fast.id], True)
    assert list(origins(plan("app", python="3.10", platform="win_amd64"))) == ["app 1.0", "colour 1.0", "old 1.0"]


def test_only_what_has_no_wheel_for_the_target_is_built(plan, server, add_sdist):
    server.add_wheel("native", "1.0", tag=NATIVE)
    add_sdist("native", requires=["backend"])
    add_sdist("backend", wheel=True)
    assert origins(plan("native")) == {"native 1.0": "published"}
    native, backend = plan("native", python="3.14t")
    assert (native.origin, native.why) == ("built", "It has no wheel for Python 3.14t on Linux.")
    assert (native.built_with, backend.origin, backend.is_installed) == ([backend.id], "published", False)


def test_an_arm_set_takes_arm_wheels_and_builds_the_rest_with_native_tools(plan, server, add_sdist):
    for name in ("everywhere", "assembler"):
        for tag in (NATIVE, NATIVE.replace("x86_64", "aarch64")):
            server.add_wheel(name, "1.0", tag=tag)
    server.add_wheel("native", "1.0", tag=NATIVE)
    add_sdist("native", requires=["assembler; platform_machine == 'aarch64'", "nasm; platform_machine == 'x86_64'"])
    text = "everywhere; platform_machine == 'aarch64'\nnative\nmkl; platform_machine == 'x86_64'"
    everywhere, native, assembler = plan(text, platform="linux_aarch64")
    assert (native.origin, native.platform, native.built_with) == ("built", "linux_aarch64", [assembler.id])
    assert everywhere.wheel.filename.endswith("aarch64.whl")
    assert assembler.wheel.filename.endswith("x86_64.whl")


def test_all_builds_the_build_requirements_first_and_says_which_it_cannot(plan, server, add_sdist):
    add_sdist("app", wheel=True, requires=["backend", "closed"])
    add_sdist("backend", wheel=True)
    server.add_wheel("closed", "1.0")
    packages = plan("app", "all")
    assert origins(packages) == {"app 1.0": "built", "backend 1.0": "built", "closed 1.0": "published"}
    assert packages[-1].why == "It is not built, since it has no source distribution."
    assert [each.name for each in startable(packages)] == ["backend"]


def test_a_cycle_of_build_requirements_uses_one_published_wheel(plan, add_sdist):
    add_sdist("backend", requires=["plugin"])
    add_sdist("plugin", wheel=True, requires=["backend"])
    packages = plan("backend", "all")
    [published] = [each for each in packages if each.origin is Origin.PUBLISHED]
    assert (published.name, "cycle" in published.why) == ("plugin", True)
    assert [(each.name, each.built_with) for each in startable(packages)] == [("backend", [published.id])]


def test_a_cycle_with_no_wheel_fails_and_holds_back_only_what_needs_it(plan, add_sdist):
    add_sdist("egg", requires=["hen"])
    add_sdist("hen", requires=["egg"])
    add_sdist("omelette", requires=["egg"])
    add_sdist("toast")
    states = {each.name: (each.state, each.error and each.error.code) for each in plan("omelette\ntoast")}
    assert states == {
        "omelette": ("held", "held-back"),
        "toast": ("waiting", None),
        **dict.fromkeys(("egg", "hen"), ("failed", "build-cycle")),
    }


def test_a_broken_source_or_build_requirement_fails_only_its_package(plan, server, add_sdist):
    add_sdist("broken").write_bytes(b"\x1f\x8b not an archive")
    add_sdist("needy", requires=["nowhere"])
    add_sdist("sound")
    broken, needy, sound = plan("broken\nneedy\nsound")
    assert (broken.state, needy.state, sound.state) == ("failed", "failed", "waiting")
    assert "nowhere" in needy.error.message


def test_a_build_gets_the_version_that_the_set_has(plan, server, add_sdist):
    for version in ("1.0", "2.0"):
        server.add_wheel("library", version)
    add_sdist("extension", requires=["library"])
    extension, library = plan("extension\nlibrary==1.0")
    assert extension.built_with == [library.id]


def test_a_constraint_holds_for_the_builds_that_can_meet_it(plan, server, add_sdist):
    for version in ("1.0", "2.0"):
        server.add_wheel("backend", version)
    add_sdist("easy", requires=["backend"])
    add_sdist("strict", requires=["backend>=2"])
    easy, strict, old, new = plan("easy\nstrict", limits="backend<2")
    assert (easy.built_with, strict.built_with, old.version) == ([old.id], [new.id], "1.0")


@pytest.mark.parametrize(
    "files",
    [
        {"PKG-INFO": "Metadata-Version: 2.2\nName: app\nVersion: 1.0\nRequires-Dist: helper\n"},
        {"app.egg-info/PKG-INFO": "Name: app\n", "app.egg-info/requires.txt": "helper\n[docs]\nmissing\n"},
        {"pyproject.toml": "[project]\ndependencies = ['helper']\noptional-dependencies.docs = ['missing']"},
    ],
)
def test_a_source_s_dependencies_are_read_without_running_it(plan, server, add_sdist, files):
    server.add_wheel("helper", "1.0")
    server.add_wheel("setuptools", "80.0")
    server.add_wheel("wheel", "1.0")
    add_sdist("app", files=files)
    assert [each.name for each in plan("app") if each.is_installed] == ["app", "helper"]


def test_a_conflict_is_in_the_resolver_s_words(plan, server):
    server.add_wheel("app", "1.0", depends=["library>=2"])
    for version in ("1.0", "2.0"):
        server.add_wheel("library", version)
    error = refusal(plan, "app\nlibrary<2")
    assert error.code == "requirements-conflict"
    assert "depend on library>=2" in error.message.replace("depends", "depend")
    assert "127.0.0.1" not in error.message


@pytest.mark.parametrize(
    ("text", "from_source", "reason"),
    [
        ("native==2.0", (), "it has no wheel for Python 3.12 on Linux, and it has no source distribution"),
        ("native==1.0", ("native",), "it must be built from source, but it has no source distribution"),
        (
            f"native==1.0 --hash=sha256:{'0' * 64}",
            (),
            "none of its files that fit has a hash that the requirements list",
        ),
    ],
)
def test_a_version_that_cannot_be_used_is_explained(plan, server, text, from_source, reason):
    server.add_wheel("native", "1.0", tag=NATIVE)
    server.add_wheel("native", "2.0", tag="cp312-cp312-win_amd64")
    error = refusal(plan, text, *from_source)
    assert f"cannot be used: {reason}." in error.message
    assert "why a version cannot be used" in error.hint


def test_hashes_that_were_locked_for_another_target_are_named_as_such(plan, server):
    ours, other = (server.add_wheel("native", "1.0", tag=tag) for tag in (NATIVE, "cp312-cp312-win_amd64"))
    links = (f'<a href="{each.name}#sha256={sha256(each)}">{each.name}</a>' for each in (ours, other))
    (ours.parent / "index.html").write_text("".join(links))
    assert "for another Python or platform" in refusal(plan, f"native==1.0 --hash=sha256:{sha256(other)}").message


def test_a_misspelt_name_and_an_empty_set_are_warned_of(plan, add_sdist):
    add_sdist("app", wheel=True)
    names = ("apq", "App", "all")
    [misspelt] = request_findings(plan("app", *names), FromSource.parse(names))
    assert misspelt.message == "apq was asked for from source, but is not among the packages: app."
    [empty] = request_findings(plan("app ; sys_platform == 'win32'"), FromSource())
    assert empty.code == "empty-set"


def test_hashes_choose_between_the_wheel_and_the_source(plan, server, add_sdist):
    sdist, wheel = add_sdist("app"), server.add_wheel("app", "1.0")
    assert origins(plan(f"app==1.0 --hash=sha256:{sha256(sdist)}")) == {"app 1.0": "built"}
    [unverifiable] = plan(f"app==1.0 --hash=sha256:{sha256(wheel)}", "all")
    assert "do not list the hash of its source distribution" in unverifiable.why


def test_the_file_s_options_choose_the_format(plan, server, add_sdist):
    add_sdist("app", "1.0", wheel=True)
    add_sdist("app", "2.0")
    assert origins(plan("app")) == {"app 2.0": "built"}
    assert origins(plan("--prefer-binary\napp")) == origins(plan("--only-binary app\napp")) == {"app 1.0": "published"}
    assert origins(plan("--no-binary :all:\napp<2")) == {"app 1.0": "built"}


def test_a_dependency_s_url_is_its_only_source_and_must_be_allowed(plan, server, tmp_path):
    server.add_wheel("helper", "9.0")
    with FileServer(tmp_path / "other", host="127.0.0.2") as other:
        url = f"{other.index}/helper/{other.add_wheel('helper', '1.0').name}"
        server.add_wheel("app", "1.0", depends=[f"helper @ {url}"])
        assert refusal(plan, "app").code == "address-not-allowed"
        assert other.requests == []
        assert list(origins(plan("helper\napp", hosts=["127.0.0.2"]))) == ["app 1.0", "helper 1.0"]


def test_a_url_in_an_unused_extra_or_in_another_s_build_has_no_say(plan, server, add_sdist):
    server.add_wheel("helper", "1.0")
    url = f"{server.url}/elsewhere/{make_wheel(server.folder / 'elsewhere', 'helper', '1.0').name}"
    server.add_wheel("app", "1.0", depends=["helper", "helper @ https://example.test/helper.zip ; extra == 'dev'"])
    add_sdist("odd", requires=[f"helper @ {url}"])
    add_sdist("plain", requires=["helper"])
    _, helper, odd, plain, of_url = plan("app\nodd\nplain")
    assert ("/simple/" in helper.source, plain.built_with) == (True, [helper.id])
    assert (of_url.source, odd.built_with) == (url, [of_url.id])


def test_a_stranger_s_package_may_not_name_a_local_path_though_the_user_may(pipeline, server, tmp_path):
    folder = scripted_project(tmp_path / "private", name="private")
    server.add_wheel("app", "1.0", depends=[f"private @ {folder.as_uri()}"])

    def planned(*texts):
        wanted = RequirementSet(Requirements(tuple(map(Wanted, texts))), AllowedAddresses(frozenset(), True))
        with wheelhouse_context(pipeline.resources, "command-test", Progress(print)) as context:
            return Planner(context, Target("3.12"), wanted, FromSource()).plan()

    assert refusal(planned, "app").code == "address-not-allowed"
    assert [each.name for each in planned("app", f"private @ {folder.as_uri()}")] == ["app", "private"]


def test_a_repository_whose_version_is_unknown_satisfies_its_dependents_until_it_is_built(plan, server, tmp_path):
    commit(project := scripted_project(tmp_path / "library", name="library"))
    server.add_wheel("app", "1.0", depends=["library>=3"])
    app, library = plan(f"app\nlibrary @ git+{server.add_repository(project, 'library.git')}@main")
    assert (app.requires, library.state) == ([library.id], "waiting")
    assert not any("/simple/library" in path for path, _ in server.requests)


def test_an_index_that_is_down_is_not_a_conflict(plan, server):
    server.failures["/simple/app/"], server.failure_status = 99, 401
    assert refusal(plan, "app").code == "download-refused"


def node(name, needs=(), state=PackageState.WAITING, origin=Origin.BUILT):
    return PlannedPackage(
        id=name, name=name, version="1", origin=origin, source="", state=state, built_with=list(needs)
    )


NAMES = st.sampled_from("abcdef")


@given(st.dictionaries(NAMES, st.sets(NAMES)), st.sets(NAMES), st.sets(NAMES))
def test_any_graph_of_builds_ends_and_starts_nothing_early(graph, have_wheels, broken):
    def published(name):
        return node(f"published {name}", state=PackageState.READY, origin=Origin.PUBLISHED)

    nodes = {name: node(name, sorted(graph.get(name, ()))) for name in "abcdef"}
    packages = {each.id: each for each in without_cycles(nodes, have_wheels, published)}
    packages |= {each.id: each for each in newly_held(list(packages.values()))}
    while not has_ended(packages.values()):
        first = startable(list(packages.values()))[0]
        assert all(packages[needed].state == "ready" for needed in first.built_with)
        packages[first.id] = node(first.id, first.built_with, "failed" if first.id in broken else "ready")
        packages |= {each.id: each for each in newly_held(list(packages.values()))}
    for held in (each for each in packages.values() if each.state == "held"):
        assert any(packages[needed].state != "ready" for needed in held.built_with)
    if have_wheels == set("abcdef") and not broken:
        assert {each.state for each in packages.values()} == {"ready"}
