import re
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from support.wheelhouse_samples import SMALL_SET, package
from wheelyard.core.limits import MOST_DRAWN_PACKAGES
from wheelyard.web.package_graph import Node, lay_out

NEEDS = st.sets(st.integers(0, 15).map(str), max_size=3).map(sorted)


def nodes_of(graph):
    return {node.package.id: node for band in graph.bands for node in band.nodes}


def corners_of(path):
    """A curve stays within the rectangle between its ends, so only those are returned."""
    x = y = 0
    for command, text in re.findall(r"([A-Za-z])([\d ]+)", path):
        *before, last = map(int, text.split())
        x, y = {"H": (last, y), "h": (x + last, y), "V": (x, last)}.get(command) or (before[-1], last)
        yield x, y


@given(st.lists(st.tuples(NEEDS, NEEDS, st.booleans()), min_size=1, max_size=16))
def test_no_line_passes_behind_a_node_even_with_cycles(rows):
    graph = lay_out([package(str(n), run, build, is_installed=kept) for n, (run, build, kept) in enumerate(rows)])
    nodes = nodes_of(graph).values()
    assert len({(node.x, node.y) for node in nodes}) == len(rows)
    assert len(graph.edges) == sum(int(needed) < len(rows) for run, build, _ in rows for needed in run + build)
    for start, end in (pair for edge in graph.edges for pair in pairwise(corners_of(edge.path))):
        (left, right), (top, bottom) = map(sorted, zip(start, end, strict=True))
        assert right <= graph.width
        crossed = (node for node in nodes if left - Node.WIDTH < node.x < right and top - Node.HEIGHT < node.y < bottom)
        assert next(crossed, None) is None


def test_a_package_is_left_of_what_it_needs_and_build_requirements_are_below():
    nodes = nodes_of(lay_out(SMALL_SET))
    assert nodes["harbour"].x < nodes["solver"].x < nodes["charts"].x
    assert nodes["tidelib"].x < nodes["backend"].x
    assert nodes["tidelib"].y > nodes["solver"].y


def test_the_longest_chain_is_drawn():
    chain = [package(str(number), [str(number + 1)]) for number in range(MOST_DRAWN_PACKAGES)]
    assert len({node.x for node in nodes_of(lay_out(chain)).values()}) == MOST_DRAWN_PACKAGES
