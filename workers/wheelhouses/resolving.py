"""Asks uv which versions satisfy a list of requirements, and explains a conflict."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.core.errors import BuildFailedError
from wheelyard.recipes.requirements import name_in
from wheelyard.workers.requirements.resolver import parse_requirement
from wheelyard.workers.wheelhouses.catalogue import UNKNOWN_VERSION, Catalogue, Choice
from wheelyard.workers.wheelhouses.uv_resolver import CONFLICT, Question, resolve

_MOST_REASONS = 5


@dataclass(frozen=True)
class Selected:
    name: str
    choice: Choice
    extras: frozenset[str]

    @property
    def version(self) -> Version:
        return self.choice.offer.version


def select(catalogue: Catalogue, question: Question) -> dict[str, Selected]:
    """The question's requirements and constraints may have URLs."""
    plain = replace(
        question,
        requirements=list(map(catalogue.without_url, question.requirements)),
        constraints=list(map(catalogue.without_url, question.constraints)),
    )
    while True:
        urls_before = len(catalogue.urls)
        unknown = [name for name in list(catalogue.urls) if UNKNOWN_VERSION in catalogue.choices(name)]
        asked = replace(plain, overrides=[f"{name}=={UNKNOWN_VERSION}" for name in unknown])
        try:
            found = resolve(catalogue.context, catalogue, catalogue.interpreter, asked)
        except BuildFailedError as error:
            if len(catalogue.urls) == urls_before:
                raise _with_reasons(error, catalogue, plain.requirements) if error.code == CONFLICT else error from None
        else:
            # A dependency's URL may have turned up after uv had looked for that name on the index.
            if len(catalogue.urls) == urls_before:
                return {
                    name: Selected(name, catalogue.choices(name)[each.version], each.extras)
                    for name, each in found.items()
                }


def dependencies_among(user: Selected, selected: Mapping[str, Selected], catalogue: Catalogue) -> Iterator[Selected]:
    names = set()
    for text in user.choice.release.dependencies.requires:
        with suppress(BuildFailedError):
            requirement = parse_requirement(text)
            if any(catalogue.interpreter.needs(requirement, extra) for extra in ("", *user.extras)):
                names.add(canonicalize_name(requirement.name))
    return (selected[name] for name in sorted(names & selected.keys() - {user.name}))


def _with_reasons(error: BuildFailedError, catalogue: Catalogue, requirements: Sequence[str]) -> BuildFailedError:
    """uv says that a version does not exist if it was not shown it. Add why."""
    words, reasons = set(re.findall(r"[a-z0-9][a-z0-9-]*", error.message)), []
    for name in sorted(words & catalogue.left_out.keys()):
        specifiers = [parse_requirement(text).specifier for text in requirements if name_in(text) == name]
        left_out = [
            v for v in catalogue.left_out[name] if all(each.contains(v, prereleases=True) for each in specifiers)
        ]
        offered = [v for v in catalogue.choices(name) if all(each.contains(v, prereleases=True) for each in specifiers)]
        if catalogue.is_owned(name):
            reasons.append(f"{name} belongs to a project of this service, so only its releases here are used.")
        if left_out and (not offered or max(left_out) > max(offered)):
            reasons.append(f"{name} {max(left_out)} cannot be used: {catalogue.left_out[name][max(left_out)]}.")
    return BuildFailedError(error.code, "\n".join([error.message, *reasons[:_MOST_REASONS]]), error.hint)
