import pytest

from support.commands import ROOT
from wheelyard.core.targets import Target
from wheelyard.core.toolchains import CUDAS
from wheelyard.images.layers import LayerRole
from wheelyard.recipes.plans import make_plan
from wheelyard.recipes.reading import parse_recipe
from wheelyard.workers.builder.setup import default_builder_image
from wheelyard.workers.toolchains.conflicts import conflicts_in
from wheelyard.workers.toolchains.cuda.toolchain import CudaToolchain


@pytest.mark.parametrize("version", CUDAS)
def test_each_version_has_a_toolkit_and_the_defaults_that_the_manual_gives(version):
    target = Target.of("3.12", version)
    plan = make_plan(parse_recipe(""), target, None)
    assert list(conflicts_in(plan, target)) == []
    assert default_builder_image(target).layer(LayerRole.CUDA).version_of("cuda-nvcc-impl").startswith(f"{version}.")
    rows = [line.strip("| ").split(" | ") for line in (ROOT / "docs/how-to/build-for-gpu.md").read_text().splitlines()]
    [row] = [row for row in rows if len(row) > 4 and version in row[0].split(", ")]
    cuda = CUDAS[version]
    assert row[1:5] == [plan.gcc, str(cuda.newest_gcc), ", ".join(cuda.glibcs), ", ".join(plan.gpu_architectures)]


@pytest.mark.parametrize(
    ("against", "for_torch", "forced"),
    [((), "8.0;9.0+PTX;10.0f", None), (("torch==2.11",), "8.0;9.0+PTX;10.0", ["80", "90+PTX", "100f"])],
)
def test_only_a_build_against_a_framework_has_its_architectures_forced(against, for_torch, forced):
    target = Target.of("3.12", "13.0", against=against)
    plan = make_plan(parse_recipe("gpu.architectures = ['100f', '80', '90+PTX']"), target, None)
    setup = CudaToolchain().build_setup(default_builder_image(target), plan)
    assert setup.env["TORCH_CUDA_ARCH_LIST"] == for_torch
    assert setup.wrappers.get("forced_architectures") == forced
