"""A suggested change is merged into a recipe, however that is laid out."""

import tomllib

import pytest

from wheelyard.core.errors import InputError
from wheelyard.core.targets import Target
from wheelyard.recipes.changes import apply_change, render_change
from wheelyard.recipes.reading import parse_recipe


def test_a_recipe_change_is_placed_where_it_takes_effect_or_is_refused():
    assert "gcc = 9\n" not in apply_change("[gpu]\ngcc = 9", 'gcc = "14"', Target("3.12", "cu129"))
    with pytest.raises(InputError, match="override"):
        apply_change("[[overrides]]\npython = '3.12'\ngcc = 9", 'gcc = "14"', Target("3.12"))


@pytest.mark.parametrize(
    ("recipe", "change", "expected"),
    [
        ("packages = 'cmake' # why\n[test]\ncommand = 'x'", {"packages": ["cmake<4"]}, {"packages": ["cmake<4"]}),
        ("[test]\ncommand = 'x'", {"requires": ["six"]}, {"requires": ["six"], "test": {"command": "x"}}),
        ("cflags = '-O1 -g'", {"cflags": ["-fPIC"]}, {"cflags": ["-O1", "-g", "-fPIC"]}),
        ("gpu.cuda = 13.0", {"gpu": {"packages": ["nccl"]}}, {"gpu": {"cuda": 13.0, "packages": ["nccl"]}}),
        ("[tool.wheelyard]\ngcc = 8", {"gcc": "13"}, {"tool": {"wheelyard": {"gcc": "13"}}}),
        ("[gpu.cmake]\n[test]\n[gpu.env]", {"gpu": {"gcc": 9}}, {"gpu": {"gcc": 9, "cmake": {}, "env": {}}}),
    ],
)
def test_a_change_merges_into_a_recipe_of_any_layout(recipe, change, expected):
    text = apply_change(recipe, render_change(change))
    assert tomllib.loads(text).items() >= expected.items()
    assert ("# why" in text) == ("# why" in recipe)


@pytest.mark.parametrize("earlier", ["", "[[downloads]]\n{}", "downloads = [{{ {} }}]", "[downloads]\n{}"])
def test_a_suggested_download_is_appended_to_existing_downloads(earlier):
    entry = {"url": "https://example.org/a", "sha256": "0" * 64, "path": "a"}
    pairs = (", " if "=" in earlier else "\n").join(f"{key} = '{value}'" for key, value in entry.items())
    text = apply_change(earlier.format(pairs), render_change({"downloads": [entry | {"path": "b"}]}))
    assert [each.path for each in parse_recipe(text).downloads] == ["a", "b"][not earlier :]
