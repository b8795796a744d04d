from urllib.parse import urlsplit

import pytest

from support import stand_ins
from support.download_servers import DownloadServer
from support.projects import commit, git
from support.stand_in_downloads import INDEX_HOST, serve_downloads

pytestmark = pytest.mark.sandbox


@pytest.fixture
def build(wheelyard, tmp_path):
    """Builds with a mirror of the hosts that the real projects download from, and then stops the mirror."""

    def with_mirror(*arguments):
        with DownloadServer(tmp_path / "mirror", tls=None) as mirror:
            mirrors = serve_downloads(mirror, tmp_path / "cloned")
            return wheelyard.build(*arguments, "--allow-host", INDEX_HOST, download_mirrors=mirrors)

    return with_mirror


def assert_hermetic(wheelyard, outcome, *hosts):
    """It has downloaded from just these hosts, and its lock gives the same bytes with none of them."""
    assert (outcome.warnings, outcome.build["hermetic"]) == ([], True)
    assert {urlsplit(each["url"]).hostname for each in outcome.lock["inputs"]["downloads"]} == set(hosts)
    verified = wheelyard.run("rebuild", f"{outcome.wheel}.lock.json", "--json")
    assert verified.build["verdict"] == "reproducible", verified.log


def inner_tags(outcome):
    [name] = [name for name in outcome.members if name.endswith(".dist-info/WHEEL")]
    lines = outcome.member(name).decode().splitlines()
    assert "Root-Is-Purelib: false" in lines
    return {line.removeprefix("Tag: ") for line in lines if line.startswith("Tag: ")}


def assert_true_tags(outcome, python_and_abi, platform):
    """The name and the WHEEL file agree, and neither keeps what the project claimed."""
    platforms = outcome.wheel.stem.partition(f"-{python_and_abi}-")[2].split(".")
    assert platform in platforms
    assert "linux_x86_64" not in platforms
    assert inner_tags(outcome) == {f"{python_and_abi}-{name}" for name in platforms}


def test_the_ready_recipes_say_that_they_are_untried(wheelyard):
    summaries = dict(line.split(maxsplit=1) for line in wheelyard.run("recipe", "list").stdout.splitlines())
    for name in ("mindspore", "paddlepaddle", "paddlepaddle-1.2"):
        assert summaries[name].endswith("Not yet run against the real source.")


@pytest.mark.long
def test_paddle_takes_the_version_of_its_release_tag(wheelyard, build, tmp_path):
    project = stand_ins.paddle(tmp_path / "paddle")
    git(project, "tag", "v3.3.1")
    outcome = build(project.as_uri(), "--ref", "v3.3.1", "--recipe", "paddlepaddle")
    assert_hermetic(wheelyard, outcome, "paddlepaddledeps.bj.bcebos.com", "github.com", INDEX_HOST)
    assert outcome.wheel.name.startswith("paddlepaddle-3.3.1-cp312-")
    assert_true_tags(outcome, "cp312-cp312", "manylinux_2_28_x86_64")


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_paddle_for_gpu_compiles_against_nccl_and_cudnn(wheelyard, build, tmp_path):
    outcome = build(stand_ins.paddle(tmp_path / "paddle").as_uri(), "--recipe", "paddlepaddle", "--gpu")
    assert_hermetic(
        wheelyard, outcome, "paddlepaddledeps.bj.bcebos.com", "fleet.bj.bcebos.com", "github.com", INDEX_HOST
    )
    assert outcome.build["variant"] == "cu129"
    assert outcome.wheel.name.startswith("paddlepaddle_gpu-3.3.0.dev20240501-")
    assert "75, 80, 86, 90." in outcome.findings["info gpu-architectures"]
    assert "libcudnn.so" in outcome.findings["info libraries-left-out"]
    assert "libnccl.so" in outcome.findings["info libraries-left-out"]


@pytest.mark.parametrize(("python", "tags"), [("2.7", "cp27-cp27mu"), ("3.6", "cp36-cp36m")])
@pytest.mark.long
def test_paddle_1_2_builds_for_the_pythons_of_its_time(wheelyard, build, tmp_path, python, tags):
    project = stand_ins.paddle(tmp_path / "paddle", old=True)
    git(project, "tag", "v1.2.1")
    commit(project)
    outcome = build(project.as_uri(), "--recipe", "paddlepaddle-1.2", "--python", python)
    assert_hermetic(wheelyard, outcome, "paddlepaddledeps.cdn.bcebos.com", "github.com")
    assert outcome.wheel.name.startswith("paddlepaddle-1.2.1-")
    assert_true_tags(outcome, tags, "manylinux2014_x86_64")


@pytest.mark.long
def test_the_paddle_stand_in_refuses_a_default_that_follows_the_host(wheelyard, build, tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(wheelyard.run("recipe", "show", "paddlepaddle").stdout.replace("WITH_AVX = true", ""))
    outcome = build(stand_ins.paddle(tmp_path / "paddle").as_uri(), "--recipe", recipe)
    assert outcome.error["code"] == "build-failed"
    assert "WITH_AVX would follow the build host" in outcome.log


@pytest.mark.long
def test_mindspore_s_renamed_pure_wheel_becomes_a_native_one(wheelyard, build, tmp_path):
    outcome = build(stand_ins.mindspore(tmp_path / "mindspore"), "--recipe", "mindspore")
    assert_hermetic(wheelyard, outcome, "github.com", "gitlab.com")
    assert outcome.wheel.name.startswith("mindspore-2.7.0-")
    assert_true_tags(outcome, "cp312-cp312", "manylinux_2_28_x86_64")
    assert "libnuma" in outcome.findings["info libraries-bundled"]
    assert "libmpi.so.40" in outcome.findings["info libraries-left-out"]


@pytest.mark.long
def test_mindspore_s_check_fails_the_build_though_it_exits_0(build, tmp_path):
    outcome = build(stand_ins.mindspore(tmp_path / "mindspore", product=41), "--recipe", "mindspore")
    assert (outcome.code, outcome.error["code"]) == (1, "test-failed")
    assert "exited with code 0 but never printed" in outcome.error["message"]
    assert "MindSpore running check failed" in outcome.log


@pytest.mark.parametrize(
    ("recipe", "python", "cuda"), [("paddlepaddle-1.2", "2.7", "9.0"), ("mindspore", "3.12", "11.6")]
)
def test_an_old_cuda_asks_for_the_user_s_own_image(wheelyard, tmp_path, recipe, python, cuda):
    project = (
        stand_ins.mindspore(tmp_path / "app") if recipe == "mindspore" else stand_ins.paddle(tmp_path / "app", old=True)
    )
    outcome = wheelyard.build(project, "--recipe", recipe, "--python", python, "--gpu")
    assert outcome.code == 2
    assert outcome.error["code"] == "bad-toolchain"
    assert f"CUDA {cuda}" in outcome.error["message"]
    assert "gpu.image" in outcome.error["hint"]
