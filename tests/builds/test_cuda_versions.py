"""Each toolkit, for real. No GPU is used."""

import re

import pytest

from support.commands import ROOT, run
from support.cuda import KERNEL, device_code_in, toolkit_folder
from support.projects import compiling_project, write
from wheelyard.core.targets import variant_of
from wheelyard.core.toolchains import CUDAS

pytestmark = [pytest.mark.sandbox, pytest.mark.long]
every_version = pytest.mark.parametrize("version", CUDAS)


@every_version
def test_the_table_says_what_nvcc_does(version, tmp_path):
    folder, cuda = toolkit_folder(version, tmp_path), CUDAS[version]
    usage = run(folder / "bin/nvcc.real", "--help")
    # The help of 12.0 still names Kepler, which it refuses.
    assert set(re.findall(r"'sm_([0-9]+[af]?)'", usage)) - {"35", "37"} == set(cuda.architectures)
    assert ("--frandom-seed" in usage) == cuda.takes_seed
    assert f"#if __GNUC__ > {cuda.newest_gcc}\n" in (folder / "include/crt/host_config.h").read_text()


@every_version
def test_saxpy_is_reproducible(wheelyard, version):
    outcome = wheelyard.build(ROOT / "examples/saxpy", "--cuda", version, "--verify")
    assert (outcome.code, outcome.warnings) == (0, [])
    assert outcome.build["variant"] == variant_of(version)
    assert outcome.build["wheels"][0]["architectures"] == ["80", "90"]
    assert outcome.build["verdict"] == "reproducible"


@every_version
def test_a_file_with_no_public_symbol_is_reproducible_with_the_default_architectures(wheelyard, version, tmp_path):
    makefile = "libdemo.so: a.o b.o c.o\n\tnvcc -shared $^ -o $@\n%.o: %.cu\n\tnvcc -c -Xcompiler=-fPIC $< -o $@\n"
    script = "subprocess.run(['make'], check=True); files['libdemo.so'] = open('libdemo.so', 'rb').read()"
    private = "namespace { __global__ void idle() {} struct Start { Start() { idle<<<1, 1>>>(); } } start; }"
    sources = {"Makefile": makefile, "a.cu": KERNEL, "b.cu": private, "c.cu": private}
    outcome = wheelyard.build(
        write(compiling_project(tmp_path / "app", script), sources), "--cuda", version, "--verify"
    )
    assert outcome.build["verdict"] == "reproducible"
    assert outcome.build["wheels"][0]["architectures"] == list(CUDAS[version].default_architectures)


def test_a_build_against_a_framework_holds_the_architectures_asked(wheelyard, tmp_path):
    script = f"""
        assert os.environ["TORCH_CUDA_ARCH_LIST"] == "8.6;9.0+PTX"
        own = "-gencode arch=compute_53,code=sm_53 -gencode arch=compute_80,code=sm_80 --threads 4"
        compile("libdemo.so", {KERNEL!r}, *own.split(), compiler="nvcc")
        if os.environ.get("ALSO"):
            compile("libspecial.so", {KERNEL!r}, "-gencode=arch=compute_100a,code=sm_100a", compiler="nvcc")
    """
    recipe = "gpu.architectures = ['86', '90+PTX']\n"
    flags = ("--cuda", "13.0", "--against", "numpy==2.2")
    exact = wheelyard.build(compiling_project(tmp_path / "a", script, recipe=recipe), *flags)
    assert device_code_in(exact.wheel, tmp_path) == {"sm_86.cubin", "sm_90.cubin", "sm_90.ptx"}
    assert exact.warnings == []
    more = wheelyard.build(compiling_project(tmp_path / "b", script, recipe=recipe + "env.ALSO = '1'"), *flags)
    assert "code for 100a, which was not asked" in more.findings["warning extra-architectures"]


def test_nvcc_s_long_dependency_options_give_their_file_with_and_without_the_cache(wheelyard, tmp_path):
    script = f"""
        pathlib.Path("a.cu").write_text({KERNEL!r})
        listing = "--generate-dependencies-with-compile --dependency-output a.d".split()
        subprocess.run(["nvcc", *listing, "-c", "-Xcompiler=-fPIC", "a.cu", "-o", "a.o"], check=True)
        assert "cuda_runtime.h" in open("a.d").read()
        compile("libdemo.so", "", "a.o", compiler="nvcc")
    """
    project = write(compiling_project(tmp_path / "app", script), {"README": "first"})
    assert "incompatible redefinition" not in wheelyard.build(project, "--gpu").log
    again = wheelyard.build(write(project, {"README": "changed"}), "--gpu")
    assert (again.code, again.build["compiler_cache"]["hits"]) == (0, 1)
