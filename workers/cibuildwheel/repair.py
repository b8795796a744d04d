"""Reads `repair-wheel-command`. Wheelyard repairs every wheel itself, so the command is translated and never run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from wheelyard.core.errors import list_choices
from wheelyard.core.platforms import PlatformSpec
from wheelyard.recipes.values import LibraryPattern
from wheelyard.workers.cibuildwheel.glibc import level_in
from wheelyard.workers.cibuildwheel.notes import Notes
from wheelyard.workers.cibuildwheel.options import Options
from wheelyard.workers.cibuildwheel.shell import statements, unquoted

KEY = "repair-wheel-command"

_TOOL = re.compile(r"(?:.*/)?(auditwheel|delvewheel)(?:\.exe)?")
_LAUNCHER = re.compile(r"(?:.*/)?python[0-9.]*|\{python\}|-m|pipx|uvx?|tool|run|env")
_SHOWS_OR_INSTALLS = re.compile(
    r"(?:echo|ls|pwd|true|set|(?:python\S* -m )?(?:auditwheel|delvewheel) show)(?: .*)?"
    r"|(?:python\S* -m |uv )?pip install(?: -\S+)*(?: (?:auditwheel|delvewheel|patchelf)\S*)+"
)
_FLAGS = re.compile(r"-v+|--(?:verbose|strip|only-plat|no-update-tags|no-mangle-all|with-mangle|(?:no-)?diagnostic)")
_MORE_FLAGS = re.compile(r"--(?:ignore|analyze|disable|allow|custom|include-(?:symbols|imports))\S*")
# Wheelyard does these anyway, or they do not change what a wheel holds.
_WITHOUT_EFFECT = re.compile(
    r"-v+|-[wz]|--(?:verbose|wheel-dir|zip-compression-level|allow-pure-python-wheel|analyze-existing\S*"
    r"|ignore-existing|ignore-in-wheel|no-diagnostic|patcher|extract-dir)"
)
_SEARCH_ADVICE = "To have libraries found, name their folders in env.LD_LIBRARY_PATH in a recipe."
_ADVICE = {
    "--add-dll": "Have the build put that DLL in the wheel.",
    "--include": "Have the build put that DLL in the wheel.",
    "--add-path": "DLLs are looked for in the source, in /tmp and in a recipe's windows-packages.",
    "--ldpaths": _SEARCH_ADVICE,
    "--exclude": "Write the library's name in repair.exclude in a recipe.",
    "--only-plat": "The wheel also gets the tag of each older glibc that it runs on.",
    "--plat": "A recipe's `glibc` chooses the tag.",
}
_PATTERN = TypeAdapter(LibraryPattern)


@dataclass
class RepairOptions:
    exclude: list[str] = field(default_factory=list)
    strip: bool = False
    # The manylinux tag that is asked for, by the option that asks.
    tags: dict[str, str] = field(default_factory=dict)


def read_repair(options: Options, variables: Mapping[str, str], platform: PlatformSpec, notes: Notes) -> RepairOptions:
    reader, script = _Reader(variables, notes), options.script(KEY)
    if options.is_set(KEY) and not script:
        advice = 'To bundle no library, write repair.exclude = ["*"] in a recipe.'
        notes.warn(KEY, f"is empty, but every wheel is repaired: it gets its tag and the libraries it needs. {advice}")
    if platform.shell == "cmd":  # there, `;` separates the items of a list and not commands
        script = script.replace("\\", "/").replace(";", ",")
    reader.read(script, platform.machine)
    return reader.found


class _Reader:
    def __init__(self, variables: Mapping[str, str], notes: Notes) -> None:
        self.found = RepairOptions()
        self._variables = variables
        self._notes = notes
        self._not_run: list[str] = []

    def read(self, script: str, machine: str) -> None:
        for name, value in self._variables.items():
            if name == "AUDITWHEEL_PLAT" and level_in(value) is not None:
                self.found.tags = {"environment": value}
            elif name.startswith("AUDITWHEEL_") and name != "AUDITWHEEL_ZIP_COMPRESSION_LEVEL":
                self._notes.warn("environment", f"sets {name}, which the repair does not read. {_SEARCH_ADVICE}")
        for command in (command for each in statements(script, machine) for command in each.commands):
            self._command([self._expanded(word) for word in command.words])
        if self._not_run:
            self._notes.warn(
                KEY,
                f"runs {list_choices(dict.fromkeys(self._not_run))}, which is left out. Wheelyard repairs the wheel "
                "itself, with the command's --exclude options. Put a check in test.command in a recipe, and a change "
                f"of the wheel in `command`. {_SEARCH_ADVICE}",
            )

    def _expanded(self, word: str) -> str:
        return re.sub(r"\$\{?(\w+)\}?", lambda found: self._variables.get(found[1], found[0])[:500], unquoted(word))

    def _command(self, words: list[str]) -> None:
        start = next((place for place, word in enumerate(words) if _TOOL.fullmatch(word)), len(words))
        if "repair" in words[start:]:
            self._not_run += [word[:80] for word in words[:start] if not _LAUNCHER.fullmatch(word)]
            self._options(words[words.index("repair", start) + 1 :])
        elif not _SHOWS_OR_INSTALLS.fullmatch(line := " ".join(words)):
            self._not_run.append(line[:60])
            # A script of the project's usually passes these on to auditwheel.
            self._options(re.findall(r"--exclude=\S+", line.replace("--exclude ", "--exclude=")))

    def _options(self, words: list[str]) -> None:
        remaining = iter(words)
        for word in remaining:
            if not word.startswith("-"):
                if word != "{wheel}":
                    self._ignore(word, "Only the wheel that the build made is repaired.")
                continue
            flag, has_value, value = word.partition("=")
            if re.match(r"-[wzL].", word):
                flag, value = word[:2], word[2:]
            elif not (has_value or _FLAGS.fullmatch(flag) or _MORE_FLAGS.fullmatch(flag)):
                value = next(remaining, "")
            if not self._take(flag, value):
                advice = _ADVICE.get(flag, "A recipe has no such choice; remove it, or keep cibuildwheel.")
                self._ignore(f"{flag} {value}".strip(), advice)

    def _take(self, flag: str, value: str) -> bool:
        if flag in ("--exclude", "--no-dll"):
            try:
                self.found.exclude += [_PATTERN.validate_python(name) for name in re.split("[,;]", value) if name]
            except ValidationError:
                return False
        elif flag == "--strip":
            self.found.strip = True
        elif flag == "--plat" and level_in(value) is not None:
            self.found.tags = {KEY: value}
        elif flag == "--plat":
            return re.fullmatch(r"auto|\$\{?AUDITWHEEL_PLAT\}?", value) is not None
        else:
            return _WITHOUT_EFFECT.fullmatch(flag) is not None
        return True

    def _ignore(self, what: str, advice: str) -> None:
        self._notes.warn(KEY, f"has {what[:100]}, which is ignored. {advice}")
