"""Draws the benchmark's ratios as an SVG bar chart, with a mark at each target."""

from collections.abc import Iterable
from pathlib import Path

import jinja2

from benchmarks.measuring import Row


def draw_chart(rows: Iterable[Row]) -> str:
    template = jinja2.Template(Path(__file__).with_name("chart.svg.j2").read_text(), autoescape=True, trim_blocks=True)
    return template.render(rows=[row for row in rows if row.target is not None]) + "\n"
