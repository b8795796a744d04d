"""Real sdists from the package index, each tried in the bare image and then on this machine."""

import pytest

from support.commands import HOST_PYTHON, pip, run
from support.cuda import device_code_in
from support.projects import asserting, write
from support.real import CHECKS
from wheelyard.recipes.ready import ready_recipe, ready_recipes

pytestmark = pytest.mark.sandbox
long = [pytest.mark.long, pytest.mark.timeout(3600)]

QUICK = {"markupsafe"}
BUNDLES = {"cffi": "libffi", "pyyaml": "libyaml", "scs": "libopenblas", "lightgbm": "libgomp"}


def name_of(release):
    return release.partition("==")[0]


@pytest.mark.parametrize("release", [pytest.param(r, marks=[] if name_of(r) in QUICK else long) for r in CHECKS])
def test_a_real_project_builds_without_a_warning_and_works(wheelyard, tmp_path, host_venv, release):
    name, options = name_of(release), [f"pypi:{release}", "--python", HOST_PYTHON]
    recipe = ready_recipe(name) if name in ready_recipes() else ""
    # With no recipe, its own [tool.cibuildwheel] is followed, test and all.
    outcome = wheelyard.build(*options, *(["--recipe", name] if recipe else []))
    assert outcome.warnings == []
    assert outcome.wheel.name.lower().startswith(release.replace("==", "-"))
    assert "manylinux_2_28_x86_64" in outcome.wheel.name
    assert BUNDLES.get(name, "") in outcome.findings.get("info libraries-bundled", "")

    if "[tool.cibuildwheel]" not in outcome.log:
        write(tmp_path, {"checked.toml": recipe + asserting(CHECKS[release])})
        checked = wheelyard.build(*options, "--recipe", "checked.toml")
        assert checked.sha256 == outcome.sha256
        assert checked.build["reused"] is True
        assert checked.steps["test"] == "succeeded"
    pip(
        host_venv,
        "install",
        outcome.wheel,
        *(f"{p['name']}=={p['version']}" for p in outcome.lock["tested"]["requirements"]),
    )
    run(host_venv, "-c", CHECKS[release])


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_lightgbm_builds_with_cuda_for_one_architecture(wheelyard, tmp_path):
    write(
        tmp_path, {"r.toml": ready_recipe("lightgbm") + "architectures = '90'\n" + asserting(CHECKS["lightgbm==4.7.0"])}
    )
    outcome = wheelyard.build("pypi:lightgbm==4.7.0", "--gpu", "--recipe", "r.toml")
    assert (outcome.warnings, device_code_in(outcome.wheel, tmp_path)) == ([], {"sm_90.cubin"})
    assert "libnccl.so.2" in outcome.build["wheels"][0]["needs"]
