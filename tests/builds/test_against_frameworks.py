"""Builds against a small C++ framework that the test makes, and against Paddle and torch."""

import shutil

import pytest

from support.commands import HOST_PYTHON, ROOT, pip, run
from support.cuda import device_code_in
from support.projects import asserting, c_project, compiling_project, scripted_project, write

pytestmark = pytest.mark.sandbox

# It has the old C++ ABI, which is not the compiler's default. The ballast makes it large enough to be shared.
FRAMEWORK = """
import random
files = {"frame/__init__.py": "", "frame/ballast": random.Random(0).randbytes(3 << 20)}
files["frame/include/frame.h"] = header = "#include <string>\\nint frame_length(const std::string &text);\\n"
code = header + "int frame_length(const std::string &text) { return (text + text).size(); }"
compile("frame/lib/libframe.so", code, "-D_GLIBCXX_USE_CXX11_ABI=0", "-Wl,-soname,libframe.so", compiler="g++")
"""
EXTENSION = """
import frame
home = frame.__path__[0]
code = '#include "frame.h"\\nextern "C" int answer() { return frame_length(std::string(21, 0)); }'
compile("libdemo.so", code, f"-I{home}/include", f"-L{home}/lib", "-lframe", compiler="g++")
files["demo.py"] = "import ctypes; answer = ctypes.CDLL(__file__.replace('demo.py', 'libdemo.so')).answer"
"""
SCATTER = """
import torch, torch_scatter
values, places = torch_scatter.scatter_max(torch.tensor([1.0, 5.0, 3.0]), torch.tensor([0, 0, 1]))
assert (values.tolist(), places.tolist()) == ([5, 3], [1, 2])
"""


def each_of(outcome):
    """One outcome for each build of a grid, by its variant."""
    assert outcome.code == 0, outcome.log
    return {build["variant"]: outcome.of(build) for build in outcome.builds}


def libraries_in(outcome):
    return [name for name in outcome.members if ".so" in name]


def assert_pip_finds_a_conflict(python, *arguments):
    with pytest.raises(AssertionError, match="ResolutionImpossible"):
        pip(python, *arguments)


@pytest.fixture
def framework(wheelyard, server, tmp_path):
    built = wheelyard.build(compiling_project(tmp_path / "frame", FRAMEWORK, name="frame", version="2.1.3"))
    shutil.copy(built.wheel, server.add_wheel("frame", "3.0").parent)


@pytest.mark.usefixtures("framework")
def test_an_extension_links_to_its_framework_and_installs_only_beside_it(wheelyard, server, tmp_path, host_venv):
    recipe = asserting("import demo; assert demo.answer() == 42")
    project = compiling_project(tmp_path / "app", EXTENSION, version="1.0+own", recipe=recipe)

    grid = wheelyard.build(project, "--against", "frame==2.1", "--against", "frame==2.2", python_index=server.index)
    cells = each_of(grid)
    assert cells["cpu-frame2.2"].build["status"] == "skipped"
    built = cells["cpu-frame2.1"]
    assert (built.warnings, libraries_in(built)) == ([], ["libdemo.so"])
    assert built.wheel.name.startswith("demo-1.0+own.cpu.frame2.1-")

    pip(host_venv, "install", "--index-url", server.index, built.wheel)
    assert run(host_venv, "-c", "import demo; print(demo.answer())") == "42"
    assert_pip_finds_a_conflict(host_venv, "install", "--index-url", server.index, built.wheel, "frame==3")
    rebuilt = wheelyard.run("rebuild", f"{built.wheel}.lock.json", "--json", python_index=server.index)
    assert rebuilt.build["verdict"] == "reproducible", rebuilt.log


def test_a_shell_whose_build_is_skipped_fails_since_its_command_never_ran(wheelyard, server, tmp_path):
    project = compiling_project(tmp_path / "app", EXTENSION)
    outcome = wheelyard.run("shell", project, "--against", "frame==2.1", "-c", "true", python_index=server.index)
    assert (outcome.code, "No wheel of frame 2.1" in outcome.log) == (1, True)


@pytest.mark.long
@pytest.mark.usefixtures("framework")
def test_a_copy_of_a_framework_s_library_fails_the_build(wheelyard, server, tmp_path):
    copying = EXTENSION + 'files["libframe.so"] = open(f"{home}/lib/libframe.so", "rb").read()'
    project = compiling_project(tmp_path / "app", copying)
    outcome = wheelyard.build(project, "--against", "frame==2.1", python_index=server.index)
    assert "copied libframe.so from frame into the wheel" in outcome.findings["error framework-library-copied"]


@pytest.mark.long
@pytest.mark.usefixtures("framework")
def test_a_build_that_may_run_pip_can_replace_a_large_requirement_but_not_the_framework(wheelyard, server, tmp_path):
    server.add_wheel("tool", "1.0", more={"tooling/ballast": bytes(3 << 20)})
    script = """
        import shutil, frame, tooling
        shutil.rmtree(tooling.__path__[0])
        assert not os.access(frame.__path__[0], os.W_OK)
    """
    project = scripted_project(tmp_path / "app", script, requires=["tool"])
    flags = ["--against", "frame==2.1", "--allow-host", f"127.0.0.1:{server.port}"]
    outcome = wheelyard.build(project, *flags, python_index=server.index)
    assert outcome.build["status"] == "succeeded", outcome.log


@pytest.mark.long
def test_a_numpy_extension_is_compiled_with_each_numpy_s_headers(wheelyard, tmp_path):
    project = c_project(
        tmp_path / "app",
        before="import numpy",
        options="include_dirs=[numpy.get_include()]",
        extra_c="#include <numpy/numpyconfig.h>",
        answer="NPY_ABI_VERSION >> 24",
    )
    write(
        project, {"wheelyard.toml": asserting("import demo, numpy; assert demo.answer() == int(numpy.__version__[0])")}
    )
    cells = each_of(wheelyard.build(project, "--against", "numpy==1.26", "--against", "numpy==2.2"))
    assert {variant: cell.warnings for variant, cell in cells.items()} == {"cpu-numpy1.26": [], "cpu-numpy2.2": []}


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_paddle_operator_trains_and_infers_with_each_paddle(wheelyard):
    cells = each_of(wheelyard.build(ROOT / "examples/paddle-operator", "--verify"))
    assert list(cells) == ["cpu-paddlepaddle3.2", "cpu-paddlepaddle3.3"]
    for variant, cell in cells.items():
        assert (cell.warnings, cell.build["verdict"]) == ([], "reproducible")
        assert libraries_in(cell) == ["paddle_linear/liblinear.so"]
        metadata = cell.member(f"wheelyard_paddle_linear-1.0+{variant.replace('-', '.')}.dist-info/METADATA")
        assert f"Requires-Dist: paddlepaddle=={variant[-3:]}.*" in metadata.decode()
    assert cell.log.count("The saved model infers correctly") == 2


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_torch_operator_is_reproducible_for_each_cuda_that_its_torch_works_with(wheelyard, tmp_path):
    cells = each_of(wheelyard.build(ROOT / "examples/torch-operator", "--cuda", "12.8", "--cuda", "13.0", "--verify"))
    for variant in ("cu128-torch2.11", "cu130-torch2.10"):
        assert cells.pop(variant).error["code"] == "framework-cuda-mismatch"
    assert list(cells) == ["cu128-torch2.10", "cu130-torch2.11"]
    for variant, cell in cells.items():
        assert (cell.warnings, cell.build["verdict"]) == ([], "reproducible")
        assert device_code_in(cell.wheel, tmp_path / variant) == {"sm_80.cubin", "sm_90.cubin"}


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_pip_installs_a_torch_operator_with_the_torch_that_it_was_built_for(stack, tmp_path, host_venv):
    stack.start().add_project(ROOT / "examples/torch-operator")
    series = {"2.6": "2.10", "2.10": "2.6"}  # 2.6 has the old C++ ABI
    request = {"python": HOST_PYTHON, "gpu": False, "against": [f"torch=={each}" for each in series]}
    queued = stack.post("/builds", project="demo", **request)["builds"]
    for (own, other), build in zip(series.items(), queued, strict=True):
        install = ["install", "--upgrade", "--extra-index-url", stack.ended(build["id"])["index_url"]]
        pip(host_venv, *install, "--no-compile", "wheelyard-torch-axpy")
        assert f"axpy is right on cpu, with torch {own}." in run(host_venv, "-m", "torch_axpy")
        assert_pip_finds_a_conflict(host_venv, *install, "wheelyard-torch-axpy", f"torch=={other}.*")
        pip(host_venv, "uninstall", "--yes", "wheelyard-torch-axpy")


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_torch_scatter_builds_unchanged(wheelyard, tmp_path):
    (recipe := tmp_path / "check.toml").write_text(asserting(SCATTER))
    built = wheelyard.build("pypi:torch-scatter==2.1.2", "--against", "torch==2.10", "--recipe", recipe)
    assert built.wheel.name.startswith("torch_scatter-2.1.2+cpu.torch2.10-")
    assert all(name.startswith("torch_scatter/_") for name in libraries_in(built))


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_causal_conv1d_gets_the_architectures_asked_and_not_its_own(wheelyard, tmp_path):
    (recipe := tmp_path / "ampere.toml").write_text('gpu.architectures = ["86"]')
    built = wheelyard.build(
        "pypi:causal-conv1d==1.7.0", "--cuda", "12.8", "--against", "torch==2.10", "--recipe", recipe
    )
    assert device_code_in(built.wheel, tmp_path) == {"sm_86.cubin"}
