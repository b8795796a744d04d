"""Real sdists from the package index, each tried in the bare image and then on this machine."""

import pytest

from support.commands import HOST_PYTHON, pip, run
from support.cuda import device_code_in
from support.projects import asserting, write
from wheelyard.service.recipes.ready import ready_recipe, ready_recipes

pytestmark = pytest.mark.sandbox
long = [pytest.mark.long, pytest.mark.timeout(3600)]

CHECKS = {
    "markupsafe==3.0.4": "from markupsafe import _speedups, escape; assert escape('<') == '&lt;'",
    "msgpack==1.2.4": "from msgpack._cmsgpack import Packer, unpackb; assert unpackb(Packer().pack([1])) == [1]",
    "ujson==6.1.0": "import ujson; assert ujson.dumps(ujson.loads('[1.5]')) == '[1.5]'",
    "kiwisolver==1.5.1": """
from kiwisolver import Solver, UnsatisfiableConstraint, Variable
x, solver = Variable(), Solver()
solver.addConstraint(2 * x == 84)
try:
    solver.addConstraint(x == 1)
except UnsatisfiableConstraint:
    solver.updateVariables()
assert x.value() == 42
""",
    "psutil==7.2.2": "import os, psutil; assert psutil.Process().pid == os.getpid() and psutil.virtual_memory().total",
    "cffi==2.1.1": "import cffi; f = cffi.FFI(); f.cdef('int abs(int);'); assert f.dlopen(None).abs(-3) == 3",
    "pyyaml==6.0.5": "import yaml; assert yaml.load('a: [1]', yaml.CSafeLoader) == {'a': [1]}",
    "sentencepiece==0.2.1": """
import io, sentencepiece
model, text = io.BytesIO(), ['the quick brown fox jumps over the lazy dog'] * 20
sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(text), model_writer=model, vocab_size=30, minloglevel=2)
pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
assert pieces.decode(pieces.encode('lazy fox')) == 'lazy fox'
""",
    "scs==3.3.1": """
import numpy, scipy.sparse, scs
data = {'A': scipy.sparse.csc_matrix([[-1.0], [0.0], [-1.0]]), 'b': numpy.array([0, 2**0.5, 0]), 'c': numpy.ones(1)}
assert abs(scs.SCS(data, {'s': [2]}, verbose=False).solve()['x'][0] - 1) < 1e-2
""",
    "nlopt==2.6.2": """
import nlopt
search = nlopt.opt(nlopt.LN_NELDERMEAD, 1)
search.set_min_objective(lambda x, gradient: (x[0] - 3) ** 2)
search.set_xtol_abs(1e-6)
assert abs(search.optimize([0.0])[0] - 3) < 1e-3
""",
    "lightgbm==4.7.0": """
import lightgbm, numpy
x = numpy.linspace(0, 1, 500).reshape(-1, 1)
model = lightgbm.train({'objective': 'regression', 'verbose': -1, 'num_threads': 2}, lightgbm.Dataset(x, 84 * x[:, 0]))
assert abs(model.predict([[0.5]])[0] - 42) < 2
""",
}
QUICK = {"markupsafe", "msgpack", "ujson", "kiwisolver", "psutil", "cffi"}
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
        assert (checked.sha256, checked.build["reused"], checked.steps["test"]) == (outcome.sha256, True, "succeeded")
    pip(
        host_venv,
        "install",
        outcome.wheel,
        *(f"{p['name']}=={p['version']}" for p in outcome.lock["tested"]["requirements"]),
    )
    run(host_venv, "-c", CHECKS[release])


@pytest.mark.long  # CMake waits over a minute between its tries
def test_a_project_that_downloads_while_it_builds_names_the_host(wheelyard):
    outcome = wheelyard.build("pypi:kaldi-native-fbank==1.22.3")
    assert (outcome.code, outcome.error["code"]) == (1, "needs-network")
    assert "download from github.com" in outcome.error["message"]


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_lightgbm_builds_with_cuda_for_one_architecture(wheelyard, tmp_path):
    write(
        tmp_path, {"r.toml": ready_recipe("lightgbm") + "architectures = '90'\n" + asserting(CHECKS["lightgbm==4.7.0"])}
    )
    outcome = wheelyard.build("pypi:lightgbm==4.7.0", "--gpu", "--recipe", "r.toml")
    assert (outcome.warnings, device_code_in(outcome.wheel, tmp_path)) == ([], {"sm_90.cubin"})
    assert "libnccl.so.2" in outcome.build["wheels"][0]["needs"]
