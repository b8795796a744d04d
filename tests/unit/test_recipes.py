import json
import re
import tomllib

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.commands import ROOT
from wheelyard.core.errors import InputError
from wheelyard.core.targets import Target
from wheelyard.recipes import model
from wheelyard.recipes.plans import Plan, make_plan
from wheelyard.recipes.reading import parse_recipe
from wheelyard.recipes.ready import ready_recipe, ready_recipes
from wheelyard.workers.lock.model import plan_identity
from wheelyard.workers.toolchains.conflicts import conflicts_in

WHOLE = """
package-dir = "python"
packages = ["swig", "cmake<4"]
config-settings = { "cmake.build-type" = "Release" }
wheels = ["build/dist/*.whl"]

[cmake]
defines = { PY_VERSION = "{python}", WITH_GPU = "OFF" }

[gpu]
cuda = "12.9"
architectures = ["80", "90"]
packages = ["nccl", "cmake=3.31"]
cmake.defines = { WITH_GPU = "ON" }

[[overrides]]
branch = ["release/*"]
python = ["<3.8"]
command = "bash build.sh"
gpu.architectures = ["70"]
"""


def plan(text, python="3.12", variant="cpu", branch="main"):
    return make_plan(parse_recipe(text), Target(python, variant), branch)


@given(st.booleans(), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_a_recipe_reads_the_same_however_it_was_saved(bom, crlf, underscores, single, pasted):
    text = re.sub(r'= \[("[^"]*")\]', r"= \1", WHOLE) if single else WHOLE
    text = (
        text.replace("package-dir", "package_dir").replace("config-settings", "config_settings")
        if underscores
        else text
    )
    text = "[tool.wheelyard]" + re.sub(r"(?m)^(\[+)", r"\1tool.wheelyard.", text) if pasted else text
    assert parse_recipe("\ufeff" * bom + text.replace("\n", "\r\n" if crlf else "\n")) == parse_recipe(WHOLE)


KEYS = sorted(
    {
        field.alias
        for table in (model.Override, model.Gpu, model.WheelTest, model.Download)
        for field in table.model_fields.values()
    }
)
VALUES = st.recursive(
    st.one_of(
        st.text(max_size=8), st.booleans(), st.integers(-5, 100), st.sampled_from([3.1, 12.9, "80", "<3", "'"])
    ).map(json.dumps),
    lambda inner: st.one_of(
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]"),
        st.tuples(st.sampled_from(KEYS), inner).map(lambda pair: "{{ {} = {} }}".format(*pair)),
    ),
    max_leaves=4,
)


@given(
    st.sampled_from(["", "[gpu]", "[test]", "[[overrides]]\npython = '3.12'", "[[downloads]]"]),
    st.sampled_from(KEYS),
    VALUES,
)
def test_any_value_gives_a_plan_that_a_lock_can_hold_or_an_error_with_its_line(table, key, value):
    try:
        settled, refusal = plan(f"{table}\n{key} = {value}\n", variant="cu129"), ""
    except InputError as error:
        settled, refusal = None, error.message
    assert (
        re.search(r"line [1-4]: ", refusal)
        if settled is None
        else Plan.model_validate_json(settled.model_dump_json()) == settled
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\n\npakages = 'swig'", "line 3: unknown key 'pakages' (did you mean 'packages'?)"),
        ("[cmake]\nwheels = 'x'", "line 2: unknown key 'cmake.wheels' (it belongs above the first [table])"),
        ("packages = 'swig openblas'", "is not one conda-forge package"),
        ("packages = 'other::swig'", "is not one conda-forge package"),
        ("command = 'x'\n[cmake]", "two ways to build"),
        ("[gpu]\n\narchitectures = 'native'", "line 3: gpu.architectures: 'native' is not a GPU architecture"),
        ("env.PATH = '/project/bin:$PATH'", "line 1: env: no shell expands $PATH here"),
        ("gcc =\u00a08", "it has a no-break space"),
        ("command = ''", "line 1: command: '' is not a command"),
        ("gcc = 7", "line 1: gcc: there is no GCC '7'"),
        ("cflags = '-march=native'", "would tie the wheel to one builder"),
        ("[[downloads]]\nurl='https://a.test/x'\nsha256='0'\npath='x'", "line 3: downloads.sha256"),
        ("[[downloads]]\nurl='https://a.test/x'\npath='../x'", "line 3: downloads.path"),
        ("[[overrides]]\npython = 3.10\n[[overrides]]\ngcc = 9", "line 3: overrides: an override needs"),
        ("env = { A = 'x }", "line 1: not valid TOML"),
    ],
)
def test_an_error_names_the_line_and_the_cause(text, said):
    with pytest.raises(InputError) as refusal:
        parse_recipe(text)
    assert said in refusal.value.message


def test_gpu_and_overrides_merge_over_the_rest():
    cpu, gpu = plan(WHOLE), plan(WHOLE, variant="cu129")
    assert cpu.cuda is None
    assert cpu.packages == ("swig", "cmake<4")
    assert cpu.cmake.defines["WITH_GPU"] == "OFF"
    assert gpu.packages == ("swig", "nccl", "cmake=3.31")
    assert gpu.cmake.defines == {"PY_VERSION": "{python}", "WITH_GPU": "ON"}
    old = plan(WHOLE, "2.7", branch="release/1.2")
    assert old.command == "bash build.sh"
    assert old.cmake is None
    assert plan(WHOLE, "2.7") == plan(WHOLE, branch="release/1.2") == cpu
    assert plan(WHOLE, "2.7", "cu129", "release/1.2").architectures == ("70",)


def test_an_unquoted_3_10_is_not_3_1():
    assert plan("[[overrides]]\npython = 3.10\ngcc = 9", "3.10").gcc == "9"


def test_the_test_and_a_downloads_address_are_outside_the_identity():
    text = "test.command = '{0}'\n[[downloads]]\nurl = 'https://{0}.test/x'\npath = 'x'\nsha256 = '{1}'"
    first, mirror, other = (plan_identity(plan(text.format(name, digit * 64))) for name, digit in ("a0", "b0", "a1"))
    assert first == mirror != other


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("gcc = 15", "CUDA 12.9 rejects GCC 15"),
        ("gpu.cuda = '11.6'", "gpu.image"),
        ("gpu = { cuda = 13, architectures = 70 }", "CUDA 13.0 cannot compile for 70"),
        ("gpu = { cuda = '12.6', architectures = 100 }", "CUDA 12.6 cannot compile for 100"),
        ("gpu = { cuda = '12.8', architectures = '100f' }", "CUDA 12.8 cannot compile for 100f"),
        ("gcc = 13\ngpu.cuda = '12.2'", "CUDA 12.2 rejects GCC 13"),
        ("glibc = 2.17\ngpu.cuda = 13", "does not run on glibc 2.17"),
        ("gpu.requires-python = '<3.6'", "Choose from: 2.7, 3.5."),
        ("image = 'own'", "gpu.architectures"),
    ],
)
def test_parts_that_do_not_fit_are_refused(text, said):
    assert list(conflicts_in(plan(text), Target("3.12"))) == []
    [conflict] = conflicts_in(plan(text, variant="cu129"), Target("3.12"))
    assert said in conflict.error.message + conflict.error.hint


def test_the_published_schema_is_current_and_fits_real_recipes(site):
    schema = site.anonymous.get("/api/v1/recipes/schema.json").json()
    assert json.loads((ROOT / "docs/recipe.schema.json").read_text()) == schema
    texts = [
        WHOLE,
        *map(ready_recipe, ready_recipes()),
        *map(str, (p.read_text() for p in ROOT.glob("examples/*/wheelyard.toml"))),
    ]
    for text in texts:
        parse_recipe(text)
        jsonschema_rs.validate(schema, tomllib.loads(text))
    assert not jsonschema_rs.is_valid(schema, {"pakages": []})


def test_the_manual_names_every_key():
    manual = (ROOT / "docs/recipes.md").read_text()
    tables = (model.Override, model.Gpu, model.WheelTest, model.Download, model.CMake, model.Repair, model.Recipe)
    assert [
        f.alias for t in tables for f in t.model_fields.values() if not re.search(rf"[`.\[]{f.alias}[`.\]]", manual)
    ] == []
