"""What Wheelyard adds by itself, and what it must not."""

import json

import pytest

from support.elf import shared_object
from support.projects import commit, git, make_sdist, scripted_project, write
from support.registries import make_channel
from support.scripted import Ending, Pipeline
from wheelyard.recipes.reading import parse_recipe
from wheelyard.workers.platforms.registry import PLATFORMS
from wheelyard.workers.steps.auto_fix import MOST_RESTARTS

pytestmark = pytest.mark.slow

TOOLS = ["m4", "gperf", "bison", "nasm", "doxygen", "swig", "bc", "jq", "zip", "unzip"]


def lacking_header(name):
    return Ending(1, f"a.c:1:10: fatal error: {name}: No such file or directory")


def lacking_tool(name):
    return Ending(127, f"/bin/sh: line 1: {name}: command not found")


@pytest.fixture
def pipeline(tmp_path, server):
    server.add_wheel("pip", "1.0")
    releases = [f"{name} 1.0" for name in ("yaml", "eigen", *TOOLS)] + ["cmake 3.31", "cmake 4.1"]
    return Pipeline(tmp_path, server.index, conda_channel=make_channel(tmp_path / "channel", *releases))


@pytest.fixture
def lacks_yaml(pipeline):
    pipeline.sandbox.endings["build"] = [lacking_header("yaml.h")]


def packages_of(ran):
    return [package.name for layer in ran.job.image.layers if layer.role == "packages" for package in layer.packages]


def test_a_missing_header_s_package_is_added_and_the_build_goes_on(pipeline, lacks_yaml):
    assert pipeline.run().error is None
    assert [packages_of(ran) for ran in pipeline.sandbox.ran("build")] == [[], ["yaml"]]


def test_an_addition_has_its_reason(pipeline, lacks_yaml):
    [addition] = pipeline.run().facts["added"]
    assert addition.model_dump() == {"name": "yaml", "why": "The build stopped at the missing header yaml.h."}


def test_an_addition_is_in_the_lock(pipeline, lacks_yaml):
    pipeline.run()
    assert pipeline.lock_file.inputs.recipe.packages == ("yaml",)
    assert [addition.name for addition in pipeline.lock_file.added] == ["yaml"]


def test_a_mended_failure_leaves_no_failed_step_and_no_finding(pipeline):
    pipeline.sandbox.endings["build"] = [
        Ending(
            0,
            "a.c:1:10: fatal error: yaml.h: No such file or directory\n"
            'warning: build_ext: building extension "fast" failed: gcc',
        )
    ]
    result = pipeline.run()
    assert result.added == ["yaml"]
    assert result.steps("failed") == []
    assert result.findings == {}
    assert [delivery.rejection for delivery in pipeline.host.deliveries] == [None]


def test_the_same_package_in_the_recipe_gives_the_same_lock(pipeline, lacks_yaml):
    pipeline.run()
    again = pipeline.run(recipe=parse_recipe('packages = ["yaml"]\nauto-fix = false'))
    assert again.facts["reused"]
    assert again.added == []


def test_the_next_build_starts_with_what_the_last_one_needed(pipeline, lacks_yaml):
    pipeline.run()
    pipeline.sandbox.jobs.clear()
    assert pipeline.run("3.13").added == ["yaml"]
    assert [packages_of(ran) for ran in pipeline.sandbox.ran("build")] == [["yaml"]]


def test_another_project_does_not_get_it(pipeline, lacks_yaml):
    pipeline.run(project="one")
    assert pipeline.run(project="other").added == []


def test_a_release_does_not_get_what_a_branch_needed(pipeline, lacks_yaml):
    commit(pipeline.project)
    git(pipeline.project, "tag", "v1")
    assert pipeline.run(ref="main").added == ["yaml"]
    assert pipeline.run(ref="v1").added == []


def test_refresh_forgets_what_is_no_longer_needed(pipeline, lacks_yaml):
    pipeline.run()
    pipeline.run(refresh=True)
    assert pipeline.run().added == []


def test_with_auto_fix_off_the_fix_is_only_offered(pipeline, lacks_yaml):
    pipeline.write_recipe("auto-fix = false")
    result = pipeline.run()
    assert result.added == []
    assert result.facts["diagnosis"].recipe == 'packages = ["yaml"]\n'


def test_with_auto_fix_off_nothing_is_remembered_into_the_build(pipeline, lacks_yaml):
    pipeline.run()
    assert pipeline.run(recipe=parse_recipe("auto-fix = false")).added == []


@pytest.mark.parametrize(
    "ending",
    [
        lacking_header("never_heard_of.h"),
        lacking_tool("never-heard-of"),
        Ending(1, "ModuleNotFoundError: No module named 'never_heard_of'"),
        Ending(1, "ModuleNotFoundError: No module named 'yaml'"),
        Ending(1, "error: please run `conda install never-heard-of` or `pip install never-heard-of`"),
    ],
)
def test_a_log_that_asks_for_an_unknown_package_adds_nothing(pipeline, ending):
    pipeline.sandbox.endings["build"] = [ending]
    result = pipeline.run()
    assert result.error.code == "build-failed"
    assert result.added == []
    assert len(pipeline.sandbox.ran("build")) == 1


def test_a_requirement_that_the_build_has_may_be_limited(pipeline, server):
    for version in ("80.0", "82.0"):
        server.add_wheel("setuptools", version)
    scripted_project(pipeline.project, requires=["setuptools"])
    pipeline.sandbox.endings["build"] = [Ending(1, "ModuleNotFoundError: No module named 'pkg_resources'")]
    assert pipeline.run().added == ["setuptools<81"]
    assert [pin.version for pin in pipeline.lock_file.inputs.requirements] == ["80.0"]


def test_a_limit_on_a_requirement_is_not_carried_to_the_next_commit(pipeline, server):
    server.add_wheel("setuptools", "80.0")
    scripted_project(pipeline.project, requires=["setuptools"])
    pipeline.sandbox.endings["build"] = [Ending(1, "ModuleNotFoundError: No module named 'pkg_resources'")]
    pipeline.run()
    scripted_project(pipeline.project)
    assert pipeline.run().added == []


def test_a_project_that_can_never_build_stops_after_the_bound_with_its_real_cause(pipeline):
    pipeline.sandbox.endings["build"] = [lacking_tool(name) for name in TOOLS]
    result = pipeline.run()
    assert result.added == TOOLS[:MOST_RESTARTS]
    assert result.facts["diagnosis"].subject == TOOLS[MOST_RESTARTS]
    assert result.findings == {"too-many-fixes": "warning"}


def test_a_package_that_did_not_help_is_not_tried_again(pipeline):
    pipeline.sandbox.endings["build"] = [lacking_header("yaml.h")] * 3
    assert pipeline.run().facts["diagnosis"].subject == "yaml.h"
    assert len(pipeline.sandbox.ran("build")) == 2


def test_after_a_fix_another_failure_has_its_own_cause_and_the_lock_has_the_fix(pipeline):
    pipeline.sandbox.endings["build"] = [lacking_header("yaml.h"), Ending(1, "a.c:2:1: error: expected ';'")]
    result = pipeline.run()
    assert result.facts["diagnosis"].cause == "compile-error"
    [path] = pipeline.resources.settings.data.glob("failures/*/lock.json")
    assert [addition["name"] for addition in json.loads(path.read_text())["added"]] == ["yaml"]


def test_a_package_that_the_channel_lacks_is_named_and_the_cause_stands(pipeline):
    pipeline.sandbox.endings["build"] = [lacking_header("sodium.h")] * 2
    result = pipeline.run()
    assert result.findings == {"not-added": "warning"}
    assert result.facts["diagnosis"].subject == "sodium.h"


def test_the_recipe_s_own_version_of_a_package_is_kept(pipeline):
    pipeline.write_recipe('packages = ["cmake>=1"]')
    error = (
        "CMake Error at CMakeLists.txt:1 (cmake_minimum_required):\n  Compatibility with CMake < 3.5 has been removed"
    )
    pipeline.sandbox.endings["build"] = [Ending(1, f"{error} from CMake.")]
    result = pipeline.run()
    assert result.facts["diagnosis"].cause == "cmake-policy-removed"
    assert result.added == []


def test_headers_in_a_folder_of_their_own_get_their_flag(pipeline):
    pipeline.sandbox.endings["build"] = [lacking_header("Eigen/Dense")]
    pipeline.run()
    assert "-I/usr/local/include/eigen3" in pipeline.sandbox.ran("build")[-1].arguments["wrappers"]["cflags"]


def test_a_windows_build_gets_the_library_for_windows(pipeline, lacks_yaml, server):
    pipeline.sandbox.endings["build"].append(Ending())
    for requirement in PLATFORMS["win_amd64"].repair_requirements:
        server.add_wheel(*requirement.split("=="))
    [addition] = pipeline.run(platform="win_amd64").facts["added"]
    assert addition.recipe == 'windows-packages = ["yaml"]\n'


def test_a_failed_test_adds_nothing(pipeline):
    pipeline.sandbox.endings["test"] = [Ending(1, "ImportError: libyaml-0.so.2: cannot open shared object file")]
    result = pipeline.run()
    assert result.error.code == "test-failed"
    assert result.added == []


def test_a_reused_wheel_that_lacks_its_extension_is_compiled_again_and_mended(pipeline):
    log = 'a.c:1:10: fatal error: yaml.h: No such file or directory\nwarning: building extension "fast" failed: gcc'
    pipeline.sandbox.endings["build"] = [Ending(0, log)] * 2
    assert pipeline.run(recipe=parse_recipe("auto-fix = false")).error.code == "compiled-part-missing"
    assert pipeline.run().added == ["yaml"]


def test_what_cibuildwheel_installs_is_added_before_the_first_compile(pipeline):
    with_pyproject(pipeline, '[tool.cibuildwheel]\nbefore-all = "dnf install -y swig"')
    assert pipeline.run().added == ["swig"]
    assert [packages_of(ran) for ran in pipeline.sandbox.ran("build")] == [["swig"]]


def with_pyproject(pipeline, text):
    write(pipeline.project, {"pyproject.toml": (pipeline.project / "pyproject.toml").read_text() + text})


def test_what_the_external_table_names_is_added_before_the_first_compile(pipeline):
    with_pyproject(pipeline, '[external]\nhost-requires = ["dep:generic/libyaml"]')
    pipeline.run()
    assert [packages_of(ran) for ran in pipeline.sandbox.ran("build")] == [["yaml"]]


def test_a_script_of_the_project_s_ci_that_cannot_work_here_is_left_out(pipeline):
    with_pyproject(pipeline, '[tool.cibuildwheel]\nbefore-all = "make deps"')
    pipeline.sandbox.endings["hook"] = [Ending(127, "/bin/sh: line 1: curl: command not found", in_before_build=True)]
    result = pipeline.run()
    assert result.findings == {"step-skipped": "warning"}
    assert result.added == []
    assert pipeline.sandbox.ran("build")[0].arguments["before_build"] is None


def test_a_script_of_the_project_s_ci_that_finds_a_real_fault_fails_the_build(pipeline):
    with_pyproject(pipeline, '[tool.cibuildwheel]\nbefore-all = "make deps"')
    pipeline.sandbox.endings["hook"] = [Ending(2, "a.c:2:1: error: expected ';'", in_before_build=True)]
    assert pipeline.run().error.code == "before-build-failed"


def test_a_recipe_s_own_script_is_never_left_out(pipeline):
    pipeline.write_recipe('before-build = "./get.sh"')
    ending = Ending(127, "bash: line 1: ./get.sh: No such file or directory", in_before_build=True)
    pipeline.sandbox.endings["hook"] = [ending]
    assert pipeline.run().error.code == "before-build-failed"


@pytest.fixture
def published(pipeline, server):
    make_sdist(pipeline.project, server.folder / "simple/demo")
    library = "libyaml-0-1a2b3c4d.so.2.0.9"
    files = {"fast.abi3.so": shared_object(needed=[library]), f"demo.libs/{library}": shared_object()}
    server.add_wheel("demo", "1.0", tag=pipeline.sandbox.tag, more=files)
    pipeline.project = "pypi:demo==1.0"


def test_a_library_that_only_the_published_wheel_s_module_shows_to_be_needed_is_added(pipeline, published):
    [addition] = pipeline.run().facts["added"]
    assert addition.name == "yaml"
    assert "lacked the module fast" in addition.why


def test_a_wheel_that_built_is_kept_if_a_library_for_a_published_module_breaks_the_build(pipeline, published):
    pipeline.sandbox.endings["build"] = [Ending(0), Ending(1, "a.c:2:1: error: expected ';'")]
    result = pipeline.run()
    assert result.findings == {"not-added": "warning", "published-modules-missing": "warning"}
    assert result.added == []


def test_nothing_is_added_for_a_published_module_whose_loss_is_accepted(pipeline, published):
    assert pipeline.run(recipe=parse_recipe('accept = "published-modules-missing"')).added == []


def test_a_remembered_version_of_cmake_gives_way_to_the_one_that_a_later_commit_needs(pipeline):
    old = "CMake Error at CMakeLists.txt:1 (cmake_minimum_required):\n  Compatibility with CMake < 3.5 has been removed"
    new = (
        "CMake Error at CMakeLists.txt:1 (cmake_minimum_required):\n  CMake 4.0 or higher is required.  You are running"
    )
    pipeline.sandbox.endings["build"] = [Ending(1, f"{old} from CMake."), Ending(0), Ending(1, f"{new} version 3.31")]
    assert pipeline.run().added == ["cmake<4"]
    assert pipeline.run(reuse=False).added == ["cmake>=4.0"]


@pytest.mark.parametrize(
    ("script", "recipe"),
    [
        ("curl -O https://files.test/a.tar && tar xf a.tar", "network = true"),
        ("curl -O https://files.test/a.tar && tar xf a.tar", 'download-hosts = ["files.test"]'),
        ("bash made.sh", 'patches = "--- /dev/null\\n+++ b/made.sh\\n"'),
        ("if [ ! -f backend.py ]; then git clone https://forge.test/a; fi; make", ""),
        ("git submodule update --init && make", ""),
    ],
)
def test_a_script_of_the_project_s_ci_that_can_work_here_is_kept(pipeline, script, recipe):
    with_pyproject(pipeline, f"[tool.cibuildwheel]\nbefore-all = {script!r}")
    commit(pipeline.project)
    pipeline.run(recipe=parse_recipe(f"inherit = true\n{recipe}"))
    assert script in pipeline.sandbox.ran("build")[0].arguments["before_build"]
