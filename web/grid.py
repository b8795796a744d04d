"""Lays the builds of one request out in rows and columns."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from wheelyard.core.records import Build
from wheelyard.core.targets import PLATFORMS, PYTHONS
from wheelyard.web.target_names import framework_names, hardware_name, variant_order

_MOST_COLUMNS = 6


@dataclass(frozen=True)
class Axis:
    title: str
    label_of: Callable[[Build], str]
    order_of: Callable[[Build], Any]

    def labels_in(self, builds: Sequence[Build]) -> list[str]:
        return list(dict.fromkeys(map(self.label_of, sorted(builds, key=self.order_of))))


_AXES = (
    Axis("Target", hardware_name, lambda build: (PLATFORMS.index(build.platform), variant_order(build)[0])),
    Axis(
        "Frameworks",
        lambda build: " · ".join(framework_names(build.against)) or "no framework",
        lambda build: variant_order(build)[1],
    ),
    Axis("Python", lambda build: f"Python {build.python}", lambda build: PYTHONS.index(build.python)),
)


@dataclass(frozen=True)
class Grid:
    # What all of the builds have in common.
    shared: list[str]
    row_title: str
    # Empty if only one axis varies: the rows then have one cell each.
    columns: list[str]
    # Each row's labels, and the builds in each of its cells. A combination that was not asked for has none.
    rows: dict[tuple[str, ...], list[list[Build]]]

    @classmethod
    def of(cls, builds: Sequence[Build]) -> Self:
        labels = {axis: axis.labels_in(builds) for axis in _AXES}
        down = [axis for axis in _AXES if len(labels[axis]) > 1] or [_AXES[-1]]
        shared = [labels[axis][0] for axis in _AXES if axis not in down and labels[axis] != ["no framework"]]
        across = None
        if len(down) > 1:
            narrow = (axis for axis in down if len(labels[axis]) <= _MOST_COLUMNS)
            across = next(narrow, min(down, key=lambda axis: len(labels[axis])))
            down.remove(across)
        columns = labels[across] if across else []
        rows: defaultdict[tuple[str, ...], list[list[Build]]] = defaultdict(lambda: [[] for _ in columns or [""]])
        for build in sorted(builds, key=lambda build: [axis.order_of(build) for axis in down]):
            column = columns.index(across.label_of(build)) if across else 0
            rows[tuple(axis.label_of(build) for axis in down)][column].append(build)
        return cls(shared, " and ".join(axis.title for axis in down), columns, dict(rows))
