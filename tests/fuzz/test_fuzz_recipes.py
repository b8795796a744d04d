import tomllib

import pytest

from support.commands import ROOT
from support.mutation import as_toml_document, mutate_text, mutate_tree
from wheelyard.core.targets import Target
from wheelyard.recipes import model
from wheelyard.recipes.changes import apply_change
from wheelyard.recipes.plans import Plan, make_plan
from wheelyard.recipes.reading import parse_recipe
from wheelyard.workers.lock.model import plan_identity
from wheelyard.workers.toolchains.conflicts import conflicts_in

pytestmark = pytest.mark.slow

RARE_KEYS = f"""
requires = ["six>=1,<2; python_version < '3.9' and (os_name == 'posix')", "-r a/b.txt", "a[b] @ https://a.test/a.whl"]
cflags = "-O2 '-DA=b c'"
memory-per-job = "4GiB"
needs = {{ cores = 2, memory = "1.5 GB", tools = "swig" }}
patches = ["fix.patch"]
config-settings = {{ a = ["b", 1, true] }}
[[downloads]]
url = "https://a.test/a.tar.gz"
sha256 = "{"0" * 64}"
path = "third/a"
[[overrides]]
branch = "v[0-9]*"
python = [">=3.9", "cp312"]
platform = "linux"
gpu = {{ cuda = 13, architectures = "8.0 sm_90a+PTX" }}
"""
TEXTS = [RARE_KEYS] * 6 + [path.read_text() for path in sorted(ROOT.glob("examples/recipes/*.toml"))]
TREES = [tomllib.loads(text) for text in TEXTS]
KEYS = sorted({field.alias for table in (model.Override, model.Gpu) for field in table.model_fields.values()})


def make_recipe(rng):
    if rng.random() < 0.2:
        return mutate_text(rng, rng.choice(TEXTS))
    return as_toml_document(mutate_tree(rng, rng.choice(TREES), KEYS))


def use_recipe(text):
    recipe = parse_recipe(text)
    recipe.privileges()
    for target in (Target("3.12", "cu129"), Target("3.14t", platform="win_amd64")):
        plan = make_plan(recipe, target, "v1")
        list(conflicts_in(plan, target))
        assert plan_identity(Plan.model_validate_json(plan.model_dump_json())) == plan_identity(plan)
    if len(text) % 4 == 0:  # tomlkit is slow
        assert "zlib" in parse_recipe(apply_change(text, "packages = ['zlib']\ncflags = ['-g']\ngpu.gcc = 9")).packages


def test_any_recipe_gives_a_plan_that_a_lock_can_hold_or_is_refused(fuzz):
    assert fuzz(make_recipe, use_recipe, 200).keys() >= {"accepted", "bad-toml", "bad-recipe"}
