"""What each platform and toolchain adds to the jobs, and that no other code asks which one a build has."""

import re

import pytest

from support.commands import ROOT
from support.scripted import Ending, Pipeline
from support.servers import FileServer
from wheelyard import __version__
from wheelyard.core.errors import InputError
from wheelyard.core.platforms import SPECS
from wheelyard.images.layers import platform_of_layer
from wheelyard.recipes.plans import Plan
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.platforms.registry import PLATFORMS
from wheelyard.workers.runtime.job_setup import JobSetup
from wheelyard.workers.toolchains import registry
from wheelyard.workers.toolchains.interface import Toolchain


@pytest.fixture
def windows(pipeline, server):
    for requirement in PLATFORMS["win_amd64"].repair_requirements:
        server.add_wheel(*requirement.split("=="))
    pipeline.sandbox.tag = "cp312-cp312-win_amd64"
    pipeline.sandbox.binary["machine"] = "win_amd64"
    return lambda: pipeline.run(platform="win_amd64")


@pytest.fixture
def cuda(pipeline):
    pipeline.sandbox.binary |= {"device_code": True, "architectures": ["90"]}
    return lambda: pipeline.run(variant="cu129")


def layers_of(ran):
    return {layer.role for layer in ran.job.image.layers}


def test_every_platform_spec_has_its_behaviour():
    assert PLATFORMS.keys() == SPECS.keys()


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS.keys())
def test_a_platform_s_libraries_key_is_a_recipe_key(spec):
    assert spec.libraries_key in Plan().model_dump()


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS.keys())
def test_a_platform_has_layer_roles_of_its_own(spec):
    assert {platform_of_layer(role).name for role in (spec.python_layer, spec.libraries_layer)} == {spec.name}


class Fortran(Toolchain):
    name = "fortran"

    def detect(self, plan):
        return True

    def build_setup(self, image, plan):
        return JobSetup(env={"FC": "gfortran"})


def rebuild_last_delivery(pipeline):
    lock_file = read_lock(pipeline.host.deliveries[-1].lock_file, "The lock")
    pipeline.rebuild(lock_file)
    return pipeline.sandbox.ran("build")[-1].arguments["env"]


def test_a_new_toolchain_takes_part_in_a_new_build_and_its_rebuild(pipeline, monkeypatch):
    monkeypatch.setattr(registry, "TOOLCHAINS", (*registry.TOOLCHAINS, Fortran()))
    pipeline.run()
    assert rebuild_last_delivery(pipeline)["FC"] == "gfortran"


def test_a_new_toolchain_leaves_an_earlier_lock_alone(pipeline, monkeypatch):
    pipeline.run()
    monkeypatch.setattr(registry, "TOOLCHAINS", (*registry.TOOLCHAINS, Fortran()))
    assert "FC" not in rebuild_last_delivery(pipeline)


def test_a_lock_with_an_unknown_toolchain_is_refused_with_its_writer(pipeline, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(registry, "TOOLCHAINS", (*registry.TOOLCHAINS, Fortran()))
        pipeline.run()
    with pytest.raises(InputError, match=f"written by Wheelyard {__version__}.*toolchain 'fortran'"):
        rebuild_last_delivery(pipeline)


def test_the_repair_of_a_linux_wheel_gets_the_recipe_s_glibc(pipeline):
    pipeline.write_recipe('glibc = "2.17"')
    pipeline.run()
    assert pipeline.sandbox.ran("repair")[0].arguments["policy"] == "manylinux_2_17_x86_64"


def test_the_test_image_has_no_compiler(pipeline):
    pipeline.run()
    assert layers_of(pipeline.sandbox.ran("test")[0]) == {"system", "libraries", "shell", "python"}


def test_a_repair_that_lacks_a_library_names_it(pipeline):
    pipeline.sandbox.endings["repair"] = [Ending(1, 'required library "libfoo.so.1" could not be located')]
    assert 'repair.exclude = ["libfoo.so.1"]' in pipeline.run().error.hint


def test_a_windows_build_is_cross_compiled(pipeline, windows):
    assert windows().error is None
    assert pipeline.sandbox.ran("build")[0].arguments["wrappers"]["cross"]["triplet"] == "x86_64-w64-mingw32"


def test_windows_headers_come_from_where_the_requirement_does(tmp_path, server, windows):
    headers = {"dep/include/dep.h": ""}
    with FileServer(tmp_path / "own") as own:
        linux = own.add_wheel("dep", "1.0", tag="py3-none-manylinux_2_17_x86_64", more=headers)
        for index in (own, server):
            index.add_wheel("dep", "1.0", tag="py3-none-win_amd64", more=headers)
        pipeline = Pipeline(tmp_path / "allowing", server.index, allowed_hosts="127.0.0.1")
        pipeline.sandbox.tag, pipeline.sandbox.binary["machine"] = "cp312-cp312-win_amd64", "win_amd64"
        for entry, count in ((f"dep --index-url {own.index}", 2), (f"dep @ {own.index}/dep/{linux.name}", 1)):
            pipeline.write_recipe(f'requires = "{entry}"')
            assert pipeline.run(platform="win_amd64").error is None
            urls = [pin.url for pin in pipeline.lock_file.inputs.requirements if pin.name == "dep"]
            assert [str(url).startswith(own.url) for url in urls] == [True] * count
    assert not any("/dep/" in path for path, _ in server.requests)


def test_a_windows_wheel_is_tested_under_wine(pipeline, windows):
    windows()
    assert layers_of(pipeline.sandbox.ran("test")[0]) == {"system", "shell", "wine", "windows_python"}


def test_a_linux_binary_in_a_windows_wheel_fails_the_build(pipeline, windows):
    pipeline.sandbox.binary["machine"] = "linux"
    assert windows().error.code == "wrong-platform"


def test_a_missing_library_is_offered_for_the_wheel_s_platform(pipeline, windows):
    pipeline.sandbox.endings["build"] = [Ending(1, "a.c:1:10: fatal error: yaml.h: No such file or directory")]
    pipeline.write_recipe("auto-fix = false")
    assert windows().facts["diagnosis"].recipe.strip() == 'windows-packages = ["yaml"]'


def test_a_cpu_build_has_nothing_of_cuda(pipeline):
    pipeline.run()
    [build] = pipeline.sandbox.ran("build")
    assert "cuda" not in layers_of(build)
    assert "CUDA_HOME" not in build.arguments["env"]


def test_a_cuda_build_is_told_the_recipe_s_architectures(pipeline, cuda):
    pipeline.write_recipe('gpu.architectures = ["90"]')
    assert cuda().error is None
    [build] = pipeline.sandbox.ran("build")
    assert build.arguments["wrappers"]["gencodes"] == ["-gencode=arch=compute_90,code=sm_90"]


def test_a_cuda_wheel_is_tested_on_driver_stubs_where_there_is_no_gpu(pipeline, cuda):
    assert cuda().findings["not-run-on-gpu"] == "info"
    assert pipeline.sandbox.ran("test")[0].job.env["LD_LIBRARY_PATH"].endswith("/driver-stubs")


def test_a_cuda_wheel_is_tested_on_the_worker_s_gpu(pipeline, cuda):
    pipeline.sandbox.has_gpu = True
    cuda()
    assert pipeline.sandbox.ran("test")[0].job.gpu


def test_a_cuda_build_with_no_device_code_fails(pipeline):
    assert pipeline.run(variant="cu129").error.code == "no-device-code"


def test_a_gcc_that_cuda_rejects_stops_the_build_at_preflight(pipeline, cuda):
    pipeline.write_recipe("gcc = 15")
    assert cuda().error.code == "compiler-too-new-for-cuda"
    assert pipeline.sandbox.jobs == []


@pytest.mark.parametrize(
    ("asking", "homes"),
    [
        (r"WINDOWS_AMD64|\.windows\b(?! import)|[\"']win_amd64[\"']", ("platforms/", "inside/", "lock/revisions.py")),
        (r"(?:plan|recipe)\.cuda\b|LayerRole\.CUDA", ("toolchains/", "frameworks/cuda_builds.py", "lock/revisions.py")),
    ],
    ids=["windows", "cuda"],
)
def test_no_other_part_of_the_workers_asks_for_it(asking, homes):
    files = {str(path.relative_to(ROOT / "workers")): path.read_text() for path in (ROOT / "workers").rglob("*.py")}
    askers = {name for name, text in files.items() if re.search(asking, text)}
    assert askers, "the pattern no longer matches even its own code"
    assert {name for name in askers if not name.startswith(homes)} == set()


def test_an_arm_build_for_an_old_glibc_takes_headers_from_a_wheel_for_a_newer_one(pipeline, server):
    tags = [f"py3-none-manylinux_2_28_{machine}" for machine in ("x86_64", "aarch64")]
    for tag in tags:
        server.add_wheel("dep", "1.0", tag=tag, more={"dep/include/dep.h": ""})
    pipeline.sandbox.binary = None
    pipeline.write_recipe('requires = "dep"\nglibc = "2.17"')
    assert pipeline.run(platform="linux_aarch64").error is None
    assert [pin.filename for pin in pipeline.lock_file.inputs.requirements] == [f"dep-1.0-{tag}.whl" for tag in tags]


def test_the_markers_of_an_arm_builds_constraints_see_arm(pipeline, server):
    for version in ("1.0", "2.0", "3.0"):
        server.add_wheel("dep", version)
    pipeline.sandbox.binary = None
    limits = "dep<3; platform_machine == 'aarch64'\ndep<2; platform_machine == 'x86_64'"
    (pipeline.project / "limits.txt").write_text(limits)
    pipeline.write_recipe('requires = ["dep", "-c limits.txt"]')
    assert pipeline.run(platform="linux_aarch64").error is None
    assert [pin.version for pin in pipeline.lock_file.inputs.requirements] == ["2.0"]
