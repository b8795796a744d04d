"""The builds that a request asks for. The API, the commands and a recipe's [matrix] all read their lists here."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from wheelyard.core.errors import InputError
from wheelyard.core.frameworks import Framework, combinations_of
from wheelyard.core.limits import LARGEST_MATRIX, MOST_COMBINATIONS
from wheelyard.core.targets import (
    DEFAULT_PYTHON,
    LINUX,
    PLATFORMS,
    PYTHONS,
    Target,
    parse_cuda,
    parse_platform,
    parse_python,
)


@dataclass(frozen=True)
class Axes:
    """The lists whose combinations are the cells of a grid. None leaves an axis open, for a default to fill."""

    python: tuple[str, ...] | None = None
    gpu: tuple[bool, ...] | None = None
    # The versions of the GPU cells. With none, the recipe chooses one.
    cuda: tuple[str, ...] | None = None
    against: tuple[str, ...] | None = None
    platform: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, **given: object) -> Self:
        """Read each axis from a value or a list, as people write them."""
        axes = cls(**{name: parse_axis(name, value) for name, value in given.items() if value is not None})
        if axes.cuda and axes.gpu == (False,):
            raise InputError(
                "cuda-without-gpu",
                "`cuda` names a CUDA version, but `gpu` is false.",
                "Leave one of them out, or set `gpu` to [false, true] for a CPU build as well.",
            )
        return replace(axes, gpu=(True,)) if axes.cuda and axes.gpu is None else axes

    @property
    def named(self) -> dict[str, tuple[Any, ...]]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def over(self, lower: "Axes") -> "Axes":
        return replace(lower, **self.named)

    def cells(self) -> list[Target]:
        """Return every combination, even those that cannot be built."""
        devices = [device for gpu in self.gpu or () for device in (self.cuda if gpu and self.cuda else [gpu])]
        frameworks = itertools.islice(combinations_of(self.against or ()), MOST_COMBINATIONS + 1)
        combinations = itertools.product(self.python or (), devices, self.platform or (), frameworks)
        if len(cells := list(itertools.islice(combinations, MOST_COMBINATIONS + 1))) > MOST_COMBINATIONS:
            raise too_many_builds()
        return list(itertools.starmap(Target.of, cells))

    def covers(self, target: Target) -> bool:
        """Whether the target has one of the values of each axis that is named."""
        own = {"python": target.python, "gpu": target.gpu, "cuda": target.named_cuda, "platform": target.platform}
        return all(
            _covers_frameworks(values, target.against) if name == "against" else own[name] in values
            for name, values in self.named.items()
        )


ALL_OPEN = Axes()
DEFAULT_AXES = Axes((DEFAULT_PYTHON,), (False,), (), (), (LINUX,))


@dataclass(frozen=True)
class UsualGrid:
    """A project's usual builds, as its recipe's [matrix] has them."""

    axes: Axes = ALL_OPEN
    exclusions: tuple[Axes, ...] = ()
    # What the default platform, Linux, stands for where only the defaults ask for it.
    linux_platforms: tuple[str, ...] = ()

    def over(self, lower: "UsualGrid") -> "UsualGrid":
        linux = self.linux_platforms or lower.linux_platforms
        return UsualGrid(self.axes.over(lower.axes), lower.exclusions + self.exclusions, linux)


NO_MATRIX = UsualGrid()


@dataclass(frozen=True)
class GridRequest:
    asked: Axes
    # For the axes that neither the request nor the recipe names.
    defaults: Axes = DEFAULT_AXES

    def targets(self, usual: UsualGrid = NO_MATRIX) -> list[Target]:
        """Return the cells to build. Raise if there are none, or if a value that was asked for can get no build."""
        axes = self.asked.over(usual.axes.over(self.defaults))
        # A request may narrow the usual grid until some of the recipe's values have no build left.
        try:
            possible = _possible_cells(axes.cells(), self.asked if usual.axes.named else axes)
        except InputError as error:
            if not (self.asked.named and (others := usual.axes.named.keys() - self.asked.named.keys())):
                raise
            origin = f"The recipe's [matrix] sets {', '.join(sorted(others))}; a request can replace each list."
            raise InputError(error.code, error.message, f"{error.hint} {origin}") from None
        if not (self.asked.platform or usual.axes.platform):
            possible = list(dict.fromkeys(each for cell in possible for each in _on_each(usual.linux_platforms, cell)))
        exclusions = [each for each in usual.exclusions if not each.named.keys() <= self.asked.named.keys()]
        targets = [target for target in possible if not any(each.covers(target) for each in exclusions)]
        if not targets:
            raise InputError(
                "empty-matrix",
                "`exclude` in the recipe's [matrix] leaves nothing to build.",
                "Remove an entry from it. A request overrules an entry by naming every field that the entry has.",
            )
        if len(targets) > LARGEST_MATRIX:
            raise too_many_builds()
        return targets


def too_many_builds() -> InputError:
    return InputError(
        "matrix-too-large",
        f"The lists combine into over {LARGEST_MATRIX} builds.",
        "Split the request into several, or shorten the lists of the recipe's [matrix].",
    )


def parse_axis(name: str, value: object) -> tuple[Any, ...]:
    """Read one value or a list, in which commas may also separate values. Repeats are dropped."""
    items = value if isinstance(value, list | tuple) else [value]
    pieces = list(itertools.islice(itertools.chain.from_iterable(map(split_values, items)), LARGEST_MATRIX + 1))
    if len(pieces) > LARGEST_MATRIX:
        raise InputError(
            "matrix-too-large", f"`{name}` lists over {LARGEST_MATRIX} values.", "Split the request into several."
        )
    if not pieces and name in _REQUIRED:
        what, choices = _REQUIRED[name]
        raise InputError("empty-matrix", f"`{name}` names no {what}.", f"Name at least one of {', '.join(choices)}.")
    return tuple(dict.fromkeys(_frameworks(pieces) if name == "against" else map(_PARSERS[name], pieces)))


def split_values(item: object) -> list[Any]:
    pieces = [piece for piece in item.split(",") if piece.strip()] if isinstance(item, str) else []
    return pieces or [item]


def _gpu(value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError("bad-gpu", "`gpu` is neither true nor false.", "Write true, false or [false, true], unquoted.")
    return value


def _cuda(value: object) -> str:
    """Unlike a Python version, a CUDA version loses nothing by being a number."""
    return parse_cuda(str(value) if type(value) in (int, float) else value)


def _frameworks(pieces: list[object]) -> list[str]:
    """A version by itself, as in `torch==2.10,2.11`, belongs to the name before it."""
    words = {piece.strip().lower() if isinstance(piece, str) else "" for piece in pieces}
    if words == {"none"}:
        return []  # a flag or a form has no other way to write an empty list
    if "none" in words:
        message = "`against` has both `none` and another value."
        raise InputError("bad-against", message, "Ask for the builds with no framework in a request of their own.")
    found: list[Framework] = []
    for piece in pieces:
        is_version = found and isinstance(piece, str) and piece.strip()[:1].isdigit() and "=" not in piece
        found.append(Framework.parse(f"{found[-1].name}=={piece}" if is_version else piece))
    combinations_of(texts := list(map(str, found)))  # refuses too many names
    return texts


_PARSERS: Mapping[str, Callable[[object], object]] = {
    "python": parse_python,
    "gpu": _gpu,
    "cuda": _cuda,
    "platform": lambda value: parse_platform(str(value)),
}
_REQUIRED = {
    "python": ("Python version", PYTHONS),
    "gpu": ("choice of GPU on or off", ("true", "false")),
    "platform": ("platform", PLATFORMS),
}


def _covers_frameworks(wanted: Iterable[str], own: Iterable[str]) -> bool:
    """Each name must be among the target's, in one of the series listed for it."""
    matched = {text.partition("==")[0] for text in wanted if any(f"{each}.".startswith(f"{text}.") for each in own)}
    return matched == {text.partition("==")[0] for text in wanted}


def _on_each(linux_platforms: Iterable[str], cell: Target) -> list[Target]:
    """A cell that none of the platforms can build stays as it is."""
    others = [replace(cell, platform=name) for name in linux_platforms if cell.platform == LINUX]
    return [each for each in others if not each.refusal] or [cell]


def _possible_cells(cells: list[Target], required: Axes) -> list[Target]:
    """Leave out the cells that have no builder. Raise if that leaves none, or none for a value of `required`."""
    possible = [cell for cell in cells if not cell.refusal]
    choices = (Axes(**{name: (value,)}) for name, values in required.named.items() for value in values)
    unserved = [choice for choice in choices if not any(map(choice.covers, possible))]
    for cell in cells:
        if (refusal := cell.refusal) and (not possible or any(choice.covers(cell) for choice in unserved)):
            raise refusal
    return possible
