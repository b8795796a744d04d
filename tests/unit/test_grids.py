"""A request's lists and a recipe's [matrix] give the cells of a grid."""

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from wheelyard.cli.grid_flags import fields_of
from wheelyard.core.errors import InputError
from wheelyard.core.grids import Axes, GridRequest
from wheelyard.core.targets import PYTHONS
from wheelyard.recipes.reading import parse_recipe
from wheelyard.workers.preflight.recipe_checks import check_recipe

MATRIX = """
[matrix]
python = ["3.12", "3.13"]
gpu = [false, true]
cuda = [12.9, "13.0"]
against = ["torch==2.10", "torch==2.11"]
exclude = [{ cuda = "13.0", against = "torch==2.10" }]
"""


def cells(recipe="", **fields):
    targets = GridRequest(Axes.parse(**fields)).targets(parse_recipe(recipe).matrix.grid)
    return [f"{target.python} {target.variant}" for target in targets]


@pytest.mark.parametrize(
    ("fields", "variants"),
    [
        ({}, "cpu"),
        ({"gpu": True}, "cu129"),
        ({"cuda": 12.9}, "cu129"),
        ({"cuda": [13, "cu130", " CUDA 13.0 ", "12.9.1"]}, "cu130 cu129"),
        ({"cuda": "12.9, 13.0,", "gpu": [False, True]}, "cpu cu129 cu130"),
        ({"against": "Torch == 2.10, 2.11"}, "cpu-torch2.10 cpu-torch2.11"),
        ({"against": ["torch==2.11", "numpy==2", "torch==2.11.*"]}, "cpu-numpy2-torch2.11"),
    ],
)
def test_a_request_names_its_variants(fields, variants):
    assert cells(**fields) == [f"3.12 {variant}" for variant in variants.split()]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"cuda": "12.9", "gpu": False}, "cuda-without-gpu"),
        ({"cuda": True}, "unknown-cuda"),
        ({"cuda": ""}, "unknown-cuda"),
        ({"cuda": "12.9", "platform": "win_amd64"}, "no-gpu-on-windows"),
        ({"against": "torch"}, "bad-against"),
        ({"against": "a==1,b==1,c==1,d==1"}, "bad-against"),
        ({"against": [f"torch==2.{minor}" for minor in range(65)]}, "matrix-too-large"),
        ({"against": [f"{name}=={minor}" for name in "abc" for minor in range(21)]}, "matrix-too-large"),
        ({"python": []}, "empty-matrix"),
    ],
)
def test_a_bad_request_is_refused(fields, code):
    with pytest.raises(InputError) as refusal:
        cells(**fields)
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("fields", "count", "variants"),
    [
        ({}, 10, "cpu-torch2.10 cpu-torch2.11 cu129-torch2.10 cu129-torch2.11 cu130-torch2.11"),
        ({"python": "3.11"}, 5, "cpu-torch2.10 cpu-torch2.11 cu129-torch2.10 cu129-torch2.11 cu130-torch2.11"),
        ({"gpu": False}, 4, "cpu-torch2.10 cpu-torch2.11"),
        ({"cuda": "12.9"}, 4, "cu129-torch2.10 cu129-torch2.11"),
        ({"cuda": "13.0"}, 2, "cu130-torch2.11"),
        ({"cuda": "13.0", "against": "torch==2.10"}, 2, "cu130-torch2.10"),
        ({"against": "None"}, 6, "cpu cu129 cu130"),
        ({"against": []}, 6, "cpu cu129 cu130"),
    ],
)
def test_a_request_replaces_only_the_lists_that_it_names(fields, count, variants):
    found = cells(MATRIX, **fields)
    assert len(found) == count
    assert sorted({cell.split()[1] for cell in found}) == variants.split()


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ('pythons = ["3.12"]', "line 2.*pythons.*python"),
        ("python = []", "line 2.*names no Python"),
        ('gpu = "yes"', "line 2.*neither true nor false"),
        ('cuda = "11.1"', "line 2.*no builder with CUDA '11.1'"),
        ('gpu = false\ncuda = "12.9"', "but `gpu` is false"),
        ('against = "torch>=2"', "line 2.*NAME==VERSION"),
        ('against = ["none", "torch==2.11"]', "line 2.*both `none` and another value"),
        ("exclude = [{}]", "line 2.*needs a value"),
        ('exclude = [{ torch = "2.10" }]', "line 2.*unknown key.*torch"),
        ("python = 3.10\nexclude = [{ python = 3.10 }]", "line 1.*leaves nothing to build"),
        ("cuda = 12.9\nexclude = [{ gpu = true }]", "line 1.*leaves nothing to build"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_line(lines, said):
    with pytest.raises(InputError, match=said):
        check_recipe(f"[matrix]\n{lines}\n", "wheelyard.toml")


def test_a_matrix_that_only_the_default_python_empties_gets_a_note():
    [note] = check_recipe('[matrix]\nexclude = [{ python = "3.12" }]', "wheelyard.toml")
    assert note.startswith("With the default Python, the [matrix] is refused.")


def test_a_refusal_names_the_lists_that_came_from_the_recipe():
    with pytest.raises(InputError, match="cannot be built with GPU on") as refusal:
        cells("[matrix]\ngpu = true", platform="win_amd64")
    assert "The recipe's [matrix] sets gpu;" in refusal.value.hint


def test_a_repeated_none_counts_once():
    assert Axes.parse(against=["none", " None"]).against == ()


def test_a_comma_at_the_end_of_a_flag_adds_no_value():
    fields = fields_of(cpu=False, gpu=False, python=["3.12,", "3.13"], cuda="12.9,")
    assert fields == {"python": ["3.12", "3.13"], "cuda": ["12.9"], "gpu": [True]}


@seed(17)
@given(
    st.lists(st.sampled_from(PYTHONS[-3:]), min_size=1, max_size=5),
    st.lists(st.sampled_from(["12.9", "cu129", 12.9, "13.0", 13.0]), min_size=1, max_size=4),
    st.lists(st.sampled_from(["torch==2.10", "TORCH=2.10", "torch==2.11", "numpy==2"]), max_size=4),
)
def test_no_cell_repeats_and_commas_mean_the_same_as_lists(python, cuda, against):
    found = cells(python=python, cuda=cuda, against=against)
    assert len(set(found)) == len(found)
    assert {cell.split()[0] for cell in found} == set(python)
    assert cells(python=" , ".join(python), cuda=",".join(map(str, cuda)), against=",".join(against) or None) == found
