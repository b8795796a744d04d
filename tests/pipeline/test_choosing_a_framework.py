"""Which wheel of a framework a build gets, and which builds are skipped for want of one."""

import shutil

import pytest

from support.projects import make_sdist, scripted_project
from support.scripted import Pipeline
from support.servers import FileServer
from wheelyard.core.errors import SkippedError
from wheelyard.core.files import sha256_of
from wheelyard.core.targets import Target
from wheelyard.recipes.reading import parse_recipe

NATIVE = "cp312-cp312-manylinux_2_28_x86_64"
OLD_ABI = {"frame/api.h": "std::string name();", "frame/libframe.so": "_ZNSs4swapERSs"}
NEW_ABI = {**OLD_ABI, "frame/libframe.so": "_ZNSt7__cxx1112basic_stringIcE4swap"}


def against(*frameworks, cuda=False, platform="linux_x86_64"):
    return Target.of("3.12", cuda, platform, frameworks or ("frame==2.1",))


def versions_in(pipeline):
    return {pin.name: pin.version for pin in pipeline.lock_file.inputs.requirements}


def reason_for_skipping(pipeline, target):
    error = pipeline.run_for(target).error
    assert isinstance(error, SkippedError), error
    assert pipeline.sandbox.jobs == []
    return error


@pytest.fixture
def vendor(tmp_path):
    with FileServer(tmp_path / "vendor") as running:
        yield running


def test_the_newest_release_of_the_series_is_used_though_the_project_does_not_declare_it(pipeline, server):
    for version in ("2.0.9", "2.1.0", "2.1.3", "2.1.4rc1", "2.10.0", "2.2.0"):
        server.add_wheel("frame", version, depends=["helper"])
    server.add_wheel("helper", "1.0")
    result = pipeline.run_for(against())
    assert (result.error, result.facts["variant"]) == (None, "cpu-frame2.1")
    assert versions_in(pipeline) == {"frame": "2.1.3", "helper": "1.0"}
    [repair] = pipeline.sandbox.ran("repair")
    assert (repair.arguments["label"], repair.arguments["frameworks"]) == ("cpu-frame2.1", {"frame": "frame==2.1.*"})


def test_the_request_replaces_the_version_that_a_recipe_pins(pipeline, server):
    for version in ("1.0", "2.1"):
        server.add_wheel("frame", version)
    pipeline.write_recipe('requires = ["Frame==1.0"]')
    assert pipeline.run_for(against()).error is None
    assert versions_in(pipeline) == {"frame": "2.1"}


def test_a_version_that_the_project_rules_out_is_skipped(pipeline, server):
    for version in ("2.1", "3.0"):
        server.add_wheel("frame", version)
    scripted_project(pipeline.project, requires=["frame>=3"])
    error = reason_for_skipping(pipeline, against())
    assert error.code == "no-framework-wheel"
    assert "The project itself requires frame>=3" in error.hint


@pytest.mark.parametrize("asker", ["a build requirement", "the backend"])
def test_a_conflict_that_shows_only_later_says_where_the_version_comes_from(pipeline, server, asker):
    for version in ("1.0", "2.1"):
        server.add_wheel("frame", version)
    if asker == "the backend":
        pipeline.sandbox.backend_asks = ["frame<2"]
    else:
        server.add_wheel("helper", "1.0", depends=["frame<2"])
        scripted_project(pipeline.project, requires=["helper"])
    error = pipeline.run_for(against()).error
    assert "frame<2" in error.message
    assert error.hint.startswith("This build is against frame==2.1.")


@pytest.mark.parametrize("offered", ["nothing", "another version", "another Python", "an sdist"])
def test_a_framework_with_no_wheel_is_skipped_and_never_compiled(pipeline, server, tmp_path, offered):
    if offered == "another version":
        server.add_wheel("frame", "2.10")
    elif offered == "another Python":
        server.add_wheel("frame", "2.1", tag="cp311-cp311-manylinux_2_28_x86_64")
    elif offered == "an sdist":
        source = scripted_project(tmp_path / "frame", name="frame", version="2.1")
        make_sdist(source, server.folder / "simple/frame", "frame", "2.1")
    error = reason_for_skipping(pipeline, against())
    assert error.code == "no-framework-wheel"
    assert error.message.startswith("No wheel of frame 2.1 fits this build.")


@pytest.mark.parametrize(
    ("version", "dependency", "said"),
    [
        ("2.1", "nvidia-cuda-runtime-cu12==12.9.79", "frame 2.1 for CUDA 12.9, which cannot be used with CUDA 13.0"),
        ("2.1", "cuda-toolkit[cublas]==12.9.1", "frame 2.1 for CUDA 12.9, which"),
        ("2.1", "nvidia-cudnn-cu12>=9", "frame 2.1 for CUDA 12, which"),
        ("2.1+cu129", "helper", "frame 2.1+cu129 for CUDA 12.9, which"),
        ("2.1+cpu", "helper", "frame 2.1+cpu, which was built without CUDA"),
    ],
)
def test_another_cuda_is_skipped_before_the_dependencies_are_fetched(pipeline, server, version, dependency, said):
    server.add_wheel("frame", version, depends=[dependency])
    error = reason_for_skipping(pipeline, against(cuda="13.0"))
    assert error.code == "framework-cuda-mismatch"
    assert said in error.message
    assert "13.0=URL" in error.hint
    assert all("/frame/" in path for path, _ in server.requests)


def test_an_architecture_that_nvcc_lacks_is_skipped(pipeline):
    pipeline.write_recipe('gpu.architectures = ["70", "90"]')
    assert "70" in reason_for_skipping(pipeline, Target.of("3.12", "13.0")).message


def test_each_device_takes_the_framework_from_its_own_index(tmp_path, server, vendor):
    server.add_wheel("frame", "2.1.9")
    server.add_wheel("helper", "1.0")
    vendor.add_wheel("frame", "2.1.0+cpu", depends=["helper"])
    pipeline = Pipeline(tmp_path, server.index, framework_indexes=f"cpu={vendor.index}, cu130={vendor.url}/cu130")
    assert pipeline.run_for(against()).error is None
    assert versions_in(pipeline) == {"frame": "2.1.0+cpu", "helper": "1.0"}
    assert not any(path.startswith("/cu130") for path, _ in vendor.requests)


def test_an_index_that_gives_no_hashes_is_asked_for_the_framework_once_until_a_refresh(tmp_path, server, vendor):
    def downloads():
        return sum(path.endswith(".whl") for path, _ in vendor.requests)

    vendor.add_wheel("frame", "2.1.0")
    pipeline = Pipeline(tmp_path, server.index, framework_indexes=f"cpu={vendor.index}")
    for series in ("frame==2", "frame==2.1"):
        assert pipeline.run_for(against(series)).error is None
    assert downloads() == 1
    replaced = vendor.add_wheel("frame", "2.1.0", code="mended = True")
    assert pipeline.run_for(against(), refresh=True).error is None
    assert (downloads(), pipeline.lock_file.inputs.requirements[0].sha256) == (2, sha256_of(replaced))


def test_a_framework_that_the_admin_s_index_lacks_comes_from_the_usual_one(tmp_path, server, vendor):
    server.add_wheel("frame", "2.1.9")
    pipeline = Pipeline(tmp_path, server.index, framework_indexes=f"cpu={vendor.index}")
    assert pipeline.run_for(against()).error is None
    assert versions_in(pipeline) == {"frame": "2.1.9"}


def test_an_index_s_password_stays_out_of_the_lock_and_serves_a_rebuild(tmp_path, server, vendor):
    vendor.add_wheel("frame", "2.1.0+cpu")
    vendor.require_login("builder", "hunter2")
    pipeline = Pipeline(
        tmp_path, server.index, framework_indexes=vendor.index.replace("http://", "cpu=http://builder:hunter2@")
    )
    assert pipeline.run_for(against()).error is None
    assert b"hunter2" not in pipeline.host.deliveries[-1].lock_file
    shutil.rmtree(tmp_path / "cache")
    vendor.requests.clear()
    pipeline.rebuild(pipeline.lock_file)
    assert any(path.endswith(".whl") for path, _ in vendor.requests)


@pytest.mark.parametrize(
    ("files", "value"), [(OLD_ABI, "0"), (NEW_ABI, "1"), ({**OLD_ABI, "frame/api.h": "int name();"}, None)]
)
def test_the_lock_has_the_framework_s_cxx_abi(pipeline, server, files, value):
    server.add_wheel("frame", "2.1", tag=NATIVE, more=files)
    assert pipeline.run_for(against()).error is None
    flags = pipeline.lock_file.inputs.recipe.cxxflags
    assert flags[-1:] == ((f"-D_GLIBCXX_USE_CXX11_ABI={value}",) if value else ())


def test_frameworks_of_different_abis_are_skipped(pipeline, server):
    server.add_wheel("frame", "2.1", tag=NATIVE, more=OLD_ABI)
    server.add_wheel("other", "1.0", tag=NATIVE, more=NEW_ABI)
    error = reason_for_skipping(pipeline, against("frame==2.1", "other==1"))
    assert error.message == "frame 2.1 has the C++ ABI of before GCC 5, and other 1.0 has the C++11 ABI."


def test_a_cxx_framework_is_skipped_for_windows(pipeline, server):
    server.add_wheel("frame", "2.1", tag=NATIVE, more=NEW_ABI)
    server.add_wheel("frame", "2.1", tag="cp312-cp312-win_amd64")
    assert reason_for_skipping(pipeline, against(platform="win_amd64")).code == "framework-abi-mismatch"


def test_a_framework_that_only_the_target_platform_lacks_is_skipped(pipeline, server):
    server.add_wheel("frame", "2.1", tag=NATIVE)
    assert reason_for_skipping(pipeline, against(platform="win_amd64")).code == "no-framework-wheel"


def test_an_own_image_with_another_cuda_is_skipped(pipeline):
    recipe = parse_recipe('[gpu]\nimage = "example.test/cuda:12.9"\ncuda = "12.9"')
    result = pipeline.run_for(Target.of("3.12", "13.0"), recipe=recipe)
    assert "has CUDA 12.9, and 13.0 was asked for" in result.error.message
    assert result.facts["variant"] == "cu130"


def test_an_image_in_the_source_s_recipe_does_not_hold_back_the_cuda_that_was_asked_for(pipeline):
    pipeline.write_recipe('[gpu]\nimage = "example.test/cuda:12.9"\ncuda = "12.9"')
    pipeline.sandbox.binary["device_code"] = True
    assert pipeline.run_for(Target.of("3.12", "12.1")).error is None
    plan = pipeline.lock_file.inputs.recipe
    assert (plan.cuda, plan.gcc, plan.image) == ("12.1", "12", None)
