"""Reads a wheelhouse's requirements.txt, under any name."""

import re
from contextlib import suppress
from dataclasses import replace

from wheelyard.core.errors import InputError
from wheelyard.core.limits import MOST_REQUIREMENTS
from wheelyard.core.records import Finding
from wheelyard.recipes.pip_lines import PipLine, named_requirement
from wheelyard.recipes.requirement_files import (
    VARIABLE,
    Install,
    LineReader,
    bad_requirement,
    parsed_at,
    requirements_of,
)
from wheelyard.recipes.requirement_sets.files import Files
from wheelyard.recipes.requirement_sets.locations import index_at, located, requirement_for_path
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.recipes.requirement_sets.project_names import likely_name_at
from wheelyard.recipes.requirements import Search

_BARE_URL = re.compile(r"(?:(?:-e|--editable)[ =]*)?(?P<url>[a-z][a-z0-9+]*://\S+)")


def read_pip_format(files: Files, name: str) -> RequirementSet:
    reader, install = SetReader(files), Install()
    reader.take_file(install, "--requirement", name, "")
    return reader.set_of(install, name)


def check_count(count: int, place: str) -> None:
    if count > MOST_REQUIREMENTS:
        message = f"With {place}, there are over {MOST_REQUIREMENTS:,} requirements, constraints and options."
        raise InputError("too-many-packages", message, "Split them into several wheelhouses.")


class SetReader(LineReader):
    def __init__(self, files: Files) -> None:
        self._files, self._findings, self._lines = files, list[Finding](), 0
        super().__init__(self._findings.append)

    def set_of(self, install: Install, name: str) -> RequirementSet:
        options, install.options = install.options, []
        listed = requirements_of([install, Install(options=options)], self, name)
        search: Search = listed.search
        # As in pip, --no-index holds wherever it stands.
        if ("--no-index", "") in options and search.link_pages:
            search = search.with_options([("--no-index", "")])
        listed = replace(listed, search=search, wanted=tuple(replace(each, search=search) for each in listed.wanted))
        return RequirementSet(listed, self._files.allowed, findings=tuple(self._findings))

    def _text(self, name: str, place: str) -> str:
        return self._files.text(name, place)

    def _parse(self, text: str, place: str) -> PipLine:
        self._lines += 1
        check_count(self._lines, place)
        text = VARIABLE.sub(lambda found: self._files.variable(found[0][2:-1], place), text)
        line = parsed_at(self._with_name(text, place), place)
        hashes = [value for flag, value in line.options if flag == "--hash"]
        if hashes and not (line.requirements or line.paths):
            raise bad_requirement(f"In {place}, --hash follows no requirement.", "End the line before it with \\.")
        if hashes and not any(each.startswith("sha256:") for each in hashes):
            raise bad_requirement(f"In {place}, no hash is a SHA-256.", "Write --hash=sha256: and 64 hex digits.")
        return line

    def _with_name(self, text: str, place: str) -> str:
        """pip learns the name of a bare URL by building it."""
        if not (found := _BARE_URL.match(text)):
            return text
        if found["url"].startswith("file:"):
            return "file:" + text[found.start("url") :].removeprefix("file://").removeprefix("localhost")
        with suppress(ValueError):
            named_requirement(found["url"])
            return text
        if (name := likely_name_at(found["url"])) is None:
            return text
        message = f"The URL in {place} is taken to be the package {name}. If it is not, write NAME @ URL."
        self._report(Finding.info("name-from-url", message))
        return f"{name} @ {text[found.start('url') :]}"

    def _requirements_in(self, install: Install, line: PipLine, place: str, folder: str) -> list[str]:
        return [
            *(located(text, self._files, place, "", folder) for text in line.requirements),
            *(requirement_for_path(path, self._files, place, folder) for path in line.paths),
        ]

    def _address(self, flag: str, address: str, place: str, folder: str) -> str:
        return index_at(flag, address, self._files, place, folder)
