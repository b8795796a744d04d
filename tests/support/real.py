"""Real sdists, each with code that shows that its compiled part works."""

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
