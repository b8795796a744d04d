"""Real sdists, fetched from the package index, built on Docker where it answers, and tried on this machine."""

import pytest

from support.commands import HOST_PYTHON, pip, run

pytestmark = pytest.mark.sandbox

KIWISOLVER = """
from kiwisolver import Solver, UnsatisfiableConstraint, Variable
x, solver = Variable(), Solver()
solver.addConstraint(2 * x == 84)
try:
    solver.addConstraint(x == 1)
except UnsatisfiableConstraint:
    solver.updateVariables()
    print(x.value())
"""
LIGHTGBM = """
import lightgbm, numpy
x = numpy.linspace(0, 1, 500).reshape(-1, 1)
model = lightgbm.train({"objective": "regression", "verbose": -1, "num_threads": 2}, lightgbm.Dataset(x, 84 * x[:, 0]))
print(abs(model.predict([[0.5]])[0] - 42) < 2)
"""


@pytest.mark.parametrize(
    ("release", "code", "expected"),
    [
        ("markupsafe==3.0.4", "from markupsafe import _speedups, escape; print(escape('<'))", "&lt;"),
        ("msgpack==1.2.4", "from msgpack._cmsgpack import Packer, unpackb; print(unpackb(Packer().pack([1])))", "[1]"),
        ("ujson==6.1.0", "import ujson; print(ujson.dumps(ujson.loads('[1.5]')))", "[1.5]"),
        ("kiwisolver==1.5.1", KIWISOLVER, "42.0"),
        pytest.param("lightgbm==4.7.0", LIGHTGBM, "True", marks=[pytest.mark.long, pytest.mark.timeout(3600)]),
    ],
    ids=lambda value: value if "==" in value and "\n" not in value else "",
)
def test_a_real_project_gets_a_manylinux_wheel_that_works_here(wheelyard, host_venv, release, code, expected):
    wheel = wheelyard.build(f"pypi:{release}", "--python", HOST_PYTHON, sandbox="auto").wheel
    assert wheel.name.lower().startswith(release.replace("==", "-"))
    assert "manylinux_2_28_x86_64" in wheel.name
    pip(host_venv, "install", wheel)
    assert run(host_venv, "-c", code) == expected
