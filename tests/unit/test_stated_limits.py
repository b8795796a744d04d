"""docs/limits.md states every constant of core/limits.py, with its value, and every bound of the API's fields."""

import re

import pytest

from support.commands import ROOT
from wheelyard.core import limits

PAGE = (ROOT / "docs/limits.md").read_text("utf-8")
UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "MB": 10**6, "minutes": 60}
# As in `64 KiB <!-- LARGEST_RECIPE -->` and `64 builds <!-- LARGEST_MATRIX -->`.
FIGURE = re.compile(rf"([0-9][0-9,]*) ({'|'.join(filter(None, UNITS))})?[a-zA-Z ]*<!-- ([A-Z_]+) -->")


def test_the_page_and_the_constants_agree():
    figures = FIGURE.findall(PAGE)
    stated = {(name, int(number.replace(",", "")) * UNITS[unit]) for number, unit, name in figures}
    assert stated == {(name, value) for name, value in vars(limits).items() if name.isupper()}


def bounds_in(node, name=""):
    """Yield each field of an OpenAPI document with its bounds."""
    if isinstance(node, list):
        for each in node:
            yield from bounds_in(each, name)
    elif isinstance(node, dict):
        name = node["name"] if "in" in node else name
        for key, value in node.items():
            if key in ("maxLength", "maxItems", "maximum"):
                yield name, int(value)
            for inner_name, inner in value.items() if key == "properties" else [(name, value)]:
                yield from bounds_in(inner, inner_name)


@pytest.mark.slow
def test_the_page_has_the_bound_of_every_field(site):
    bounds = {each for each in bounds_in(site.app.openapi()) if each[1] != limits.LARGEST_ID}
    assert ("ssh_key", 16_384) in bounds
    assert {(name, bound) for name, bound in bounds if not re.search(rf"`{name}`.*\|.* {bound:,} ", PAGE)} == set()
