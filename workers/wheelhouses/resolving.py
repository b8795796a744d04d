"""Finds the versions that satisfy a list of requirements, some of which may have URLs, and explains a conflict."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.core.addresses import AllowedAddresses, local_path_of
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.files import digest_of
from wheelyard.core.wheelhouses import UNKNOWN_VERSION, Origin
from wheelyard.recipes.requirements import name_in
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.requirements.resolver import parse_requirement
from wheelyard.workers.wheelhouses.catalogue import Catalogue, Choice
from wheelyard.workers.wheelhouses.releases import Release, SourceRelease
from wheelyard.workers.wheelhouses.uv_resolver import CONFLICT, Dependencies, Offer, Question, resolve

_MOST_REASONS = 5
_BEFORE_CONTENT = ":content-"


@dataclass(frozen=True)
class Selected:
    name: str
    choice: Choice
    extras: frozenset[str]
    platform: str

    @property
    def version(self) -> Version:
        return self.choice.offer.version

    @property
    def origin(self) -> Origin:
        if isinstance(release := self.choice.release, SourceRelease):
            return Origin.BUILT
        return Origin.PROJECT if release.file.pin and release.file.pin.built_here else Origin.PUBLISHED

    @property
    def id(self) -> str:
        """A private file must not stand in for the public one of its version, so its id also names its content."""
        if self.choice.is_private:
            return f"{self.name}:{self.origin}:{self.platform}{_BEFORE_CONTENT}{self.choice.release.key[:16]}"
        return f"{self.name}:{self.version}:{self.origin}:{self.platform}"


def names_content(package_id: str) -> bool:
    return _BEFORE_CONTENT in package_id


@dataclass(frozen=True)
class NamedUrl:
    name: str
    url: str
    allowed: AllowedAddresses


class Resolution:
    """A name that has a URL is looked for nowhere else. `urls` are those that hold from the start.

    uv never sees a URL. A dependency that has one is shown as an empty package of a made-up name. If uv selects that,
    the URL takes effect and the question is asked again. So an unused extra or version has no say.
    """

    def __init__(self, catalogue: Catalogue, urls: Mapping[str, NamedUrl]) -> None:
        self.urls = dict(urls)
        self._catalogue = catalogue
        self._stand_ins: dict[str, NamedUrl] = {}

    def select(self, question: Question, asked_by: Release | None = None) -> dict[str, Selected]:
        """`asked_by` is the package whose build requirements these are."""
        catalogue, allowed = self._catalogue, self._allowed_for(asked_by)
        platform = catalogue.interpreter.target.platform
        for wanted in map(parse_requirement, (*question.requirements, *question.constraints)):
            if wanted.url and catalogue.interpreter.needs(wanted):
                self.urls.setdefault(name := canonicalize_name(wanted.name), NamedUrl(name, wanted.url, allowed))
        while True:
            unknown = (name for name in self.urls if UNKNOWN_VERSION in self._choices(name))
            plain = replace(
                question,
                requirements=[self._without_url(text, allowed) for text in question.requirements],
                constraints=[self._without_url(text, allowed) for text in question.constraints],
                overrides=[f"{name}=={UNKNOWN_VERSION}" for name in unknown],
            )
            try:
                found = resolve(catalogue.context, self, catalogue.interpreter, plain)
            except BuildFailedError as error:
                raise self._with_reasons(error, plain.requirements) if error.code == CONFLICT else error from None
            if not (used := [self._stand_ins[name] for name in sorted(found) if name in self._stand_ins]):
                return {
                    name: Selected(name, self._choices(name)[each.version], each.extras, platform)
                    for name, each in found.items()
                }
            self.urls |= {each.name: each for each in used}

    def offers(self, name: str) -> list[Offer]:
        if name in self._stand_ins:
            return [Offer(UNKNOWN_VERSION)]
        return [choice.offer for choice in self._choices(name).values()]

    def dependencies(self, name: str, version: Version) -> Dependencies:
        if name in self._stand_ins:
            return Dependencies()
        release = self._choices(name)[version].release
        found, allowed = release.dependencies, self._allowed_for(release)
        return replace(found, requires=tuple(self._without_url(text, allowed) for text in found.requires))

    def _choices(self, name: str) -> dict[Version, Choice]:
        if (named := self.urls.get(name)) is None:
            return self._catalogue.choices(name)
        choice = self._catalogue.choice_at(name, named.url, named.allowed)
        return {choice.offer.version: choice}

    def _allowed_for(self, release: Release | None) -> AllowedAddresses:
        """A stranger's package may not name a path on this machine."""
        allowed = self._catalogue.wanted.allowed
        is_local = release is None or local_path_of(release.address.removeprefix("git+")) is not None
        return allowed if is_local else replace(allowed, local_paths=False)

    def _without_url(self, text: str, allowed: AllowedAddresses) -> str:
        try:
            requirement = parse_requirement(text)
        except BuildFailedError:
            return text.replace("@", "?")  # uv mends old spellings, and skips a release that it cannot read
        name, url, requirement.url = canonicalize_name(requirement.name), requirement.url, None
        if url and name not in self.urls and not self._catalogue.is_owned(name):
            requirement.name = f"{name}-at-{digest_of([url, allowed.local_paths])[:16]}"
            self._stand_ins[requirement.name] = NamedUrl(name, url, allowed)
        return str(requirement)

    def _with_reasons(self, error: BuildFailedError, requirements: Sequence[str]) -> BuildFailedError:
        """uv says that a version does not exist if it was not shown it. Add why."""
        catalogue, reasons = self._catalogue, []
        for name in sorted(set(re.findall(r"[a-z0-9][a-z0-9-]*", error.message)) & catalogue.left_out.keys()):
            left_out, offered = list(catalogue.left_out[name]), list(catalogue.choices(name))
            for limit in (parse_requirement(text).specifier for text in requirements if name_in(text) == name):
                left_out, offered = (list(limit.filter(each, prereleases=True)) for each in (left_out, offered))
            if catalogue.is_owned(name):
                reasons.append(f"{name} belongs to a project of this service, so only its releases here are used.")
            if left_out and (not offered or max(left_out) > max(offered)):
                reasons.append(f"{name} {max(left_out)} cannot be used: {catalogue.left_out[name][max(left_out)]}.")
        hint = "See above why a version cannot be used. Mend that, or allow another version." if reasons else error.hint
        return BuildFailedError(error.code, "\n".join([error.message, *reasons[:_MOST_REASONS]]), hint)


def dependencies_among(
    user: Selected, selected: Mapping[str, Selected], interpreter: Interpreter
) -> Iterator[Selected]:
    names = set()
    for text in user.choice.release.dependencies.requires:
        with suppress(BuildFailedError):
            requirement = parse_requirement(text)
            if any(interpreter.needs(requirement, extra) for extra in ("", *user.extras)):
                names.add(canonicalize_name(requirement.name))
    return (selected[name] for name in sorted(names & selected.keys() - {user.name}))
