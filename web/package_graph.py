"""Lays a wheelhouse's packages out in columns, each to the left of what it needs.

What is installed and what only builds need are two bands, one above the other, so that each fits the page's width.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar, Literal

from wheelyard.core.limits import MOST_DRAWN_EDGES, MOST_DRAWN_PACKAGES
from wheelyard.core.wheelhouses import Package

_COLUMNS_ON_A_PAGE, _ROWS_BEFORE_WRAPPING = 5, 6
_COLUMN_STEP, _ROW_STEP, _MARGIN, _HEADING = 224, 56, 16, 44
_ARROW, _HOOK = 6, 13
_SWEEPS = 4
# Nearly everything is built with the same few tools, and all those lines would hide the rest.
_MOST_USERS_DRAWN = 3

_Needs = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Node:
    WIDTH: ClassVar[int] = 176
    HEIGHT: ClassVar[int] = 44

    number: int
    package: Package
    x: int
    y: int


@dataclass(frozen=True)
class Edge:
    user: Node
    needed: Node
    kind: Literal["run", "build"]
    # It is shown only while one of its ends is chosen.
    is_quiet: bool

    @property
    def path(self) -> str:
        """An SVG path from the user's right side to the left side of what it needs."""
        # The two kinds meet a node at different heights, so that both show between the same pair.
        down = Node.HEIGHT // 2 + (9 if self.kind == "build" else 0)
        x1, y1, x2, y2 = self.user.x + Node.WIDTH, self.user.y + down, self.needed.x, self.needed.y + down
        gutter, half_gap = _COLUMN_STEP - Node.WIDTH, (_ROW_STEP - Node.HEIGHT) // 2
        if x2 - x1 == gutter:
            return f"M{x1} {y1}{_curve(x1, y1, x2 - _ARROW, y2)}H{x2}"
        # It keeps to the gaps, since a line that passed behind a node would seem to start there.
        lane = self.needed.y + (Node.HEIGHT + half_gap if y1 > y2 else -half_gap)
        if x2 < x1:
            return f"M{x1} {y1}h{_HOOK}V{lane}H{x2 - _HOOK}V{y2}H{x2}"
        out, into = _curve(x1, y1, x1 + gutter, lane), _curve(x2 - gutter, lane, x2 - _ARROW, y2)
        return f"M{x1} {y1}{out}H{x2 - gutter}{into}H{x2}"


def _curve(x1: int, y1: int, x2: int, y2: int) -> str:
    return f"C{(x1 + x2) // 2} {y1} {(x1 + x2) // 2} {y2} {x2} {y2}"


@dataclass(frozen=True)
class Band:
    title: str
    y: int
    nodes: list[Node]


@dataclass(frozen=True)
class Graph:
    bands: list[Band]
    edges: list[Edge]
    width: int
    height: int


def lay_out(packages: Sequence[Package]) -> Graph | None:
    """Return None if there is nothing to draw, or too much. No state counts, so nodes stay put as builds end."""
    edge_count = sum(len(each.requires) + len(each.built_with) for each in packages)
    if not 0 < len(packages) <= MOST_DRAWN_PACKAGES or edge_count > MOST_DRAWN_EDGES:
        return None
    numbered = {each.id: (number, each) for number, each in enumerate(packages)}
    bands, top = [], 0
    for title, is_installed in (("To install", True), ("Only for builds", False)):
        members = {each.id: each for each in packages if each.is_installed == is_installed}
        if not members:
            continue
        needs = {
            key: [other for other in (each.requires if is_installed else each.built_with) if other in members]
            for key, each in members.items()
        }
        columns = _untangled(_columns_of(needs), needs)
        rows = max(map(len, columns))
        nodes = [
            Node(*numbered[key], _MARGIN + across * _COLUMN_STEP, top + _HEADING + row * _ROW_STEP)
            for across, column in enumerate(columns)
            for row, key in enumerate(column, (rows - len(column)) // 2)
        ]
        bands.append(Band(title, top, nodes))
        top += _HEADING + rows * _ROW_STEP + _MARGIN
    by_id = {node.package.id: node for band in bands for node in band.nodes}
    width = max(node.x for node in by_id.values()) + Node.WIDTH + _MARGIN
    return Graph(bands, list(_edges_among(by_id)), width, top)


def _edges_among(nodes: Mapping[str, Node]) -> Iterator[Edge]:
    builds = Counter(tool for node in nodes.values() for tool in node.package.built_with)
    for user in nodes.values():
        yield from (Edge(user, nodes[key], "run", False) for key in user.package.requires if key in nodes)
        for key in (key for key in user.package.built_with if key in nodes):
            yield Edge(user, nodes[key], "build", builds[key] > _MOST_USERS_DRAWN)


def _heights_of(needs: _Needs) -> dict[str, int]:
    """Return the length of the longest chain that each needs. graphlib refuses cycles, which dependencies can have."""
    heights: dict[str, int] = {}

    def measure(key: str) -> int:
        if key not in heights:
            heights[key] = -1  # a cycle ends here
            heights[key] = 1 + max(map(measure, needs[key]), default=-1)
        return heights[key]

    return {key: measure(key) for key in needs}


def _columns_of(needs: _Needs) -> list[list[str]]:
    """Return columns that are as short as the page's width allows. What a full column cannot hold moves right."""
    heights = _heights_of(needs)
    order = sorted(needs, key=lambda key: -heights[key])
    most_columns = max(_COLUMNS_ON_A_PAGE, heights[order[0]] + 1)
    rows = max(_ROWS_BEFORE_WRAPPING, len(needs) // most_columns)
    while len(columns := _filled(order, needs, heights, rows)) > most_columns:
        rows += 1
    return columns


def _filled(order: Sequence[str], needs: _Needs, heights: Mapping[str, int], rows: int) -> list[list[str]]:
    columns: defaultdict[int, list[str]] = defaultdict(list)
    earliest = dict.fromkeys(order, 0)
    for key in order:
        column = earliest[key]
        while len(columns[column]) == rows:
            column += 1
        columns[column].append(key)
        for needed in (each for each in needs[key] if heights[each] < heights[key]):
            earliest[needed] = max(earliest[needed], column + 1)
    return [columns[number] for number in sorted(columns)]


def _untangled(columns: list[list[str]], needs: _Needs) -> list[list[str]]:
    """Move each package towards the mean height of its neighbours, so that fewer lines cross."""
    neighbours = {key: list(needed) for key, needed in needs.items()}
    for key, needed in needs.items():
        for other in needed:
            neighbours[other].append(key)
    rows = {key: row - len(column) / 2 for column in columns for row, key in enumerate(column)}
    for column in columns * _SWEEPS:
        column.sort(key=lambda key: fmean(rows[other] for other in neighbours[key] or [key]))
        rows |= {key: row - len(column) / 2 for row, key in enumerate(column)}
    return columns
