"""docs/limits.md states every constant of core/limits.py, with its value."""

import re

from support.commands import ROOT
from wheelyard.core import limits

UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "MB": 10**6, "minutes": 60}
# As in `64 KiB <!-- LARGEST_RECIPE -->` and `64 builds <!-- LARGEST_MATRIX -->`.
FIGURE = re.compile(rf"([0-9][0-9,]*) ({'|'.join(filter(None, UNITS))})?[a-zA-Z ]*<!-- ([A-Z_]+) -->")


def test_the_page_and_the_constants_agree():
    figures = FIGURE.findall((ROOT / "docs/limits.md").read_text("utf-8"))
    stated = {(name, int(number.replace(",", "")) * UNITS[unit]) for number, unit, name in figures}
    assert stated == {(name, value) for name, value in vars(limits).items() if name.isupper()}
